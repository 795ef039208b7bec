"""Which of a dataset's files are evaluated, and their labels."""

import os
from collections import defaultdict
from contextlib import suppress
from itertools import chain, zip_longest

from pydantic import BaseModel

from greenfly.datasets.files import Dataset, is_image_name
from greenfly.datasets.label_table import read_label_table
from greenfly.descriptions import ModelDescription
from greenfly.errors import InvalidInput
from greenfly.schemas.evaluation_results import LabelSource, Skipped

DATASET, MANIFEST = "dataset.zip", "manifest.json"

_MAX_SHARDS = 256
_VALUES_IN_A_SHARD = 8 * 3 * 299 * 299  # A few seconds of work: little to lose in a crash, and easy to spread.
_MOST_IN_A_SMALL_SHARD = 256


class Manifest(BaseModel):
    version: int = 1
    labels: LabelSource
    enclosing: str  # Folders around everything, which reported names leave out.
    images: list[tuple[str, int | None]]
    skipped: list[Skipped]
    shard_size: int

    @property
    def shard_count(self) -> int:
        return -(-len(self.images) // self.shard_size)

    def shard(self, index: int) -> list[tuple[str, int | None]]:
        return self.images[index * self.shard_size : (index + 1) * self.shard_size]


def make_manifest(dataset: Dataset, model: ModelDescription, labels_csv: bytes | None, limit: int | None) -> Manifest:
    found = [name for name in dataset.names if is_image_name(name)]
    if not found:
        raise InvalidInput("The dataset holds no images: no file ends in .jpg, .png or the like.", "dataset")
    enclosing = "".join(os.path.commonprefix([found[0], found[-1]]).rpartition("/")[:2])  # noqa: RUF071
    names = [name.removeprefix(enclosing) for name in found]
    table = None if labels_csv is not None else _own_table(dataset, enclosing)
    others = [name for name in dataset.names if not is_image_name(name) and name != table]
    reasons = {name.removeprefix(enclosing): "It is not an image, going by its extension." for name in others}

    source: LabelSource
    labels: dict[str, int]
    if table or labels_csv is not None:
        content = dataset.read(table) if table else labels_csv or b""
        read = read_label_table(content, table or "The labels file", names, model)
        source, labels, unlabelled = "csv", read.labels, "The labels file gives it no label."
        reasons |= dict.fromkeys(read.missing, "The labels file names it, but the dataset does not hold it.")
    else:
        labels = _labels_from_folders(names, enclosing.rstrip("/").rpartition("/")[2] or dataset.own_name, model)
        source, unlabelled = "folders" if labels else "model", "It is outside the class folders."
    if source != "model":
        reasons |= {name: unlabelled for name in names if name not in labels}

    images = _in_turn([(name, labels.get(name)) for name in names if name not in reasons])[:limit]
    if not images:
        raise InvalidInput("The labels file gives no image a label.", "labels")
    values = model.input.channels * model.input.size**2
    usual = min(max(_VALUES_IN_A_SHARD // values, 1), _MOST_IN_A_SMALL_SHARD)
    return Manifest(
        labels=source,
        enclosing=enclosing,
        images=sorted(images),
        skipped=[Skipped(file=name, reason=reason) for name, reason in sorted(reasons.items())],
        shard_size=usual * -(-len(images) // (usual * _MAX_SHARDS)),
    )


def _own_table(dataset: Dataset, enclosing: str) -> str | None:
    """The one CSV beside or above the images or, of several, the one called labels."""
    tables = [name for name in dataset.names if name.lower().endswith((".csv", ".tsv"))]
    tables = [name for name in tables if enclosing.startswith("".join(name.rpartition("/")[:2]))]
    named = [name for name in tables if name.lower().rpartition("/")[2][:-4] == "labels"] or tables
    if len(named) > 1:
        raise InvalidInput(f"Both {named[0]} and {named[1]} could hold the labels. Call one labels.csv.", "dataset")
    return next(iter(named), None)


def _labels_from_folders(names: list[str], only_folder: str, model: ModelDescription) -> dict[str, int]:
    folders = sorted({name.rpartition("/")[0] for name in names} - {""})
    if folders:
        classes = {folder: _class_of_folder(folder, model) for folder in folders}
        return {name: classes[name.rpartition("/")[0]] for name in names if "/" in name}
    # A lone folder may be one class or just a wrapping. A bare number is too likely to be a year or a batch.
    with suppress(InvalidInput):
        if not only_folder.isdigit() or only_folder in model.classes:
            return dict.fromkeys(names, model.class_index(only_folder))
    return {}


def _class_of_folder(folder: str, model: ModelDescription) -> int:
    """Any one level of the path may name the class, as in `test/roses` or `roses/red`."""
    classes, refusals = set(), []
    for part in folder.split("/"):
        try:
            classes.add(model.class_index(part))
        except InvalidInput as error:
            refusals.append(error.detail)
    if len(classes) != 1:
        cause = f"matches no class: {refusals[-1]}" if not classes else "names more than one class."
        raise InvalidInput(f"The folder {folder[:200]!r} {cause}", "dataset")
    return classes.pop()


def _in_turn(images: list[tuple[str, int | None]]) -> list[tuple[str, int | None]]:
    """Orders the images one from each class in turn, so that a limit does not take one class only."""
    by_label = defaultdict(list)
    for image in images:
        by_label[image[1]].append(image)
    return [image for image in chain.from_iterable(zip_longest(*by_label.values())) if image]
