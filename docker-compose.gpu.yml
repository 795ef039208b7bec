# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up --build
services:
  worker:
    build:
      context: .
      args:
        VARIANT: cuda
    environment:
      # Named, so that a worker which cannot see the GPU says so instead of using the CPU.
      GREENFLY_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
