"""Loads a labelled training set into memory."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from greenfly.datasets.files import Folder
from greenfly.datasets.idx import unpacked
from greenfly.datasets.manifest import make_manifest
from greenfly.descriptions import ModelDescription
from greenfly.errors import GreenflyError, InvalidInput
from greenfly.schemas.evaluation_requests import EvaluationRequest


def load_training_set(
    folder: Path, model: ModelDescription, size: int, first_label: int | None = None, bit_depth: int | None = None
) -> tuple[Tensor, Tensor, list[str]]:
    """Returns uint8 N×C×H×W images of this `size`, their labels, and a line for each file that could not be read."""
    spec = model.input.model_copy(update={"size": size, "resize": size})
    dataset = unpacked(Folder(folder / "train" if (folder / "train").is_dir() else folder), "train")  # No test images.
    manifest = make_manifest(
        dataset, model, EvaluationRequest(model=model.name, seed=0, first_label=first_label, attacks=[])
    )
    pixels, classes, skipped = [], [], [f"{each.file}: {each.reason}" for each in manifest.skipped]
    for name, label in manifest.images:
        try:
            pixels.append(dataset.pixels(manifest.enclosing + name, spec, bit_depth=bit_depth))
            classes.append(label)
        except GreenflyError as error:
            if error.field == "bit_depth":
                raise InvalidInput(f"{name}: {error.detail}") from None
            skipped.append(f"{name}: {error.detail}")
    if len(set(classes)) < 2:
        raise InvalidInput(f"{folder} needs a folder of photos for each class: {', '.join(model.classes)}.")
    return torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2), torch.tensor(classes), skipped
