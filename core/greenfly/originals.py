"""From a photo's file to the pixels that an attack starts from."""

from typing import IO

from greenfly.descriptions import Preprocessing
from greenfly.photos import open_photo
from greenfly.pixels import Pixels, as_pixels, in_channels, preprocess
from greenfly.settings import Settings


def read_original(file: IO[bytes], spec: Preprocessing, settings: Settings, full_size: bool = False) -> Pixels:
    """The model's input or, at `full_size`, the whole photo in the model's channels."""
    if not full_size:
        return preprocess(open_photo(file, settings.max_megapixels), spec)
    limit = min(settings.max_megapixels, settings.max_original_megapixels)
    return as_pixels(in_channels(open_photo(file, limit, " for resolution=original"), spec))
