"""A photo as people really save it gives the pixels of its clean twin."""

import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms
from PIL.PngImagePlugin import putchunk
from torchvision import transforms

from greenfly.descriptions import Preprocessing
from greenfly.errors import GreenflyError
from greenfly.imaging.photos import open_photo
from greenfly.imaging.pixels import encode_png
from greenfly.imaging.preprocessing import preprocess
from greenfly.schemas.builtin import FLOWER_CNN, INCEPTION_V3
from tests.support.photos import jpeg, photo, saved

CAT, GREY = photo(), photo().convert("L")
UNDO_ORIENTATION = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_90",
    7: "TRANSVERSE",
    8: "ROTATE_270",
}


def seen(file, spec=INCEPTION_V3.input, bit_depth=None):
    return preprocess(open_photo(io.BytesIO(file), bit_depth=bit_depth), spec).astype(int)


def distance(file, twin):
    return np.abs(seen(file) - seen(saved(twin))).mean()


def swapped_profile():
    """sRGB with its red and blue primaries exchanged."""
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return srgb.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")


@pytest.mark.parametrize("orientation", UNDO_ORIENTATION)
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_a_rotated_photo_is_turned_upright(orientation, format):
    exif = Image.Exif()
    exif[274] = orientation
    stored = CAT.transpose(Image.Transpose[UNDO_ORIENTATION[orientation]])
    options = {"TIFF": {}, "PNG": {"compress_level": 1}, "AVIF": {"quality": 95, "speed": 10}}.get(
        format, {"quality": 95}
    )
    assert distance(saved(stored, format, exif=exif, **options), CAT) < 2


TWINS = {
    "progressive": lambda: (saved(CAT, "JPEG", progressive=True, quality=95), CAT, 1.5),
    "cmyk": lambda: (saved(CAT.convert("CMYK"), "JPEG", quality=95), CAT, 1.5),
    "grey": lambda: (saved(GREY, "JPEG", quality=95), GREY.convert("RGB"), 1.5),
    "mpo": lambda: (saved(CAT, "MPO", save_all=True, append_images=[photo("coffee")], quality=95), CAT, 1.5),
    "palette": lambda: (saved(CAT.quantize()), CAT.quantize().convert("RGB"), 0),
    "opaque alpha": lambda: (saved(CAT.convert("RGBA")), CAT, 0),
    "16-bit png": lambda: (saved(Image.fromarray(np.array(GREY, np.uint16) * 257)), GREY, 0),
    "16-bit tiff": lambda: (
        saved(Image.fromarray((np.array(GREY, np.uint16) * 257).astype(">u2")), "TIFF"),
        GREY,
        0,
    ),
    "float tiff": lambda: (saved(Image.fromarray(np.array(GREY, np.float32) / 255), "TIFF"), GREY, 0),
    "bilevel": lambda: (saved(GREY.convert("1")), GREY.convert("1").convert("RGB"), 0),
    "webp": lambda: (saved(CAT, "WEBP", lossless=True, method=0), CAT, 0),
    "bmp": lambda: (saved(CAT, "BMP"), CAT, 0),
    "gif": lambda: (
        saved(CAT.quantize(), "GIF", save_all=True, append_images=[GREY]),
        CAT.quantize().convert("RGB"),
        0,
    ),
    "profile": lambda: (
        saved(Image.merge("RGB", CAT.split()[::-1]), icc_profile=swapped_profile()),
        CAT,
        0.5,
    ),
    "damaged profile": lambda: (saved(CAT, icc_profile=b"not a profile"), CAT, 0),
    "colour profile on grey": lambda: (saved(GREY, icc_profile=swapped_profile()), GREY, 0),
    "damaged exif": lambda: (saved(CAT, exif=b"Exif\0\0garbage"), CAT, 0),
}


@pytest.mark.parametrize("kind", TWINS)
def test_it_looks_like_its_clean_twin(kind):
    file, twin, allowed = TWINS[kind]()
    assert distance(file, twin) <= allowed


@pytest.mark.parametrize(
    ("image", "options", "expected"),
    [
        (Image.new("RGBA", (9, 9), (200, 0, 0, 0)), {}, [255, 255, 255]),
        (Image.new("RGBA", (9, 9), (200, 0, 0, 51)), {}, [244, 204, 204]),
        (Image.new("LA", (9, 9), (0, 51)), {}, [204, 204, 204]),
        (Image.new("P", (9, 9), 0), {"transparency": 0}, [255, 255, 255]),
        (Image.new("RGB", (9, 9), (1, 2, 3)), {"transparency": (1, 2, 3)}, [255, 255, 255]),
        (Image.new("I;16", (9, 9), 300), {"transparency": 300}, [255, 255, 255]),
    ],
)
def test_transparency_goes_over_white(image, options, expected):
    assert seen(saved(image, **options))[0, 0].tolist() == expected


