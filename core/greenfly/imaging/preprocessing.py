"""From a photo to a model's input, exactly as torchvision, timm and transformers do it with Pillow."""

import math
from typing import NamedTuple

from PIL import Image

from greenfly.descriptions import Preprocessing, as_pair
from greenfly.imaging.pixels import Pixels, as_pixels

# Beyond this many times the usual pixels, resizing the whole of a thin strip would take memory out of all proportion.
_MOST_RESIZED_WHOLE = 20


class Axis(NamedTuple):
    """What happens to a photo's width or height."""

    own: int
    resized: int
    start: int  # Of the crop, in resized pixels. It is negative where the crop reaches beyond the photo.
    length: int

    @property
    def kept(self) -> tuple[int, int]:
        """The start and the end of what the model sees, in resized pixels."""
        return max(self.start, 0), min(self.start + self.length, self.resized)

    @property
    def seen(self) -> tuple[float, float]:
        """The same in the photo's own pixels."""
        return self.kept[0] * self.own / self.resized, self.kept[1] * self.own / self.resized


def preprocess(photo: Image.Image, spec: Preprocessing) -> Pixels:
    """Returns the model's input for a `photo`."""
    photo = in_channels(photo, spec)
    if not spec.changes(*photo.size):
        return as_pixels(photo)
    (across, down), resample = axes_of(photo.size, spec), Image.Resampling[spec.interpolation.upper()]
    (left, right), (top, bottom) = across.kept, down.kept
    if across.resized * down.resized <= _MOST_RESIZED_WHOLE * math.prod(as_pair(spec.resize)):
        seen = photo.resize((across.resized, down.resized), resample).crop((left, top, right, bottom))
    else:
        box = (across.seen[0], down.seen[0], across.seen[1], down.seen[1])
        seen = photo.resize((right - left, bottom - top), resample, box)
    padded = Image.new(photo.mode, (across.length, down.length), spec.fill[: spec.channels])
    padded.paste(seen, (left - across.start, top - down.start))
    return as_pixels(padded)


def in_channels(photo: Image.Image, spec: Preprocessing) -> Image.Image:
    mode = "L" if spec.channels == 1 else "RGB"
    return photo if photo.mode == mode else photo.convert(mode)


def axes_of(size: tuple[int, int], spec: Preprocessing) -> list[Axis]:
    """Returns what `spec` does to the width, and then to the height, of a photo of that `size`."""
    if isinstance(spec.resize, int):
        resized = [int(spec.resize * side / min(size)) for side in size]
    elif spec.fit == "stretch":
        resized = list(spec.resize[::-1])
    else:
        ratio = (min if spec.fit == "cover" else max)(size[0] / spec.resize[1], size[1] / spec.resize[0])
        resized = [max(round(side / ratio), 1) for side in size]
    axes = []
    for own, side, length in zip(size, resized, as_pair(spec.size)[::-1], strict=True):
        spare = (side - length) / 2
        start = round(spare) if spare > 0 and spec.crop_rounding == "even" else int(spare)
        axes.append(Axis(own, side, start, length))
    return axes
