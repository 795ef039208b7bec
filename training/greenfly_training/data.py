"""Loads a labelled training set into memory."""

import gzip
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from greenfly.datasets.files import Folder
from greenfly.datasets.manifest import make_manifest
from greenfly.descriptions import ModelDescription
from greenfly.errors import GreenflyError, InvalidInput


def load_training_set(folder: Path, model: ModelDescription, size: int) -> tuple[Tensor, Tensor, list[str]]:
    """uint8 N×C×H×W images, their labels, and a line for each file that could not be read."""
    if model.input.channels == 1 and (folder / "train-images-idx3-ubyte.gz").exists():
        images, labels = (
            torch.frombuffer(bytearray(gzip.decompress((folder / name).read_bytes())), dtype=torch.uint8, offset=header)
            for name, header in (("train-images-idx3-ubyte.gz", 16), ("train-labels-idx1-ubyte.gz", 8))
        )
        return images.view(-1, 1, 28, 28), labels.long(), []
    spec = model.input.model_copy(update={"size": size, "resize": size})
    dataset = Folder(folder / "train" if (folder / "train").is_dir() else folder)  # Never its test images too.
    manifest = make_manifest(dataset, model, None, None)
    pixels, classes, skipped = [], [], [f"{each.file}: {each.reason}" for each in manifest.skipped]
    for name, label in manifest.images:
        try:
            pixels.append(dataset.pixels(manifest.enclosing + name, spec))
            classes.append(label)
        except GreenflyError as error:
            skipped.append(f"{name}: {error.detail}")
    if len(set(classes)) < 2:
        raise InvalidInput(f"{folder} needs a folder of photos for each class: {', '.join(model.classes)}.")
    return torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2), torch.tensor(classes), skipped