@given(st.integers(1, 700), st.integers(40, 700))
def test_preprocessing_is_torchvisions(width, height):
    image = CAT.resize((max(width, height // 15), height))
    if image.size != (299, 299):
        expected = transforms.CenterCrop(299)(transforms.Resize(342)(image))
        assert np.array_equal(preprocess(image, INCEPTION_V3.input), np.array(expected))


def deep_colour_png(values):
    file, (height, width, _) = io.BytesIO(), values.shape
    file.write(b"\x89PNG\r\n\x1a\n")
    putchunk(file, b"IHDR", struct.pack(">IIBB3x", width, height, 16, 2))
    putchunk(file, b"IDAT", zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values), 1))
    putchunk(file, b"IEND")
    return file.getvalue()


@pytest.mark.parametrize("bits", [10, 12, 14])
@pytest.mark.parametrize("kind", ["PNG", "TIFF", "colour"])
def test_a_16_bit_image_that_uses_fewer_bits_needs_bit_depth(kind, bits):
    twin = CAT if kind == "colour" else GREY
    values = (np.array(twin) * ((2**bits - 1) / 255)).round().astype(np.uint16)
    file = deep_colour_png(values) if kind == "colour" else saved(Image.fromarray(values), kind)
    with pytest.raises(GreenflyError, match=f"--bit-depth {bits}"):
        seen(file)
    with pytest.raises(GreenflyError, match="bit_depth is 8"):
        seen(file, bit_depth=8)
    assert np.array_equal(seen(file, bit_depth=bits), seen(saved(twin)))
    assert seen(file, bit_depth=16).max() < 64


@pytest.mark.parametrize("white", [np.uint16(65535), np.float32(1)])
def test_a_deep_tiff_in_which_white_is_zero_is_not_inverted(white):
    stored = ((255 - np.array(GREY)) / 255 * white).astype(white.dtype)
    black_is_zero, white_is_zero = (struct.pack("<HHIH", 262, 3, 1, value) for value in (1, 0))
    assert distance(saved(Image.fromarray(stored), "TIFF").replace(black_is_zero, white_is_zero, 1), GREY) == 0


sides = st.tuples(st.integers(8, 90), st.integers(8, 90))


@given(photo_size=sides, size=sides, more=st.tuples(st.integers(0, 9), st.integers(0, 9)), stretch=st.booleans())
def test_stretching_and_inputs_that_are_not_square_are_torchvisions(photo_size, size, more, stretch):
    image, resize = CAT.resize(photo_size), (size[0] + more[0], size[1] + more[1]) if stretch else min(size) + more[0]
    expected = transforms.CenterCrop(size)(transforms.Resize(resize)(image))
    assert np.array_equal(preprocess(image, Preprocessing(size=size, resize=resize, always_resize=True)), expected)


def test_an_image_of_the_input_size_is_used_as_it_is():
    image = CAT.resize((299, 299))
    assert np.array_equal(seen(saved(image)), np.array(image))


@pytest.mark.parametrize("size", [(1, 1), (1, 60_000), (60_000, 2)])
def test_tiny_and_thin_images_work(size):
    assert (seen(saved(Image.new("RGB", size, (9, 8, 7))), FLOWER_CNN.input) == [9, 8, 7]).all()


def test_the_png_carries_no_metadata():
    exif = Image.Exif()
    exif[315] = "a private name"
    upload = saved(CAT.resize((299, 299)), exif=exif, icc_profile=swapped_profile(), dpi=(300, 300))
    assert Image.open(io.BytesIO(encode_png(seen(upload).astype(np.uint8)))).info == {}


def claiming_to_be(width, height):
    png = saved(Image.new("L", (1, 1)))
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


@pytest.mark.parametrize(
    ("file", "status", "cause"),
    [
        (b"", 422, "empty"),
        (b"just some text", 415, "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n", 415, "not an image"),
        (jpeg()[:9000], 422, "truncated"),
        (saved(CAT)[:9000], 422, "truncated"),
        (claiming_to_be(12_000, 11_000), 413, "128 megapixels"),
        (claiming_to_be(20_000, 20_000), 413, "limit"),
    ],
    ids=["empty", "text", "postscript", "cut jpeg", "cut png", "too many pixels", "too many for Pillow"],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_bad_file_is_refused_with_its_cause(file, status, cause):
    with pytest.raises(GreenflyError, match=cause) as refusal:
        seen(file)
    assert refusal.value.status == status


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF"])
@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 255)), max_size=4))
def test_a_damaged_file_is_read_or_refused(format, damage):
    file = bytearray(saved(CAT.resize((24, 16)), format))
    for position, byte in damage:
        file[position % len(file)] = byte
    try:
        outcome = preprocess(open_photo(io.BytesIO(file), max_megapixels=1), FLOWER_CNN.input).shape
    except GreenflyError as refusal:
        outcome = refusal.status
    assert outcome in ((128, 128, 3), 413, 415, 422)
