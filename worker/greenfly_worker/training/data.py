"""Loads a labelled training set into memory."""

import gzip
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from greenfly.descriptions import ModelDescription
from greenfly.errors import GreenflyError, InvalidInput
from greenfly.photos import open_photo
from greenfly.pixels import preprocess


def load_training_set(folder: Path, model: ModelDescription, size: int) -> tuple[Tensor, Tensor, list[str]]:
    """uint8 N×C×H×W images, their labels, and a line for each file that could not be read."""
    if (folder / "train-images-idx3-ubyte.gz").exists():
        images, labels = (
            torch.frombuffer(bytearray(gzip.decompress((folder / name).read_bytes())), dtype=torch.uint8, offset=header)
            for name, header in (("train-images-idx3-ubyte.gz", 16), ("train-labels-idx1-ubyte.gz", 8))
        )
        return images.view(-1, 1, 28, 28), labels.long(), []
    spec = model.input.model_copy(update={"size": size, "resize": size})
    pixels, classes, skipped = [], [], []
    for path in sorted(folder.glob("[!._]*/[!.]*")):
        label = model.class_index(path.parent.name)
        try:
            with path.open("rb") as file:
                pixels.append(preprocess(open_photo(file), spec))
            classes.append(label)
        except (GreenflyError, OSError) as error:
            skipped.append(f"{path}: {error}")
    if len(set(classes)) < 2:
        raise InvalidInput(f"{folder} needs a folder of photos for each class: {', '.join(model.classes)}.")
    return torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2), torch.tensor(classes), skipped
