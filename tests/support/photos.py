"""Photos that scikit-image ships, and ways to save them."""

import io
from functools import cache

import numpy as np
import skimage.data
import torch
from PIL import Image


@cache
def photo(name="chelsea"):
    return Image.fromarray(getattr(skimage.data, name)())


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


@cache
def jpeg(name="chelsea"):
    return saved(photo(name), "JPEG", quality=92)


def pixels_of(png):
    return np.atleast_3d(np.array(Image.open(io.BytesIO(png))))


def tensor_of(png):
    return torch.from_numpy(pixels_of(png)).permute(2, 0, 1)[None].contiguous() / 255
