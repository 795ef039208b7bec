"""A linear stand-in for what saving as a JPEG does to a small change, for its gradient."""

import io

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

from greenfly.imaging.pixels import encode_jpeg

_BLOCK = 8
_TO_LUMA_AND_CHROMA = [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]]


class JpegGradient:
    """Filters a change as a JPEG does: colour has half the resolution, and coarsely rounded frequencies fade."""

    def __init__(self, quality: int, corner: tuple[int, int]) -> None:
        """`corner` is where in the photo the changes start, down and across."""
        self._corner = corner
        sample = Image.open(io.BytesIO(encode_jpeg(np.zeros((1, 1, 3), np.uint8), quality)))
        steps = torch.tensor(list(sample.quantization.values()), dtype=torch.float32)  # type: ignore[attr-defined]
        passed = (steps[0, :2].mean() / steps).clamp(max=1)
        places = torch.arange(_BLOCK)
        waves = torch.cos((places + 0.5) * places[:, None] * torch.pi / _BLOCK)
        waves /= waves.norm(dim=1, keepdim=True)
        dct = torch.kron(waves, waves)
        self._luma_filter, self._chroma_filter = dct.T @ (passed[..., None] * dct)

    def __call__(self, change: Tensor) -> Tensor:
        """N×C×H×W."""
        (height, width), (top, left) = change.shape[2:], (start % (2 * _BLOCK) for start in self._corner)
        planes = pad(change, [left, -(left + width) % (2 * _BLOCK), top, -(top + height) % (2 * _BLOCK)])
        if change.shape[1] == 1:
            planes = _filtered(planes, self._luma_filter)
        else:
            mixing = planes.new_tensor(_TO_LUMA_AND_CHROMA)
            luma, chroma = torch.einsum("oc,nchw->nohw", mixing, planes).split([1, 2], 1)
            chroma = interpolate(_filtered(avg_pool2d(chroma, 2), self._chroma_filter), scale_factor=2)
            planes = torch.cat([_filtered(luma, self._luma_filter), chroma], 1)
            planes = torch.einsum("oc,nchw->nohw", mixing.inverse(), planes)
        return planes[..., top : top + height, left : left + width]


def _filtered(planes: Tensor, block_filter: Tensor) -> Tensor:
    blocks = planes.unfold(2, _BLOCK, _BLOCK).unfold(3, _BLOCK, _BLOCK)
    filtered = blocks.flatten(4) @ block_filter.to(planes)
    return filtered.view(blocks.shape).transpose(3, 4).reshape(planes.shape)
