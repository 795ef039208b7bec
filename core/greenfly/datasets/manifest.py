"""Which of a dataset's files are evaluated, and their labels."""

import math
import os
import random
from collections import defaultdict
from collections.abc import Callable
from itertools import chain, islice, zip_longest

from pydantic import BaseModel

from greenfly.datasets.files import Dataset, is_image_name
from greenfly.datasets.labels import LabelFinder
from greenfly.datasets.readings import Reading, other_readings
from greenfly.descriptions import ModelDescription
from greenfly.errors import InvalidInput
from greenfly.schemas.evaluation_requests import EvaluationRequest
from greenfly.schemas.evaluation_results import LabelSource, Skipped
from greenfly.schemas.formatting import counted

DATASET, MANIFEST = "dataset.zip", "manifest.json"

_MAX_SHARDS = 256
_VALUES_IN_A_PHOTO = 3 * 299 * 299
_VALUES_IN_A_SHARD = 8 * _VALUES_IN_A_PHOTO  # A few seconds of work: little to lose in a crash, and easy to spread.
_MOST_IN_A_SMALL_SHARD = 256
_SAMPLE = 500
_NOT_AN_IMAGE = "It is not an image, going by its extension."


class Manifest(BaseModel):
    version: int = 2  # Version 1 has no sample, and its archive's unflagged names are in code page 437.
    name: str = ""
    labels: LabelSource
    enclosing: str  # Folders around everything, which reported names leave out.
    images: list[tuple[str, int | None]]
    skipped: list[Skipped]
    shard_size: int
    sample: list[tuple[str, int]] = []  # Of the whole dataset, in random order, for the checks before the first attack.
    readings: list[Reading] = []

    @property
    def skipped_images(self) -> list[Skipped]:
        return [each for each in self.skipped if each.reason != _NOT_AN_IMAGE]

    @property
    def shard_count(self) -> int:
        return -(-len(self.images) // self.shard_size)

    def shard_cost(self, model: ModelDescription, request: EvaluationRequest) -> float:
        """Returns a shard's usual work, in gradients of one large photo."""
        photos = len(self.shard(0)) * math.prod(model.input.shape) / _VALUES_IN_A_PHOTO
        return photos * sum(
            each.parameters.usual_gradients
            * each.passes_per_step
            * max(len(each.for_image("", 0, len(model.classes))), 1)
            for each in request.attacks
        )

    def shard(self, index: int) -> list[tuple[str, int | None]]:
        return self.images[index * self.shard_size : (index + 1) * self.shard_size]


def make_manifest(
    dataset: Dataset, model: ModelDescription, request: EvaluationRequest, table: bytes | None = None
) -> Manifest:
    """Lists the images of `dataset` with their classes in `model`. `table` is a labels file from outside it."""
    found = [name for name in dataset.names if is_image_name(name)]
    if not found:
        raise InvalidInput("The dataset holds no images: no file ends in .jpg, .png or the like.", "dataset")
    enclosing = "".join(os.path.commonprefix([found[0], found[-1]]).rpartition("/")[:2])  # noqa: RUF071
    names = [name.removeprefix(enclosing) for name in found]
    labels = LabelFinder(dataset, enclosing, names, model, request.first_label, bool(request.unlabelled)).find(table)
    classes = labels.by_file()
    if request.gate and labels.source == "model" and not request.unlabelled:
        raise InvalidInput(
            "The dataset has no labels, so a gate would only measure the model's agreement with itself. Add labels, "
            "or accept that with --unlabelled.",
            "unlabelled",
        )

    others = [name for name in dataset.names if not is_image_name(name) and name != labels.table]
    reasons = {name.removeprefix(enclosing): _NOT_AN_IMAGE for name in others}
    reasons |= dict.fromkeys(labels.missing, "The labels file names it, but the dataset does not hold it.")
    if labels.source != "model":
        why = "The labels file gives it no label." if labels.source == "csv" else "It is outside the class folders."
        reasons |= {name: why for name in names if name not in classes}
    images = [(name, classes.get(name)) for name in names if name not in reasons]
    if not images:
        raise InvalidInput("The labels file gives no image a label.", "labels")

    if request.limit and request.limit < len(images):
        images = _first_readable(
            images, request.limit, lambda name: dataset.fault_of(enclosing + name, request.bit_depth), reasons
        )
    manifest = manifest_of(images, labels.source, model, None)
    manifest.name = dataset.own_name
    manifest.enclosing, manifest.readings = enclosing, other_readings(labels, model, request.first_label)
    manifest.skipped = [Skipped(file=name, reason=reason) for name, reason in sorted(reasons.items())]
    manifest.sample = random.Random(0).sample(sorted(classes.items()), min(len(classes), _SAMPLE))
    check_skipped(request, len(manifest.skipped_images), manifest.skipped_images)
    return manifest


def check_skipped(request: EvaluationRequest, count: int, examples: list[Skipped]) -> None:
    """Raises if `count` skipped images are more than the `request` allows."""
    if request.max_skipped is not None and count > request.max_skipped:
        raise InvalidInput(
            f"{counted(count, 'image')} had to be skipped, such as {examples[0].file}: {examples[0].reason} "
            f"The figures would leave them out. Mend them, or allow that with --max-skipped {count}.",
            "max_skipped",
        )


def _first_readable(
    images: list[tuple[str, int | None]], count: int, fault_of: Callable[[str], str | None], reasons: dict[str, str]
) -> list[tuple[str, int | None]]:
    """Returns `count` images from each class in turn, and adds the unreadable ones that it passes to `reasons`."""

    def readable(image: tuple[str, int | None]) -> bool:
        if fault := fault_of(image[0]):
            reasons[image[0]] = fault
        return not fault

    if not (chosen := list(islice(filter(readable, _in_turn(images)), count))):
        raise InvalidInput(f"No image could be read. {images[0][0]}: {reasons[images[0][0]]}", "dataset")
    return chosen


def manifest_of(
    images: list[tuple[str, int | None]], source: LabelSource, model: ModelDescription, limit: int | None
) -> Manifest:
    """Takes up to `limit` of the named and labelled `images`, and cuts them into shards."""
    images = sorted(_in_turn(images)[:limit])
    usual = min(max(_VALUES_IN_A_SHARD // math.prod(model.input.shape), 1), _MOST_IN_A_SMALL_SHARD)
    shard_size = usual * math.ceil(len(images) / (usual * _MAX_SHARDS))
    return Manifest(labels=source, enclosing="", images=images, skipped=[], shard_size=shard_size)


def _in_turn(images: list[tuple[str, int | None]]) -> list[tuple[str, int | None]]:
    """Orders the images one from each class in turn, so that a limit does not take one class only."""
    by_label = defaultdict(list)
    for image in images:
        by_label[image[1]].append(image)
    return [image for image in chain.from_iterable(zip_longest(*by_label.values())) if image]
