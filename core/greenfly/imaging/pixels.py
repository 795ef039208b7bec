"""8-bit images: as H×W×C arrays, as PIL images and as files."""

import io
import struct
import zlib

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.PngImagePlugin import putchunk

from greenfly.errors import InvalidInput

Pixels = NDArray[np.uint8]

_MOST_PIXELS_UNFILTERED = 1_000_000
_LONGEST_JPEG_SIDE = 65_500
PNG_COLOUR_TYPES = {1: 0, 3: 2}


def as_pixels(photo: Image.Image) -> Pixels:
    return np.atleast_3d(np.array(photo))


def as_image(pixels: Pixels) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def fitted(pixels: Pixels, side: int, sharp: bool = False) -> Pixels:
    """Shrinks `pixels` to fit a square of `side`. `sharp` picks pixels, as averaging washes a perturbation out."""
    resample = Image.Resampling.NEAREST if sharp else Image.Resampling.BICUBIC
    (image := as_image(pixels)).thumbnail((side, side), resample, reducing_gap=None if sharp else 2)
    return as_pixels(image)


def encode_png(pixels: Pixels, compress: bool = False) -> bytes:
    """Returns a PNG of bare `pixels`, which carries none of an upload's metadata.

    Pillow always tries every row filter. On a photo that saves a quarter of the bytes, but it took half of
    all the time that a request spends outside the model. So only a large image, whose bytes matter, goes to it.
    """
    height, width, channels = pixels.shape
    file = io.BytesIO()
    if height * width > _MOST_PIXELS_UNFILTERED:
        as_image(pixels).save(file, "PNG", compress_level=1, compress_type=zlib.Z_RLE)
        return file.getvalue()
    unfiltered_rows = np.insert(pixels.reshape(height, -1), 0, 0, axis=1)
    deflate = zlib.compressobj(level=int(compress), strategy=zlib.Z_RLE)
    file.write(b"\x89PNG\r\n\x1a\n")
    putchunk(file, b"IHDR", struct.pack(">IIBB3x", width, height, 8, PNG_COLOUR_TYPES[channels]))
    putchunk(file, b"IDAT", deflate.compress(unfiltered_rows.tobytes()), deflate.flush())
    putchunk(file, b"IEND")
    return file.getvalue()


def decode_png(png: bytes) -> Pixels:
    return as_pixels(Image.open(io.BytesIO(png), formats=["PNG"]))


def check_jpeg_size(pixels: Pixels) -> None:
    if max(pixels.shape) > _LONGEST_JPEG_SIDE:
        raise InvalidInput(f"A JPEG's side is at most {_LONGEST_JPEG_SIDE:,} pixels. Crop the photo.", "survive")


def encode_jpeg(pixels: Pixels, quality: int) -> bytes:
    check_jpeg_size(pixels)
    file = io.BytesIO()
    as_image(pixels).save(file, "JPEG", quality=quality)
    return file.getvalue()


def decode_jpeg(jpeg: bytes) -> Pixels:
    return as_pixels(Image.open(io.BytesIO(jpeg), formats=["JPEG"]))
