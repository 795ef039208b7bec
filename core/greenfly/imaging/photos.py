"""Turns a photo, as people really save it, into upright 8-bit sRGB."""

import io
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import IO

from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from greenfly.descriptions import Decoding, Preprocessing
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
    return as_original(open_upload(file, spec, settings, full_size, bit_depth), spec, full_size)


def open_upload(
    file: IO[bytes], spec: Preprocessing, settings: Settings, full_size: bool, bit_depth: int | None
) -> Image.Image:
    limit = min(settings.max_megapixels, settings.max_original_megapixels) if full_size else settings.max_megapixels
    return open_photo(file, limit, bit_depth, spec.decoding, " for resolution=original" * full_size)


def as_original(photo: Image.Image, spec: Preprocessing, full_size: bool) -> Pixels:
    return as_pixels(in_channels(photo, spec)) if full_size else preprocess(photo, spec)


def open_photo(
    file: IO[bytes],
    max_megapixels: float = DEFAULT_MAX_MEGAPIXELS,
    bit_depth: int | None = None,
    decoding: Decoding = "displayed",
    purpose: str = "",
    draft: bool = False,
    background: str = "white",
) -> Image.Image:
    """Returns the first frame of `file`, in 8-bit RGB.

    `purpose` ends the message for one that is too large. A `draft` may be smaller, and shows whether it can be read.
    """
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
        if draft:
            photo.draft(None, (1, 1))
        order = deep_colour_order(photo)
        photo.load()
        if order:
            colour_to_eight_bits(photo, file, order, bit_depth)
        return decoded(photo, bit_depth, decoding, in_place=True, background=background)
    except UnidentifiedImageError:
        raise UnsupportedFormat(
            f"The file is not an image, or its header is truncated or damaged. Send one of {', '.join(FORMATS)}"
            + ("." if "HEIF" in FORMATS else "; HEIC needs Greenfly's `heic` extra."),
            "image",
        ) from None
    except Image.DecompressionBombError as error:
        raise TooLarge(f"{error} Raise PIL.Image.MAX_IMAGE_PIXELS to read it.", "image") from None
    except (GreenflyError, MemoryError):
        raise
    except Exception as error:  # Each decoder has its own exception types for a damaged file.
        raise InvalidInput(f"The image is truncated or damaged: {error}", "image") from error


def decoded(
    photo: Image.Image, bit_depth: int | None, decoding: Decoding, in_place: bool = False, background: str = "white"
) -> Image.Image:
    """Returns the photo in 8-bit RGB, as `Preprocessing.decoding` says. With `in_place`, it may modify its argument."""
    profile = photo.info.get("icc_profile") if decoding == "displayed" else None
    tiff_tags, photo = getattr(photo, "tag_v2", {}), photo if in_place else photo.copy()
    if decoding != "stored":
        with suppress(Exception):  # Viewers show a photo whose EXIF block is damaged, so we do too.
            ImageOps.exif_transpose(photo, in_place=True)
    if photo.mode.startswith(("I", "F")):
        photo = grey_to_eight_bits(photo, tiff_tags, bit_depth)
    alpha = None
    if photo.has_transparency_data and decoding != "stored":
        grey = photo.mode in ("1", "L", "LA")
        photo = photo.convert("RGBA")
        alpha = photo.getchannel("A")
        photo = photo.convert("L" if grey else "RGB")
    photo = _to_srgb(photo, profile)
    if alpha is not None:
        photo = Image.composite(photo, Image.new("RGB", photo.size, background), alpha)
    return photo


def _to_srgb(photo: Image.Image, profile: bytes | None) -> Image.Image:
    if photo.mode not in ("RGB", "L", "CMYK", "LAB"):
        photo = photo.convert("RGB")
    if profile:
        # Browsers ignore a profile that is damaged or made for another colour space.
        with suppress(ImageCms.PyCMSError):
            return ImageCms.profileToProfile(photo, io.BytesIO(profile), _SRGB, outputMode="RGB") or photo
    return photo if photo.mode == "RGB" else photo.convert("RGB")
