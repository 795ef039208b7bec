"""Scales images of more than 8 bits a value to 8, by the number of bits that they really use."""

import sys
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from greenfly.errors import InvalidInput

_DIM = 2**14  # A 16-bit image that stays under this more probably uses 14 bits or fewer than is so dark.


def deep_colour_order(photo: Image.Image) -> str | None:
    """Returns the byte order, B or L, of an unloaded `photo` that has 16 bits for each colour."""
    arguments = next((tile.args for tile in getattr(photo, "tile", ())), None)
    raw_mode = str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)
    if raw_mode[:-1] not in ("RGB;16", "RGBA;16"):
        return None
    return sys.byteorder[0].upper() if raw_mode.endswith("N") else raw_mode[-1]


def colour_to_eight_bits(photo: Image.Image, file: IO[bytes], order: str, bit_depth: int | None) -> None:
    """Rescales `photo` in place. Pillow keeps only each value's high byte, so `file` is read again for the low one."""
    high = np.asarray(photo)
    if _white(bit_depth, int(high[..., :3].max()) << 8) == 2**16 - 1:
        return
    again: Any = Image.open(file, formats=[str(photo.format)])
    swapped = f"{photo.mode};16{'L' if order == 'B' else 'B'}"
    again.tile = [t._replace(args=(swapped, *t.args[1:]) if isinstance(t.args, tuple) else swapped) for t in again.tile]
    values = high.astype(np.uint16) << 8 | np.asarray(again)
    levels = high.copy()
    levels[..., :3] = _scaled(values[..., :3], _white(bit_depth, values[..., :3].max()))
    photo.paste(Image.fromarray(levels))


def grey_to_eight_bits(photo: Image.Image, tiff_tags: Any, bit_depth: int | None) -> Image.Image:
    """Returns a grey `photo` of 16 or 32 bits in 8, where Pillow's `convert` would clip it to white."""
    values = np.nan_to_num(np.asarray(photo))
    opaque = values != photo.info["transparency"] if "transparency" in photo.info else None
    brightest = (values if opaque is None else values[opaque]).max(initial=0)
    if tiff_tags.get(ExifTags.Base.BitsPerSample) == (12,):
        bit_depth = bit_depth or 12
    if not photo.mode.startswith("I;16") and brightest <= (1 if bit_depth else 255):
        levels = _scaled(values, 1 if brightest <= 1 else 255)
    else:
        levels = _scaled(values, _white(bit_depth, brightest))
    white_is_zero = tiff_tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    grey = Image.fromarray(255 - levels if white_is_zero else levels)
    if opaque is not None:
        grey.putalpha(Image.fromarray(opaque))
    return grey


def _white(bit_depth: int | None, brightest: float) -> int:
    bits = int(brightest).bit_length()
    if bit_depth is None and 0 < brightest < _DIM:
        usual = max(bits + bits % 2, 8)
        raise InvalidInput(
            f"The image has 16 bits a value but uses only {bits}, so it would come out nearly black. Give the number "
            f"that its source uses as bit_depth, such as --bit-depth {usual}, or 16 to keep it dark.",
            "bit_depth",
        )
    if bit_depth and bit_depth < min(bits, 16):
        raise InvalidInput(f"The image uses {bits} bits a value, and bit_depth is {bit_depth}.", "bit_depth")
    return (1 << (bit_depth or 16)) - 1


def _scaled(values: NDArray[Any], white: int) -> NDArray[np.uint8]:
    scaled = np.multiply(values, 255 / white, dtype=np.float32)
    return np.asarray(scaled.clip(0, 255, out=scaled).round(), np.uint8)
