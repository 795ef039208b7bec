"""An evaluation's result."""

from datetime import datetime
from html import escape
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, Field

from greenfly.access import Access
from greenfly.schemas.formatting import NORM_NAMES, counted, percent, settings, size
from greenfly.schemas.threats import Scale, Threat

RESULT_FILES = ("report.html", "images.csv", "adversarial.zip")
RESULT_JSON = "result.json"  # Beside those in a folder; a server has the result in the job instead.

UNFINISHED = "unfinished-evaluation"  # The folder from which an interrupted one resumes.
_TELLING = ("epsilon", "target", "defence", "survive", "region", "area", "max_rotation", "corruption", "severity")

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
    """Counting only the changes whose norm is at most `epsilon`."""

    epsilon: float
    success_rate: float
    accuracy: float


class AttackSummary(Case):
    """With several targets for each image, these are the average case."""

    request: dict[str, Any]
    attacked: int = Field(description="The correctly classified images, less any of the target's own class.")
    success_interval: tuple[float, float] | None = Field(description="Wilson's, at 95%.")
    clean_accuracy: float = Field(description="With this attack's defence.")
    robust_accuracy: float = Field(description="Over all images: correct, attacked, and correct in each of its files.")
    norm: str
    mean_norm: float | None
    median_norm: float | None
    gradients: float = Field(description="For each image and target.")
    queries: float | None = Field(default=None, description="For each image and target.")
    seconds: float = Field(description="For each image and target.")
    survival: float | None = Field(
        default=None, description="With survive=web or `patch`: the mean share of draws that held."
    )
    corruptions: dict[str, list[float]] = Field(default={}, description="Accuracy under each, by severity.")
    least_likely: Case | None = Field(description="With several targets: the hardest one for each image.")
    unaware_success_rate: float | None = Field(description="Of an attacker who does not know of the defence.")
    transfer_rates: dict[str, float] = Field(description="For each other model, over the successes.")
    curve: list[CurvePoint] = Field(description="An attack with a budget has points only at 0 and at that budget.")


class OnScale(BaseModel):
    norm: str
    defence: str | None = None
    resolution: str = "model"
    region: str | None = None
    web: bool = Field(default=False, description="Whether only examples that survive resharing count.")
    extent: str | None = Field(default=None, description="The rest of a physical threat, in words.")

    @property
    def scale(self) -> Scale:
        return Scale(self.norm, self.defence, self.resolution, self.region, self.web, self.extent)


class ThreatSummary(OnScale):
    epsilon: float = Field(description="As it was used.")
    correct: int = Field(description="Images that are classified rightly behind this defence.")
    robust: int | None = Field(description="Null if no untargeted attack that knows of the defence had this budget.")
    robust_accuracy: float | None
    interval: tuple[float, float] | None = Field(description="Wilson's, at 95%.")

    @property
    def threat(self) -> Threat:
        return Threat(self.scale, self.epsilon)


class Distances(OnScale):
    """How far the images are from being misclassified, where an untargeted minimal attack measured that."""

    correct: int
    median: float | None = Field(description="Over the correct images. A failure counts as infinite, which is null.")
    curve: list[CurvePoint]


class WorstCase(BaseModel):
    """An image counts only if it is robust to every threat or, if no attack has a budget, to every attack."""

    success_rate: float | None
    robust_accuracy: float | None = Field(description="Null if some threat was not measured.")
    curves: dict[str, list[CurvePoint]] = Field(description="By norm; as `l2:original` where both resolutions ran.")


class ClassSummary(BaseModel):
    label: str
    images: int
    clean_accuracy: float
    robust_accuracy: float | None = Field(description="As in `worst_case`.")


class Confusion(BaseModel):
    """How many correct images of one class the smallest change found turned into another."""

    label: str
    became: str
    images: int


class WeakImage(OnScale):
    file: str
    label: str
    became: str
    distance: float


class Provenance(BaseModel):
    version: str
    created_at: datetime
    model: str
    weights: str = Field(description="A SHA-256 of the weights.")
    preprocessing: dict[str, Any]
    assumed: list[str] = Field(description="The keys of the preprocessing that the model's entry leaves to a guess.")
    dataset: str = Field(description="A SHA-256 of the evaluated files' contents, and of which share a label.")
    dataset_name: str
    device: str
    access: Access = Field(default="gradients", description="The most that any attack had from the model.")


