"""What a shard writes for each image, and what shards and the summary both work from."""

import hashlib
import io
from contextlib import suppress
from dataclasses import dataclass

from pydantic import BaseModel

from greenfly.datasets.files import BadFile, Dataset, reason_to_skip
from greenfly.datasets.manifest import Manifest
from greenfly.descriptions import ModelDescription, Preprocessing
from greenfly.imaging.masks import allowed_pixels
from greenfly.imaging.photos import open_upload, read_original
from greenfly.imaging.pixels import Pixels
from greenfly.schemas.evaluation_requests import EvaluationRequest
from greenfly.schemas.replies import Norms

ROWS, IMAGES = "rows.jsonl", "images.zip"
EXTRA = "extra/"  # In a shard's archive, for misclassified files that are no successes.


@dataclass(frozen=True)
class Evaluation:
    request: EvaluationRequest
    model: ModelDescription
    dataset: Dataset
    manifest: Manifest

    def pixels(self, file: str, full_size: bool = False, spec: Preprocessing | None = None) -> Pixels:
        """Returns a `file` whole, or as the model's input. `spec` takes the place of the model's own preprocessing."""
        path = self.manifest.enclosing + file
        return self.dataset.pixels(path, spec or self.model.input, full_size, self.request.bit_depth)

    def mask(self, file: str, region: str, full_size: bool) -> Pixels:
        content, spec = io.BytesIO(self.dataset.read(self.manifest.enclosing + file)), self.model.input
        size = open_upload(content, spec, self.dataset.settings, full_size, self.request.bit_depth).size
        return allowed_pixels(size, None, region, None if full_size else spec)

    def digest(self, file: str) -> str:
        """Returns the hash of a `file`'s content, or nothing if it has none that can be read."""
        with suppress(*BadFile):
            return hashlib.sha256(self.dataset.read(self.manifest.enclosing + file)).hexdigest()
        return ""

    def read(self, file: str, full_size: bool = False) -> tuple[Pixels | str, str]:
        """Returns a `file`'s pixels or the reason to skip it, and the hash of its content."""
        digest = ""
        try:
            digest = hashlib.sha256(content := self.dataset.read(self.manifest.enclosing + file)).hexdigest()
            options = self.model.input, self.dataset.settings, full_size, self.request.bit_depth
            return read_original(io.BytesIO(content), *options), digest
        except BadFile as error:
            return reason_to_skip(file, error), digest


class Change(BaseModel):
    norms: Norms
    size: float | None = None  # In a physical attack's own unit.

    def size_in(self, measure: str) -> float:
        return float(getattr(self.norms, measure, self.size or 0))


class Mistake(Change):
    """A file of the run that gets another top class than its label, behind some defence."""

    defence: str | None
    predicted: int
    probability: float | None = None
    png: str | None = None  # In the shard's archive.
    survives: bool = True  # Resharing, if its attack was asked to.


class Attempt(Change):
    """One attack on one image, with one target or none."""

    target: int | None
    success: bool
    predicted: int
    gradients: int
    queries: int = 0
    seconds: float
    zero_gradient: bool
    unaware_success: bool | None
    transferred: dict[str, bool]
    c: float | None
    png: str | None  # In the archive of successes.
    reused: str | None = None  # The PNG, from a smaller budget, that this one is a copy of.
    confidence_missed: bool = False
    survival: float | None = None
    corruptions: dict[str, list[bool]] = {}
    clean_probability: float | None = None
    mistakes: list[Mistake] = []


class Trial(BaseModel):
    """One attack on one image. A misclassified image gets no attempts."""

    predicted: int  # Before the attack, and behind its defence.
    attempts: list[Attempt] = []


class Row(BaseModel):
    version: int = 1  # Rows of version 1 list no mistakes.
    file: str
    sha256: str = ""
    skipped: str | None = None
    label: int = -1
    predicted: int = -1
    trials: list[Trial] = []
    stands_at_any_epsilon: bool = False  # Tried on a few images only.


def read_row(line: bytes, evaluation: Evaluation) -> Row:
    """Reads a row that a shard stored, and brings one of version 1 up to date."""
    row = Row.model_validate_json(line)
    if row.version == 1 and not row.skipped:
        row.sha256 = evaluation.digest(row.file)
        for attack, trial in zip(evaluation.request.attacks, row.trials, strict=True):
            for each in trial.attempts:
                if each.success or each.unaware_success or each.predicted != row.label:
                    each.mistakes = [
                        Mistake(defence=attack.defence, norms=each.norms, predicted=each.predicted, png=each.png)
                    ]
    return row
