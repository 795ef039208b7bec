"""What the service answers."""

from datetime import datetime
from http import HTTPStatus
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from greenfly.errors import GreenflyError
from greenfly.schemas.evaluation_results import EvaluationResult
from greenfly.schemas.universal import UniversalResult

Status = Literal["queued", "running", "done", "failed", "cancelled"]
ENDED = ("done", "failed", "cancelled")
SUCCESS_MARGIN = 0.001  # In logits.
LEAST_SURVIVAL = 0.8
ORIGINAL, ADVERSARIAL, ADVERSARIAL_JPEG = "original.png", "adversarial.png", "adversarial.jpg"
ATTACK_FILES = (ORIGINAL, ADVERSARIAL, ADVERSARIAL_JPEG, "perturbation.png", "perturbation.npy", "figure.png")


class ProblemDetails(BaseModel):
    """An error, as RFC 9457 defines it."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    field: str | None = Field(default=None, description="The form field at fault, if one is.")

    @classmethod
    def of(cls, status: int, detail: str, field: str | None = None) -> Self:
        return cls(title=HTTPStatus(status).phrase, status=status, detail=detail, field=field)

    @classmethod
    def from_error(cls, error: GreenflyError) -> Self:
        return cls.of(error.status, error.detail, error.field)


class Prediction(BaseModel):
    index: int
    label: str
    probability: float


class Predictions(BaseModel):
    predictions: list[Prediction]


class Norms(BaseModel):
    """Over all channel values, in [0, 1] units."""

    l0: int
    l1: float
    l2: float
    linf: float


class Unaware(BaseModel):
    """The same attack by someone who does not know of the defence, judged with the defence in place."""

    success: bool
    success_rate: float | None
    norms: Norms


class Transfer(BaseModel):
    model: str
    transferred: bool = Field(description="Whether the two PNGs get different top classes from this model.")
    before: Prediction
    after: Prediction


class Jpeg(BaseModel):
    """adversarial.jpg, decoded and put through the model."""

    quality: int
    fooled: bool
    margin: float
    after: list[Prediction]
    psnr: float | None = Field(description="Against the original saved at the same quality; null when they are equal.")


class AttackResult(BaseModel):
    success: bool = Field(
        description="Whether the returned PNG, and what `survive` asks for too, fools the model by a margin of 0.001."
    )
    success_rate: float | None = Field(default=None, description="Over 100 draws of a random defence.")
    survival: float | None = Field(
        default=None, description="With survive=web or `patch`: the share of fresh draws that fool it."
    )
    survival_interval: tuple[float, float] | None = Field(default=None, description="Wilson's, at 95%.")
    already_adversarial: bool
    margin: float = Field(description="How far past the decision boundary the PNG is, in logits; ±1 with only labels.")
    confidence_reached: bool | None = Field(
        default=None, description="With `confidence`: whether the margin is that large."
    )
    before: list[Prediction]
    after: list[Prediction]
    target: Prediction | None = Field(default=None, description="The class aimed at, with its probability afterwards.")
    norms: Norms
    psnr: float | None = Field(description="In decibels; null when the images are equal.")
    ssim: float
    gradients: int = Field(description="Backward passes spent on this image.")
    queries: int | None = Field(default=None, description="Images that the attacked model was shown for this one.")
    seconds: float = Field(description="This image's share of its batch's time in the attack and verification.")
    perturbation_scale: float = Field(description="perturbation.png is 128 + scale × (adversarial − original).")
    details: dict[str, float] = Field(default={}, description="What the attack settled on, such as C&W's c.")
    corruption: str | None = Field(default=None, description="The one in the returned image.")
    corruptions: dict[str, list[bool]] = Field(default={}, description="Whether each met the goal, by severity.")
    zero_gradient: bool = Field(default=False, description="The first gradient was zero, so a failure proves nothing.")
    unaware: Unaware | None = None
    transfers: list[Transfer] = []
    jpeg: Jpeg | None = None
    files: dict[str, str] = {}
    images: dict[str, str] | None = Field(default=None, exclude_if=lambda images: images is None)

    @property
    def file_names(self) -> tuple[str, ...]:
        return tuple(name for name in ATTACK_FILES if self.jpeg or name != ADVERSARIAL_JPEG)

    @property
    def outcome(self) -> str:
        return self._verdict()[0]

    @property
    def explanation(self) -> str:
        return self._verdict()[1]

    def _verdict(self) -> tuple[str, str]:
        was, now = self._name(self.before[0]), self._name(self.after[0])
        if self.already_adversarial:
            if self.target:
                return "already the target", f"The model sees {was} already, so nothing was changed."
            return "already adversarial", f"The model sees {was} already, not the true class. Nothing was changed."
        if self.success:
            outcome = "fooled, confidence missed" if self.confidence_reached is False else "fooled"
            if was == now:  # As a random defence's average can be.
                return outcome, f"The model is wrong in at least half of the draws, though {was} leads on average."
            return (
                outcome,
                f"The model saw {was}, and now sees {'the target, ' if self.target else ''}{now}{self._cause()}.",
            )
        if self.details.get("found_start") == 0:
            if self.target:
                return "no start", f"The model does not see {self._name(self.target)} in the image to start from."
            return "no start", f"The model saw {was} in every image that the attack tried to start from."
        if self.survival is not None and self.margin >= SUCCESS_MARGIN:
            draws = "placements" if "area" in self.details else "resharings"
            held = f"in only {self.survival:.0%} of {draws}, where {LEAST_SURVIVAL:.0%} are needed"
            return "only the PNG fools it", f"The model sees {now} in the PNG, but is fooled {held}."
        if self.jpeg and self.margin >= SUCCESS_MARGIN:
            seen = self._name(self.jpeg.after[0])
            return "only the PNG fools it", f"The model sees {now} in the PNG, but {seen} in the JPEG."
        if self.target and self.target.index != self.after[0].index:
            instead = f"the model still sees {was}" if was == now else f"reached {now}"
            return "missed the target", f"The attack missed {self._name(self.target)}, and {instead}."
        if was == now:
            return "not fooled", f"The model still sees {was}."
        return "not fooled", f"The top class went from {was} to {now}, but that falls short of the attack's goal."

    def _cause(self) -> str:
        if self.corruption:
            return f", under {self.corruption} of severity {self.details['severity']:g}"
        if "rotation" in self.details:
            right, down = (f"{self.details[name]:.0%}" for name in ("shift_right", "shift_down"))
            return f", after a turn of {self.details['rotation']:.1f}° and a shift of {right} right and {down} down"
        return ""

    def _name(self, named: Prediction) -> str:
        others = (*self.before, *self.after, self.target or named)
        shared = any(other.label == named.label and other.index != named.index for other in others)
        return f"{named.label} (class {named.index})" if shared else named.label


class Progress(BaseModel):
    done: int = 0
    total: int = 1


class Job(BaseModel):
    id: str
    status: Status
    outcome: str | None = Field(default=None, description="How an attack ended, in a few words for people.")
    explanation: str | None = Field(default=None, description="The result in a sentence or two, for people.")
    name: str | None = Field(default=None, description="The uploaded file's name.")
    progress: Progress
    created_at: datetime
    expires_at: datetime | None = Field(description="When the job and its files go; null until it has ended.")
    request: dict[str, Any]
    sent: dict[str, str] | None = Field(default=None, description="The fields as they were sent, without defaults.")
    attached: list[str] = Field(default=[], description="The further images that were sent, each at NAME.png.")
    notice: str | None = Field(default=None, description="Why no running worker can take the job, if none can.")
    result: AttackResult | EvaluationResult | UniversalResult | None = None
    error: ProblemDetails | None = None

    @model_validator(mode="after")
    def _explain(self) -> Self:
        if isinstance(self.result, AttackResult):
            self.outcome, self.explanation = self.result.outcome, self.result.explanation
        elif self.result:
            self.explanation = " ".join(self.result.sentences())
        return self


class JobPage(BaseModel):
    jobs: list[Job]
    next: str | None = Field(description="The address of the next, older page.")
