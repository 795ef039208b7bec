"""What a web site does to an upload: a resize, and a lossy save."""

import io
import random
from functools import cache
from typing import NamedTuple, Self

from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from greenfly.imaging.pixels import Pixels, as_image
from greenfly_attacks.transforms.jpeg import JpegGradient

_FILTERS = [Image.Resampling[name] for name in ("BILINEAR", "BICUBIC", "LANCZOS", "BOX", "HAMMING")]
_LONGEST_WEBP_SIDE = 16_383


class Resharing(NamedTuple):
    scale: float
    filter: Image.Resampling
    format: str
    quality: int

    @classmethod
    def drawn(cls, draw: random.Random) -> Self:
        return cls(draw.uniform(0.5, 1), draw.choice(_FILTERS), draw.choice(["JPEG", "WEBP"]), draw.randint(60, 90))

    def __call__(self, photo: Pixels) -> Image.Image:
        """Does it for real, with Pillow."""
        image, file = as_image(photo), io.BytesIO()
        image = image.resize((self._scaled(image.width), self._scaled(image.height)), self.filter)
        image.save(file, "JPEG" if max(image.size) > _LONGEST_WEBP_SIDE else self.format, quality=self.quality)
        return Image.open(file)

    def linearised(self, change: Tensor, block: int) -> Tensor:
        """Roughly what it leaves of a small N×C×H×W `change`, whose cells are `block` pixels wide, at the same size."""
        if self.scale * block >= 1:
            return change
        small = interpolate(change, list(map(self._scaled, change.shape[2:])), mode="bilinear", antialias=True)
        return interpolate(_jpeg_gradient(self.quality)(small), change.shape[2:], mode="bilinear")

    def _scaled(self, side: int) -> int:
        return max(round(side * self.scale), 1)


@cache
def _jpeg_gradient(quality: int) -> JpegGradient:
    return JpegGradient(quality, (0, 0))