class EvaluationResult(BaseModel):
    file_names: ClassVar = RESULT_FILES

    images: int
    labels: LabelSource
    clean_accuracy: float
    skipped: list[Skipped] = Field(description="The first thousand; images.csv has them all.")
    skipped_count: int
    skipped_images: int = Field(default=0, description="Those of them that are named as images.")
    threats: list[ThreatSummary] = []
    distances: list[Distances] = []
    attacks: list[AttackSummary]
    worst_case: WorstCase
    classes: list[ClassSummary] = []
    confusions: list[Confusion] = []
    weakest: list[WeakImage] = []
    provenance: Provenance | None = Field(default=None, description="Null in a result of release 0.1.0.")
    warnings: list[str]
    files: dict[str, str] = {}

    def sentences(self) -> list[str]:
        """Returns the result in plain words: a sentence for each threat, and one for each measure of distance."""
        right = "keep the model's own label" if self.labels == "model" else "are classified rightly"
        opening, found = f"Of {counted(self.images, 'image')}, {{:,}} {right}".format, []
        for each in self.threats:
            if each.interval is None:
                found.append(
                    f"Robustness to changes of up to {each.threat} was not measured. That takes an untargeted attack"
                    f"{' that knows of the defence' if each.defence else ''}."
                )
                continue
            kept = f"{each.robust:,} ({100 * each.interval[0]:.0f}–{each.interval[1]:.0%})"
            verb = "do so" if self.labels == "model" else "stay so"
            found.append(f"{opening(each.correct)}, and {kept} {verb} under any change found of up to {each.threat}.")
        for far in (each for each in self.distances if each.correct):
            start = "Half of the correct images" if found else f"{opening(far.correct)}. Half of those"
            if far.median is None:
                found.append(f"{start} or more were not fooled by any change found{far.scale.conditions}.")
            else:
                found.append(
                    f"{start} are fooled by a change of {far.scale.amount(far.median)} or less{far.scale.conditions}."
                )
        found = found or [f"{opening(round(self.clean_accuracy * self.images))}."]
        in_a_norm = any(attack.norm in NORM_NAMES for attack in self.attacks)  # Weights do not help to turn a photo.
        if self.provenance and self.provenance.access != "gradients" and in_a_norm:
            had = "scores" if self.provenance.access == "scores" else "top class"
            found.append(f"The attacker had only the model's {had}. One with its weights could do much better.")
        return found

    def overview(self) -> list[list[str]]:
        """Returns a heading, a row for each attack and the worst case, for a terminal or a notebook."""
        cost = "queries" if self.provenance and self.provenance.access != "gradients" else "gradients"
        rows = [["attack", "images", "success", "robust accuracy", "mean L2", "median L2", cost, "seconds"]]
        for attack in self.attacks:
            words = [
                attack.request["attack"],
                *[attack.norm] * (attack.norm in NORM_NAMES),
                *settings(attack.request, _TELLING),
            ]
            words += ["unaware"] * (attack.request.get("adaptive") is False)
            words += ["full size"] * (attack.request.get("resolution") == "original")
            success = percent(attack.success_rate)
            if attack.unaware_success_rate is not None:
                success += f" (unaware {percent(attack.unaware_success_rate)})"
            sizes = map(size, (attack.mean_l2, attack.median_l2, getattr(attack, cost), attack.seconds))
            rows.append([", ".join(words), str(attack.attacked), success, percent(attack.robust_accuracy), *sizes])
        worst = self.worst_case
        robust = "not measured" if worst.robust_accuracy is None else percent(worst.robust_accuracy)
        return [*rows, ["worst case", "", percent(worst.success_rate), robust, *[""] * 4]]

    def _repr_html_(self) -> str:
        rows = "".join(
            "<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in row) + "</tr>" for row in self.overview()
        )
        above, below = (
            "".join(f"<p>{escape(line)}</p>" for line in part) for part in (self.sentences(), self.warnings)
        )
        return f"{above}<table>{rows}</table>{below}"
