"""MNIST's IDX files, as a dataset of PNGs beside a table of labels."""

import gzip
import io
import math
import re
import struct
import zlib
from typing import IO

import numpy as np

from greenfly.datasets.files import IDX_IMAGES, Dataset, is_image_name
from greenfly.errors import InvalidInput, TooLarge
from greenfly.imaging.pixels import Pixels, encode_png
from greenfly.settings import MEGABYTE

_TABLE = "labels.csv"
_MOST_BYTES = 1024 * MEGABYTE


class IdxFiles(Dataset):
    def __init__(self, around: Dataset, name: str) -> None:
        super().__init__(around.settings)
        self.own_name = around.own_name
        partner = re.compile(re.escape(IDX_IMAGES.sub("", name)) + r"labels[-.]idx1[-.]ubyte(\.gz)?", re.IGNORECASE)
        if not (labels := next(filter(partner.fullmatch, around.names), None)):
            raise InvalidInput(f"{name} has no labels-idx1-ubyte file beside it.", "dataset")
        self.images, self.labels = self._array(around, name, 3)[..., None], self._array(around, labels, 1)
        if len(self.images) != len(self.labels):
            raise InvalidInput(
                f"{name} has {len(self.images)} images, and {labels} {len(self.labels)} labels.", "dataset"
            )
        self.names = [*(f"{place:06}.png" for place in range(len(self.images))), _TABLE]

    def _open(self, name: str) -> IO[bytes]:
        if name == _TABLE:
            return io.BytesIO("".join(f"{n:06}.png,{label}\n" for n, label in enumerate(self.labels)).encode())
        return io.BytesIO(encode_png(self.images[int(name.removesuffix(".png"))]))

    def _array(self, around: Dataset, name: str, dimensions: int) -> Pixels:
        packed = io.BytesIO(around.read(name))
        file = gzip.GzipFile(fileobj=packed) if name.lower().endswith(".gz") else packed
        try:
            magic, *shape = struct.unpack(f">{dimensions + 1}I", file.read(4 * dimensions + 4))
            if magic != 0x800 + dimensions or not all(shape):
                raise ValueError("its header is wrong")
            if shape[0] > self.settings.max_dataset_files or math.prod(shape) > _MOST_BYTES:
                raise TooLarge(
                    f"{name} is over the limit of {self.settings.max_dataset_files:,} images or 1 GB.", "dataset"
                )
            return np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape)
        except (struct.error, ValueError, EOFError, OSError, zlib.error) as error:
            raise InvalidInput(
                f"{name} is not an IDX file of bytes, or it is truncated ({error}).", "dataset"
            ) from None


def unpacked(dataset: Dataset, part: str = "t10k|test") -> Dataset:
    """Returns the IDX files of a `dataset` that has no other images, or else the dataset. It prefers `part`."""
    found = [name for name in dataset.names if IDX_IMAGES.search(name)]
    if not found or any(map(is_image_name, dataset.names)):
        return dataset
    wanted = [name for name in found if re.search(part, name.rpartition("/")[2], re.IGNORECASE)] or found
    if len({IDX_IMAGES.sub("", name.rpartition("/")[2]) for name in wanted}) > 1:
        raise InvalidInput(f"Both {wanted[0]} and {wanted[-1]} could hold the images. Keep only one set.", "dataset")
    return IdxFiles(dataset, wanted[0])
