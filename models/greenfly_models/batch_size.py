"""Chooses how many images to attack at once, from the memory that one takes."""

import torch

from greenfly.access import Access
from greenfly_models.classifier import Network
from greenfly_models.fast.cuda_graphs import padded_size

_MAX_BATCH = 256
_CPU_CACHED_BYTES = 200 * 2**20  # Larger batches gain nothing once their activations have left the cache,
_CPU_SHARING_BATCH = 4  # except that a few images share the cost of reading a large model's weights.
_CPU_MOST_BYTES = 600 * 2**20
_CUDA_MEMORY_SHARE = 0.15  # Two captured graphs and an interrupting job each need a batch's worth.
_OPAQUE_VALUES = 8 * 3 * 224 * 224
_ATTACK_COPIES = 16  # How many tensors of the images' size an attack keeps.


def batch_size_for(model: Network, example: torch.Tensor, gives: Access = "gradients") -> int:
    """`example` is a batch of one image, on the model's device."""
    if gives != "gradients":  # Its memory cannot be seen.
        return min(max(_OPAQUE_VALUES // example.numel(), 1), _MAX_BATCH)
    bytes_per_image, device = _bytes_per_image(model, example), example.device
    if device.type == "cuda":
        room = min(torch.cuda.mem_get_info(device)[0] * _CUDA_MEMORY_SHARE / bytes_per_image, _MAX_BATCH)
        fitting: float = max((size for size in range(1, int(room) + 1) if size == padded_size(size)), default=1)
    else:
        fitting = max(_CPU_CACHED_BYTES / bytes_per_image, min(_CPU_SHARING_BATCH, _CPU_MOST_BYTES / bytes_per_image))
    return min(max(int(fitting), 1), _MAX_BATCH)


def _bytes_per_image(model: Network, example: torch.Tensor) -> int:
    saved = {}

    def note(tensor: torch.Tensor) -> None:
        if tensor.requires_grad and not isinstance(tensor, torch.nn.Parameter):
            saved[tensor.data_ptr()] = tensor

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda _: example):
        model(example.clone().requires_grad_())
    return sum(tensor.nbytes for tensor in saved.values()) + _ATTACK_COPIES * example.nbytes
