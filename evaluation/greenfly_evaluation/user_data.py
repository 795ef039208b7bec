"""A DataLoader, a Dataset or tensors, read once and kept as PNGs in a temporary file."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import IO, Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, SequentialSampler

from greenfly.datasets.files import Dataset
from greenfly.errors import InvalidInput
from greenfly.imaging.pixels import PNG_COLOUR_TYPES, as_pixels, encode_png
from greenfly.settings import Settings
from greenfly_attacks.arrays import as_levels, as_tensor

_IMAGE_KEYS, _LABEL_KEYS = ("pixel_values", "image", "images", "img"), ("labels", "label", "target", "targets")
_ROWS_AT_ONCE = 256
_NORMALISED = "If they are normalised, pass the same mean and std to evaluate()."


class UserData(Dataset):
    def __init__(self, data: Any, spool: IO[bytes], mean: Sequence[float] | None, std: Sequence[float] | None) -> None:
        """`mean` and `std` are those that float images were normalised with."""
        super().__init__(Settings.model_construct())
        source = data.dataset if isinstance(data, DataLoader) else data
        self._spool, self._places, self.shapes = spool, dict[str, tuple[int, int]](), set[tuple[int, ...]]()
        self.labelled: list[tuple[str, int | None]] = []
        self.classes = getattr(source, "classes", None)
        self.own_name = PurePath(getattr(source, "root", None) or type(source).__name__).name
        files = _file_names(source) if source is data or isinstance(data.sampler, SequentialSampler) else []
        for images, labels in _batches(data):
            batch = as_tensor(images)
            if mean is not None and std is not None and batch.is_floating_point():
                batch = batch * batch.new_tensor(std).view(-1, 1, 1) + batch.new_tensor(mean).view(-1, 1, 1)
            if batch.shape[1] not in PNG_COLOUR_TYPES:
                raise InvalidInput(f"images should be N×C×H×W with 1 or 3 channels, not {tuple(images.shape)}.")
            levels = as_levels(batch, "Check mean and std." if mean is not None else _NORMALISED)
            for pixels, label in zip(levels, _indices(labels, len(levels)), strict=True):
                name = files[len(self._places)] if files else f"{len(self._places):06}.png"
                self._places[name] = spool.tell(), spool.write(encode_png(pixels))
                self.labelled.append((name, label))
                self.shapes.add(pixels.shape)
        self.names = list(self._places)
        if not self.names:
            raise InvalidInput("data holds no images.")

    def _open(self, name: str) -> IO[bytes]:
        start, length = self._places[name]
        self._spool.seek(start)
        return io.BytesIO(self._spool.read(length))


def _file_names(source: Any) -> list[str]:
    """Returns the paths of an ImageFolder's images, so that they are named as the command would name them."""
    try:
        names = [PurePath(path).relative_to(source.root).as_posix() for path, _ in source.samples]
        return names if len(set(names)) == len(source) else []
    except (AttributeError, TypeError, ValueError):
        return []


def _batches(data: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(data, Tensor | np.ndarray):
        data = (data, None)
    if isinstance(data, tuple | list) and len(data) == 2 and _dimensions(data[0]) > 2 >= _dimensions(data[1]):
        images, labels = data
        if labels is not None and (not hasattr(labels, "__len__") or len(labels) != len(images)):
            raise InvalidInput(f"labels should have one class index for each of the {len(images)} images.")
        for start in range(0, len(images), _ROWS_AT_ONCE):
            yield (
                images[start : start + _ROWS_AT_ONCE],
                None if labels is None else labels[start : start + _ROWS_AT_ONCE],
            )
        return
    indexed = hasattr(data, "__getitem__") and hasattr(data, "__len__") and not hasattr(data, "__iter__")
    if isinstance(data, str | bytes | Mapping) or not (indexed or isinstance(data, Iterable)):
        raise InvalidInput(
            f"data should be a DataLoader, a Dataset or (images, labels), not {type(data).__name__}. "
            "For a folder, use torchvision's ImageFolder or the command `greenfly evaluate`."
        )
    for item in (data[index] for index in range(len(data))) if indexed else data:
        images, labels = _parts(item)
        if isinstance(images, Image.Image):
            images = as_pixels(images.convert("L" if images.mode == "L" else "RGB")).transpose(2, 0, 1)
        single = _dimensions(images) == 3 and not (isinstance(data, DataLoader) and data.batch_sampler)
        yield (images[None], None if labels is None else [labels]) if single else (images, labels)


def _dimensions(value: Any) -> int:
    return int(getattr(value, "ndim", 0))


def _parts(item: Any) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        images, labels = (next((item[key] for key in keys if key in item), None) for keys in (_IMAGE_KEYS, _LABEL_KEYS))
        if images is None or (labels is None and len(item) > 1):
            raise InvalidInput(f"data's items should have the keys image and label, not {', '.join(map(str, item))}.")
        return images, labels
    return (item[0], item[1] if len(item) > 1 else None) if isinstance(item, tuple | list) and item else (item, None)


def _indices(labels: Any, count: int) -> Sequence[int | None]:
    if labels is None:
        return [None] * count
    try:
        rows = torch.as_tensor(
            np.array([np.asarray(each.cpu() if isinstance(each, Tensor) else each) for each in labels])
        )
        rows = rows.reshape(count, -1).double()
    except (TypeError, ValueError, RuntimeError):
        raise InvalidInput(f"labels should be one class index for each image, not {labels!r:.80}.") from None
    one_hot = rows.shape[1] > 1 and ((rows == 1).sum(1) == 1).all() and ((rows != 0).sum(1) == 1).all()
    if not one_hot and (rows.shape[1] > 1 or (rows != rows.round()).any()):
        raise InvalidInput(f"labels should be whole class indices or one-hot rows, not {labels!r:.80}.")
    return (rows.argmax(1) if one_hot else rows[:, 0].long()).tolist()
