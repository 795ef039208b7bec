"""Which pixels an attack may change."""

import math

import numpy as np
from PIL import Image

from greenfly.descriptions import Preprocessing, as_pair
from greenfly.errors import InvalidInput
from greenfly.imaging.pixels import Pixels, as_pixels
from greenfly.imaging.preprocessing import preprocess


def allowed_pixels(
    size: tuple[int, int], mask: Image.Image | None, region: str | None, spec: Preprocessing | None
) -> Pixels:
    """Returns 255 where both the `mask` and the `region` allow a change to a photo of that `size`, and 0 elsewhere.

    With a `spec` it is for the model's input, in which a pixel may change only if all that it was made from may.
    """
    allowed, of_the_input = Image.new("L", size, 0 if region else 255), None
    if region:
        left, top, width, height = map(int, region.split(","))
        allowed.paste(
            255, (min(left, size[0]), min(top, size[1]), min(left + width, size[0]), min(top + height, size[1]))
        )
    if mask is not None:
        white = mask.convert("L").point(lambda level: 255 * (level >= 128))
        if math.isclose(mask.width * size[1], mask.height * size[0], abs_tol=max(size)):
            allowed = Image.composite(allowed, white := white.resize(size, Image.Resampling.NEAREST), white)
        elif spec and mask.size[::-1] == as_pair(spec.size):
            of_the_input = as_pixels(white)
        else:
            sizes = f"The mask is {mask.width}×{mask.height}, and the upright photo {size[0]}×{size[1]}."
            raise InvalidInput(f"{sizes} They should have the same shape.", "mask")
    if spec:  # What is forbidden is resized, so that any share of it shows.
        grey = spec.model_copy(update={"channels": 1, "interpolation": "bilinear", "fill": (255,) * 3})
        pixels = np.where(preprocess(allowed.point(lambda level: 255 - level), grey), 0, 255).astype(np.uint8)
    else:
        pixels = as_pixels(allowed)
    return pixels if of_the_input is None else pixels & of_the_input
