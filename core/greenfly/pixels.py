"""A model's 8-bit input, as an H×W×C array and as a PNG."""

import io
import struct
import zlib

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.PngImagePlugin import putchunk

from greenfly.descriptions import Preprocessing

Pixels = NDArray[np.uint8]

# Beyond this shape, resizing the whole of a thin strip would take memory out of all proportion.
_MAX_ASPECT_RESIZED_WHOLE = 20
_PNG_COLOUR_TYPES = {1: 0, 3: 2}


def preprocess(photo: Image.Image, spec: Preprocessing) -> Pixels:
    """torchvision's `Resize` and `CenterCrop`, to the pixel. A photo of the input size is left alone."""
    if photo.mode != (mode := "L" if spec.channels == 1 else "RGB"):
        photo = photo.convert(mode)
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


def as_image(pixels: Pixels) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def encode_png(pixels: Pixels, compress: bool = False) -> bytes:
    """Built from bare pixels, so it carries none of an upload's metadata.

    Pillow always tries every row filter. On a photo that saves a quarter of the bytes, but it took half of
    all the time that a request spends outside the model.
    """
    height, width, channels = pixels.shape
    unfiltered_rows = np.insert(pixels.reshape(height, -1), 0, 0, axis=1)
    deflate = zlib.compressobj(level=int(compress), strategy=zlib.Z_RLE)
    file = io.BytesIO()
    file.write(b"\x89PNG\r\n\x1a\n")
    putchunk(file, b"IHDR", struct.pack(">IIBB3x", width, height, 8, _PNG_COLOUR_TYPES[channels]))
    putchunk(file, b"IDAT", deflate.compress(unfiltered_rows.tobytes()), deflate.flush())
    putchunk(file, b"IEND")
    return file.getvalue()


def decode_png(png: bytes) -> Pixels:
    return np.atleast_3d(np.array(Image.open(io.BytesIO(png), formats=["PNG"])))
