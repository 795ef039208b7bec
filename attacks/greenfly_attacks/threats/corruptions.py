"""What bad light, bad weather and bad cameras do to images, at five severities."""

import numpy as np
import torch
from torch import Tensor

from greenfly.imaging.pixels import decode_jpeg, encode_jpeg
from greenfly.schemas.parameters import LEVELS, Corruption
from greenfly_attacks.batch import Batch, smooth_noise

STRENGTHS: dict[Corruption, tuple[float, ...]] = {
    "noise": (0.03, 0.06, 0.1, 0.16, 0.25),  # σ.
    "blur": (0.004, 0.008, 0.013, 0.019, 0.027),  # σ, as a share of the short side.
    "fog": (0.2, 0.35, 0.5, 0.65, 0.8),  # The mean opacity.
    "brightness": (1.25, 1.6, 2, 2.6, 3.4),  # Factors, as are those of contrast and pixelation.
    "contrast": (0.6, 0.45, 0.3, 0.2, 0.1),
    "pixelation": (0.6, 0.45, 0.33, 0.25, 0.18),
    "jpeg": (50, 30, 18, 11, 6),  # The quality.
}
_FOG_GREY, _FOG_UNEVENNESS = 0.85, 0.2


def corrupted(batch: Batch, corruption: Corruption, severity: int) -> Tensor:
    """Returns N×D whole levels."""
    from torchvision.transforms.v2 import InterpolationMode, functional  # Slow to import.

    strength, images, sides = (
        STRENGTHS[corruption][severity - 1],
        batch.as_images(batch.originals) / LEVELS,
        list(batch.shape[:2]),
    )
    match corruption:
        case "noise":
            images = images + strength * batch.as_images(batch.random(torch.randn, 0))
        case "blur":
            reach = min(round(3 * (sigma := strength * min(sides))) + 1, min(sides) - 1)
            images = functional.gaussian_blur(images, [2 * reach + 1] * 2, [sigma] * 2)
        case "fog":
            banks = batch.as_images(smooth_noise(batch, 1, 1, max(sides) / 4)[:, 0])[:, :1]
            images = images.lerp(
                torch.full_like(images, _FOG_GREY), (strength * (1 + _FOG_UNEVENNESS * banks)).clamp(0, 1)
            )
        case "brightness":
            images = functional.adjust_brightness(images, strength)
        case "contrast":
            images = functional.adjust_contrast(images, strength)
        case "pixelation":
            small = functional.resize(images, [max(round(strength * side), 1) for side in sides])
            images = functional.resize(small, sides, InterpolationMode.NEAREST_EXACT)
        case "jpeg":
            photos = batch.originals.view(-1, *batch.shape).byte().cpu().numpy()
            saved = np.stack([decode_jpeg(encode_jpeg(photo, int(strength))) for photo in photos])
            return torch.from_numpy(saved).flatten(1).to(batch.originals)
    return (LEVELS * images).permute(0, 2, 3, 1).flatten(1).round_().clamp_(0, LEVELS)
