"""Turns a photo, as people really save it, into upright 8-bit sRGB."""

import io
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import IO

from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from greenfly.descriptions import Preprocessing
from greenfly.errors import GreenflyError, InvalidInput, TooLarge, UnsupportedFormat
from greenfly.imaging.depth import colour_to_eight_bits, deep_colour_order, grey_to_eight_bits
from greenfly.imaging.pixels import Pixels, as_pixels
from greenfly.imaging.preprocessing import in_channels, preprocess
from greenfly.settings import DEFAULT_MAX_MEGAPIXELS, Settings

# An allow list, because some of Pillow's other decoders start external programs. JPEG includes MPO.
FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "BMP", "TIFF", "GIF", *["HEIF"] * bool(find_spec("pillow_heif"))]

_SRGB = ImageCms.createProfile("sRGB")


def read_original(
    file: IO[bytes], spec: Preprocessing, settings: Settings, full_size: bool = False, bit_depth: int | None = None
) -> Pixels:
    """Returns the pixels that an attack starts from: the model's input or, at `full_size`, the whole photo."""
    if not full_size:
        return preprocess(open_photo(file, settings.max_megapixels, bit_depth), spec)
    limit = min(settings.max_megapixels, settings.max_original_megapixels)
    return as_pixels(in_channels(open_photo(file, limit, bit_depth, " for resolution=original"), spec))


def open_photo(
    file: IO[bytes], max_megapixels: float = DEFAULT_MAX_MEGAPIXELS, bit_depth: int | None = None, purpose: str = ""
) -> Image.Image:
    """Returns the first frame of `file` as it looks on screen. `purpose` ends the message for one that is too large."""
    if "HEIF" in FORMATS and "HEIF" not in Image.OPEN:
        import_module("pillow_heif").register_heif_opener()
    if file.seek(0, io.SEEK_END) == 0:
        raise InvalidInput("The image file is empty.", "image")
    file.seek(0)
    try:
        photo: Image.Image = Image.open(file, formats=FORMATS)
        if photo.width * photo.height > max_megapixels * 1e6:
            raise TooLarge(
                f"The image is {photo.width}×{photo.height}, over the limit of {max_megapixels:g} megapixels{purpose}.",
                "image",
            )
        order = deep_colour_order(photo)
        photo.load()
        if order:
            colour_to_eight_bits(photo, file, order, bit_depth)
        return as_displayed(photo, bit_depth, in_place=True)
    except UnidentifiedImageError:
        raise UnsupportedFormat(
            f"The file is not an image, or its header is truncated or damaged. Send one of {', '.join(FORMATS)}"
            + ("." if "HEIF" in FORMATS else "; HEIC needs Greenfly's `heic` extra."),
            "image",
        ) from None
    except Image.DecompressionBombError as error:
        raise TooLarge(f"{error} Raise PIL.Image.MAX_IMAGE_PIXELS to read it.", "image") from None
    except GreenflyError:
        raise
    except Exception as error:  # Each decoder has its own exception types for a damaged file.
        raise InvalidInput(f"The image is truncated or damaged: {error}", "image") from error


def as_displayed(photo: Image.Image, bit_depth: int | None = None, in_place: bool = False) -> Image.Image:
    """Returns the photo upright, in 8-bit sRGB and over white. With `in_place`, it may modify its argument."""
    profile, tiff_tags = photo.info.get("icc_profile"), getattr(photo, "tag_v2", {})
    photo = photo if in_place else photo.copy()
    with suppress(Exception):  # Viewers show a photo whose EXIF block is damaged, so we do too.
        ImageOps.exif_transpose(photo, in_place=True)
    if photo.mode.startswith(("I", "F")):
        photo = grey_to_eight_bits(photo, tiff_tags, bit_depth)
    alpha = None
    if photo.has_transparency_data:
        grey = photo.mode in ("1", "L", "LA")
        photo = photo.convert("RGBA")
        alpha = photo.getchannel("A")
        photo = photo.convert("L" if grey else "RGB")
    photo = _to_srgb(photo, profile)
    if alpha is not None:
        photo = Image.composite(photo, Image.new("RGB", photo.size, "white"), alpha)
    return photo


def _to_srgb(photo: Image.Image, profile: bytes | None) -> Image.Image:
    if photo.mode not in ("RGB", "L", "CMYK", "LAB"):
        photo = photo.convert("RGB")
    if profile:
        # Browsers ignore a profile that is damaged or made for another colour space.
        with suppress(ImageCms.PyCMSError):
            return ImageCms.profileToProfile(photo, io.BytesIO(profile), _SRGB, outputMode="RGB") or photo
    return photo if photo.mode == "RGB" else photo.convert("RGB")
