"""What a shard writes for each image, and what shards and the summary both work from."""

from dataclasses import dataclass

from pydantic import BaseModel

from greenfly.datasets.files import Dataset
from greenfly.datasets.manifest import Manifest
from greenfly.descriptions import ModelDescription, Preprocessing
from greenfly.errors import InvalidInput, TooLarge, UnsupportedFormat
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

    def pixels(self, file: str, full_size: bool = False, spec: Preprocessing | None = None) -> Pixels:
        """Returns a `file` whole, or as the model's input. `spec` takes the place of the model's own preprocessing."""
        path = self.manifest.enclosing + file
        return self.dataset.pixels(path, spec or self.model.input, full_size, self.request.bit_depth)

    def try_pixels(self, file: str, full_size: bool = False) -> Pixels | str:
        """Returns the same, or the reason why the file has to be skipped."""
        try:
            return self.pixels(file, full_size)
        except (InvalidInput, TooLarge, UnsupportedFormat) as error:
            if error.field == "bit_depth":  # That is the request's fault, and not the file's.
                raise InvalidInput(f"{file}: {error.detail}", error.field) from None
            return error.detail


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
