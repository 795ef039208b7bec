"""Measures how far a model's margins move in float16 or TF32, in which users run it on a GPU."""

from contextlib import suppress
from importlib.metadata import version
from typing import Any
from uuid import uuid4

import numpy as np
import torch
from PIL import Image
from platformdirs import user_cache_path
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from greenfly.digest import digest
from greenfly.imaging.samples import SAMPLE_PHOTO
from greenfly_models.classifier import Network
from greenfly_models.precision import float32_precision

_DROPPED_BITS = 13  # Of float32's 23. Both formats keep 10.
_STEPS = 2  # Towards the boundary, where the error is up to three times that on a clean photo.
_TOP = 6
_SMALL_IMAGE = 10_000  # Values. More views of one cost little.


def _rounded(value: Any) -> Any:
    if not (isinstance(value, Tensor) and value.dtype == torch.float32 and value.layout == torch.strided):
        return value
    return (value.view(torch.int32) + (1 << _DROPPED_BITS - 1)).bitwise_and_(-1 << _DROPPED_BITS).view(torch.float32)


class _HalfPrecision(TorchDispatchMode):
    """Rounds what each operation reads, as float16 does but without overflow. TF32 rounds only some of that."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping it would import it, which takes seconds.

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        reads_only = not (operation.is_view or operation._schema.is_mutable)
        return operation(*map(_rounded, args) if reads_only else args, **kwargs or {})


def rounding_error(network: Network, like: Tensor) -> float:
    """Returns the typical error that rounding gives to the top logit's lead, near a decision boundary.

    It is measured on a fixed photo, in the shape of the batch `like`, so that no request's result depends on another.
    """
    images, errors = _views_of_a_photo(like), []
    with float32_precision(exact=True), torch.enable_grad():
        logits = network(images.requires_grad_())
        pair = logits.topk(2).indices
        for _ in range(_STEPS):
            gap = logits.gather(1, pair).diff()
            (slope,) = torch.autograd.grad(gap.sum(), images)
            step = slope * (gap[:, 0] / slope.square().sum((1, 2, 3))).view(-1, 1, 1, 1)
            images = (images - step.nan_to_num(0, 0, 0)).clamp(0, 1).detach()
            with torch.no_grad(), _HalfPrecision():  # type: ignore[no-untyped-call]
                rough = network(images)
            logits = network(images.requires_grad_())
            error = (_rounded(rough) - logits.detach()).gather(1, logits.topk(min(logits.shape[1], _TOP)).indices)
            errors.append(error[:, 1:] - error[:, :1])
    return float(torch.cat(errors).nan_to_num(0, 0, 0).square().mean().sqrt())


def remembered_rounding_error(fingerprint: str, network: Network, like: Tensor) -> float:
    """Keeps the measurement in the user's cache, as it is the longest part of loading a large model."""
    key = digest(fingerprint, like.device.type, version("greenfly"), torch.__version__, torch.get_num_threads())
    path = user_cache_path("greenfly") / "rounding" / key
    with suppress(OSError, ValueError):
        return float(path.read_text())
    error = rounding_error(network, like)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        (partial := path.with_suffix(f".{uuid4().hex}")).write_text(repr(error))
        partial.replace(path)
    return error


def _views_of_a_photo(like: Tensor) -> Tensor:
    channels, height, width = like.shape[1:]
    with Image.open(SAMPLE_PHOTO) as photo:
        pixels = torch.tensor(np.asarray(photo.resize((width, height)))).permute(2, 0, 1)[torch.arange(channels) % 3]
    views = [each.flip(axes) for axes in ((), (1, 2), (2,), (1,)) for each in (pixels, pixels.roll(width // 3, 2))]
    return torch.stack(views if pixels.numel() <= _SMALL_IMAGE else views[:3:2]).to(like) / 255
