"""An evaluation's result."""

from html import escape
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, Field

from greenfly.schemas.formatting import percent, settings, size

RESULT_FILES = ("report.html", "images.csv", "adversarial.zip")
RESULT_JSON = "result.json"  # Beside those in a folder; a server has the result in the job instead.

LabelSource = Literal["folders", "csv", "data", "model"]


class Skipped(BaseModel):
    file: str
    reason: str


class Case(BaseModel):
    """Over the correctly classified images. Each is null where there are none."""

    success_rate: float | None
    mean_l2: float | None = Field(description="Over the successes.")
    median_l2: float | None = Field(description="A failure counts as infinite, which is null.")


class CurvePoint(BaseModel):
    """Counting only the successes whose norm is at most `epsilon`."""

    epsilon: float
    success_rate: float
    accuracy: float


class AttackSummary(Case):
    """With several targets for each image, these are the average case."""

    request: dict[str, Any]
    attacked: int = Field(description="The correctly classified images, less any of the target's own class.")
    success_interval: tuple[float, float] | None = Field(description="Wilson's, at 95%.")
    clean_accuracy: float = Field(description="With this attack's defence.")
    robust_accuracy: float = Field(description="Over all images: correct, and not fooled.")
    norm: str
    mean_norm: float | None
    median_norm: float | None
    gradients: float = Field(description="For each image and target.")
    seconds: float = Field(description="For each image and target.")
    least_likely: Case | None = Field(description="With several targets: the hardest one for each image.")
    unaware_success_rate: float | None = Field(description="Of an attacker who does not know of the defence.")
    transfer_rates: dict[str, float] = Field(description="For each other model, over the successes.")
    curve: list[CurvePoint]


class WorstCase(BaseModel):
    """An image stands only if it stands against every attack."""

    success_rate: float | None
    robust_accuracy: float
    curves: dict[str, list[CurvePoint]] = Field(description="For each norm, from each image's smallest success.")


class EvaluationResult(BaseModel):
    file_names: ClassVar = RESULT_FILES

    images: int
    labels: LabelSource
    clean_accuracy: float
    skipped: list[Skipped] = Field(description="The first thousand; images.csv has them all.")
    skipped_count: int
    attacks: list[AttackSummary]
    worst_case: WorstCase
    warnings: list[str]
    files: dict[str, str] = {}

    def overview(self) -> list[list[str]]:
        """Returns a heading, a row for each attack and the worst case, for a terminal or a notebook."""
        rows = [["attack", "images", "success", "robust accuracy", "mean L2", "median L2", "gradients", "seconds"]]
        for attack in self.attacks:
            words = [attack.request["attack"], attack.norm, *settings(attack.request, ("epsilon", "target", "defence"))]
            success = percent(attack.success_rate)
            if attack.unaware_success_rate is not None:
                success += f" (unaware {percent(attack.unaware_success_rate)})"
            sizes = map(size, (attack.mean_l2, attack.median_l2, attack.gradients, attack.seconds))
            rows.append([", ".join(words), str(attack.attacked), success, percent(attack.robust_accuracy), *sizes])
        worst = self.worst_case
        return [*rows, ["worst case", "", percent(worst.success_rate), percent(worst.robust_accuracy), *[""] * 4]]

    def _repr_html_(self) -> str:
        rows = "".join(
            "<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in row) + "</tr>" for row in self.overview()
        )
        notes = [f"{self.images} images, clean accuracy {percent(self.clean_accuracy)}.", *self.warnings]
        return f"<table>{rows}</table>" + "".join(f"<p>{escape(note)}</p>" for note in notes)
