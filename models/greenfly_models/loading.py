"""Loads a model by name, makes it fast and chooses its batch size."""

import torch
from torch import nn

from greenfly.descriptions import ModelDescription
from greenfly.schemas.builtin import BUILTIN_MODELS
from greenfly.schemas.model_list import ModelEntry
from greenfly_models.classifier import Classifier, example_images
from greenfly_models.fast.cuda_graphs import Graphed, padded_size
from greenfly_models.fast.plan import Plan
from greenfly_models.fast.tune import tune
from greenfly_models.sources import listed
from greenfly_models.sources.builtin import stock_model

_MAX_BATCH = 256
_CPU_CACHED_BYTES = 200 * 2**20  # Larger batches gain nothing once their activations have left the cache,
_CPU_SHARING_BATCH = 4  # except that a few images share the cost of reading a large model's weights.
_CPU_MOST_BYTES = 600 * 2**20
_CUDA_MEMORY_SHARE = 0.15  # Two captured graphs and an interrupting job each need a batch's worth.
_ATTACK_COPIES = 16  # How many tensors of the images' size an attack keeps.


def load(name: str, entry: ModelEntry | None, device: torch.device) -> tuple[Classifier, ModelDescription, int]:
    """Returns the classifier, its description and its bytes of weights. `entry` is None for a built-in model."""
    stock, description = listed.load_listed(name, entry, device) if entry else (stock_model(name), BUILTIN_MODELS[name])
    stock, example = stock.to(device), example_images(description.input.shape, device)
    batch_size = _batch_size(_bytes_per_image(stock, example), device)
    weight_bytes = sum(tensor.nbytes for tensor in stock.state_dict().values())
    model = tune(stock, example)
    if isinstance(model, Graphed):
        model.capture_up_to(batch_size, example)
    classifier = Classifier(model, description.classes, device, name=name, preprocessing=description.input)
    classifier.batch_size = batch_size
    return classifier, description, weight_bytes * (4 if isinstance(model, Plan) else 1)  # A plan has several layouts.


def _batch_size(bytes_per_image: int, device: torch.device) -> int:
    if device.type == "cuda":
        room = min(torch.cuda.mem_get_info(device)[0] * _CUDA_MEMORY_SHARE / bytes_per_image, _MAX_BATCH)
        fitting: float = max((size for size in range(1, int(room) + 1) if size == padded_size(size)), default=1)
    else:
        fitting = max(_CPU_CACHED_BYTES / bytes_per_image, min(_CPU_SHARING_BATCH, _CPU_MOST_BYTES / bytes_per_image))
    return min(max(int(fitting), 1), _MAX_BATCH)


def _bytes_per_image(model: nn.Module, example: torch.Tensor) -> int:
    saved = {}

    def note(tensor: torch.Tensor) -> None:
        if tensor.requires_grad:
            saved[tensor.data_ptr()] = tensor

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda _: example):
        model(example.clone().requires_grad_())
    return sum(tensor.nbytes for tensor in saved.values()) + _ATTACK_COPIES * example.nbytes
