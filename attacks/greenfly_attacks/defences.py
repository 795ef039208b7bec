"""A model behind an input defence, differentiable for an attacker who knows of the defence."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

from greenfly.defences import is_random, parse_defence, passes_per_gradient
from greenfly.parameters import LEVELS
from greenfly.pixels import decode_jpeg, encode_jpeg

JUDGING_DRAWS = 100
_JUDGING_SALT = 0x9E3779B9  # The judge's noise is none that the attack has seen.
_VALUES_JUDGED_AT_ONCE = 1_100_000

Model = Callable[[Tensor], Tensor]
"""It may have a `rough` method, which is quicker and less exact."""


class Defended:
    """Takes N×C×H×W images in [0, 1], and returns N×draws×classes logits. Only noise has more than one draw."""

    def __init__(self, model: Model, defence: str | None = None) -> None:
        self._model, self._rough_model = model, getattr(model, "rough", model)
        self._kind, self._strength = parse_defence(defence) if defence else ("", 0.0)
        self.random, self._draws = is_random(defence), passes_per_gradient(defence)

    def sample(
        self, images: Tensor, generators: Sequence[torch.Generator], draws: int | None = None, rough: bool = False
    ) -> Tensor:
        seen = images
        if self.random:
            seen = torch.cat(
                [_noisy(*pair, self._strength, draws or self._draws) for pair in zip(images, generators, strict=True)]
            )
        elif self._kind == "blur":
            seen = _blurred(images, self._strength)
        elif self._kind:  # The exact value forwards, and a straight-through gradient backwards (BPDA).
            exact = (_as_jpeg if self._kind == "jpeg" else _in_fewer_bits)(images.detach(), int(self._strength))
            seen = exact + (images - images.detach())
        logits = (self._rough_model if rough else self._model)(seen)
        return logits.reshape(len(images), -1, logits.shape[1])

    @torch.no_grad()
    def judge(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        if not self.random:
            return self.sample(images, [])
        at_once = max(_VALUES_JUDGED_AT_ONCE // images[0].numel(), 1)
        counts = [min(at_once, JUDGING_DRAWS - done) for done in range(0, JUDGING_DRAWS, at_once)]
        rows = []
        for image, seed in zip(images, seeds, strict=True):
            generator = torch.Generator(images.device).manual_seed(seed ^ _JUDGING_SALT)
            rows.append(torch.cat([self.sample(image[None], [generator], count) for count in counts], 1))
        return torch.cat(rows)


def _noisy(image: Tensor, generator: torch.Generator, sigma: float, draws: int) -> Tensor:
    channels, height, width = image.shape
    noise = torch.randn(draws, height, width, channels, generator=generator, dtype=image.dtype, device=image.device)
    return noise.permute(0, 3, 1, 2).mul_(sigma).add(image).clamp(0, 1)


def _blurred(images: Tensor, sigma: float) -> Tensor:
    reach, channels = min(math.ceil(3 * sigma), min(images.shape[2:]) - 1), images.shape[1]
    offsets = torch.arange(-reach, reach + 1, dtype=images.dtype, device=images.device)
    kernel = (-0.5 * (offsets / sigma).square()).softmax(0).expand(channels, 1, 1, -1)
    across = conv2d(pad(images, [reach] * 4, mode="reflect"), kernel, groups=channels)
    return conv2d(across, kernel.transpose(2, 3), groups=channels)


def _in_fewer_bits(images: Tensor, bits: int) -> Tensor:
    top: int = 2**bits - 1
    return (images * top).round_() / top


def _as_jpeg(images: Tensor, quality: int) -> Tensor:
    batch = (images * LEVELS).round_().byte().permute(0, 2, 3, 1).cpu().numpy()
    decoded = [decode_jpeg(encode_jpeg(pixels, quality)) for pixels in batch]
    return torch.from_numpy(np.stack(decoded)).permute(0, 3, 1, 2).to(images) / LEVELS
