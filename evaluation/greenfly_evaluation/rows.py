"""What a shard writes for each image, and what shards and the summary both work from."""

from dataclasses import dataclass

from pydantic import BaseModel

from greenfly.datasets.files import Dataset
from greenfly.datasets.manifest import Manifest
from greenfly.descriptions import ModelDescription
from greenfly.imaging.pixels import Pixels
from greenfly.schemas.evaluation_requests import EvaluationRequest
from greenfly.schemas.replies import Norms

ROWS, IMAGES = "rows.jsonl", "images.zip"


@dataclass(frozen=True)
class Evaluation:
    request: EvaluationRequest
    model: ModelDescription
    dataset: Dataset
    manifest: Manifest

    def pixels(self, file: str, full_size: bool = False) -> Pixels:
        return self.dataset.pixels(self.manifest.enclosing + file, self.model.input, full_size)


class Attempt(BaseModel):
    """One attack on one image, with one target or none."""

    target: int | None
    success: bool
    predicted: int
    norms: Norms
    gradients: int
    seconds: float
    zero_gradient: bool
    unaware_success: bool | None
    transferred: dict[str, bool]
    c: float | None
    png: str | None  # In the archive of successes.


class Trial(BaseModel):
    """One attack on one image. A misclassified image gets no attempts."""

    predicted: int  # Before the attack, and behind its defence.
    attempts: list[Attempt] = []


class Row(BaseModel):
    file: str
    skipped: str | None = None
    label: int = -1
    predicted: int = -1
    trials: list[Trial] = []
    stands_at_any_epsilon: bool = False  # Tried on a few images only.
