"""Pictures to try. The page offers one only if the chosen model is sure that it shows one of its `classes`."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from PIL import Image, ImageDraw

from greenfly.imaging.pixels import as_pixels, encode_png
from greenfly.imaging.samples import shipped_with

_SEVEN = [(70, 78), (110, 70), (160, 70), (200, 66), (186, 104), (160, 152), (140, 196), (126, 238)]  # Of 280.
_PEN = 26


class Sample(NamedTuple):
    classes: list[str]
    png: Callable[[], bytes]


def _photo(file: str) -> bytes:
    return shipped_with("scikit-image", f"skimage/data/{file}").read_bytes()


def _digit() -> bytes:
    """Draws it as MNIST's are: white on black, with a margin."""
    draw = ImageDraw.Draw(image := Image.new("L", (280, 280)))
    draw.line(_SEVEN, 255, _PEN, joint="curve")
    for end in (_SEVEN[0], _SEVEN[-1]):
        draw.circle(end, _PEN / 2 - 1, 255)
    return encode_png(as_pixels(image), compress=True)


SAMPLES = {
    "espresso.png": Sample(["espresso", "coffee", "cup"], partial(_photo, "coffee.png")),
    "cat.png": Sample(["cat", "cats", "tabby", "tabby cat", "tiger cat"], partial(_photo, "chelsea.png")),
    "seven.png": Sample(["7", "seven"], _digit),
}
