"""Images as a user's program holds them: tensors or NumPy arrays, of bytes or floats, with channels first or last."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from greenfly.errors import InvalidInput
from greenfly.imaging.pixels import Pixels
from greenfly.schemas.parameters import LEVELS

Images = Tensor | NDArray[Any]

_SLACK = 1e-4  # For the error of undoing a normalisation.


def as_tensor(images: Images) -> Tensor:
    """Returns a batch as N×C×H×W, in its own type."""
    if not isinstance(images, Tensor | np.ndarray) or (
        isinstance(images, np.ndarray) and images.dtype.kind not in "uif"
    ):
        raise InvalidInput(f"images should be a tensor or a NumPy array of numbers, not {type(images).__name__}.")
    batch = images.detach() if isinstance(images, Tensor) else torch.from_numpy(images.copy())
    if batch.dim() != 4 or not batch.numel():
        raise InvalidInput(f"images should be a batch, N×C×H×W, not of shape {tuple(images.shape)}.")
    batch = batch.permute(0, 3, 1, 2) if _has_channels_last(images) else batch
    return batch.float() if isinstance(images, np.ndarray) and batch.is_floating_point() else batch


def as_levels(batch: Tensor, advice: str = "Put any normalisation inside the model.") -> Pixels:
    """Returns N×H×W×C bytes for an N×C×H×W `batch`. `advice` ends the message for one that is not in [0, 1]."""
    if batch.dtype != torch.uint8:
        if not (batch.is_floating_point() and batch.min() >= -_SLACK and batch.max() <= 1 + _SLACK):
            span = f"{batch.dtype} from {batch.min():.3g} to {batch.max():.3g}"
            raise InvalidInput(f"images should be uint8, or floats in [0, 1], not {span}. {advice}")
        batch = (batch.to(torch.promote_types(batch.dtype, torch.float32)) * LEVELS).round_().byte()
    return np.ascontiguousarray(batch.permute(0, 2, 3, 1).cpu().numpy())


def in_the_form_of(images: Images, levels: Pixels) -> Any:
    """Returns N×H×W×C `levels` in the layout, the type and the range of `images`."""
    found = torch.from_numpy(levels)
    found = found if _has_channels_last(images) else found.permute(0, 3, 1, 2).contiguous()
    if isinstance(images, np.ndarray):
        floats = np.promote_types(images.dtype, np.float32)
        return found.numpy().astype(floats) / LEVELS if images.dtype.kind == "f" else found.numpy()
    floats_too = torch.promote_types(images.dtype, torch.float32)
    return (found.to(floats_too) / LEVELS if images.is_floating_point() else found).to(images.device)


def _has_channels_last(images: Images) -> bool:
    return isinstance(images, np.ndarray) and images.shape[3] in (1, 3) and images.shape[1] not in (1, 3)
