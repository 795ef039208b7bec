# The CPU image:  docker build -t greenfly:cpu .
# The CUDA image: docker build -t greenfly:cuda --build-arg VARIANT=cuda .
ARG VARIANT=cpu

FROM python:3.13-slim-trixie AS base
ENV PATH=/opt/greenfly/bin:$PATH

FROM base AS environment
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
RUN python -m venv /opt/greenfly
COPY requirements.lock ./
RUN grep -E '^(torch|torchvision)==' requirements.lock > torch.txt

FROM environment AS torch-cpu
RUN pip install --no-deps --index-url https://download.pytorch.org/whl/cpu --requirement torch.txt

# The default wheels bring their own CUDA libraries, so only the driver has to come from the host.
FROM environment AS torch-cuda
RUN pip install --constraint requirements.lock --requirement torch.txt

# hadolint ignore=DL3006
FROM torch-${VARIANT} AS build
WORKDIR /source
COPY . .
RUN pip install --no-cache-dir --constraint requirements.lock ".[huggingface,onnx,s3]"

FROM base
RUN useradd --uid 10001 --create-home greenfly \
    && install --directory --owner greenfly --group greenfly /data /weights
COPY --from=build /opt/greenfly /opt/greenfly
ENV GREENFLY_DATA_DIR=/data HF_HOME=/weights/huggingface TORCH_HOME=/weights/torch PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/greenfly
EXPOSE 8000
CMD ["greenfly", "serve", "--host", "0.0.0.0"]
