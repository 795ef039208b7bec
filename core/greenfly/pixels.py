"""A model's 8-bit input, as an H×W×C array and as a PNG."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from greenfly.descriptions import Preprocessing

Pixels = NDArray[np.uint8]

# Beyond this shape, resizing the whole of a thin strip would take memory out of all proportion.
_MAX_ASPECT_RESIZED_WHOLE = 20


def preprocess(photo: Image.Image, spec: Preprocessing) -> Pixels:
    """torchvision's `Resize` and `CenterCrop`, to the pixel. A photo of the input size is left alone."""
    if spec.channels == 1:
        photo = photo.convert("L")
    if photo.size != (spec.size, spec.size):
        resample = Image.Resampling[spec.interpolation.upper()]
        width, height = (int(spec.resize * side / min(photo.size)) for side in photo.size)
        left, top = round((width - spec.size) / 2), round((height - spec.size) / 2)
        right, bottom = left + spec.size, top + spec.size
        if max(width, height) <= _MAX_ASPECT_RESIZED_WHOLE * spec.resize:
            photo = photo.resize((width, height), resample).crop((left, top, right, bottom))
        else:
            x, y = photo.width / width, photo.height / height
            photo = photo.resize((spec.size, spec.size), resample, (left * x, top * y, right * x, bottom * y))
    return np.atleast_3d(np.array(photo))


def encode_png(pixels: Pixels) -> bytes:
    """Built from bare pixels, so it carries none of an upload's metadata."""
    file = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


def decode_png(png: bytes) -> Pixels:
    return np.atleast_3d(np.array(Image.open(io.BytesIO(png), formats=["PNG"])))
