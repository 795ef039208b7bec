"""What the service answers."""

from datetime import datetime
from http import HTTPStatus
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from greenfly.errors import GreenflyError
from greenfly.schemas.evaluation_results import EvaluationResult

Status = Literal["queued", "running", "done", "failed", "cancelled"]
ENDED = ("done", "failed", "cancelled")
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
        description="Whether the returned PNG, and with `survive` the JPEG too, fools the model by a margin of 0.001."
    )
    success_rate: float | None = Field(default=None, description="Over 100 draws of a random defence.")
    already_adversarial: bool
    margin: float = Field(description="How far past the decision boundary the PNG is, in logits.")
    confidence_reached: bool | None = Field(
        default=None, description="With `confidence`: whether the margin is that large."
    )
    before: list[Prediction]
    after: list[Prediction]
    norms: Norms
    psnr: float | None = Field(description="In decibels; null when the images are equal.")
    ssim: float
    gradients: int = Field(description="Backward passes spent on this image.")
    seconds: float = Field(description="This image's share of its batch's time in the attack and verification.")
    perturbation_scale: float = Field(description="perturbation.png is 128 + scale × (adversarial − original).")
    details: dict[str, float] = Field(default={}, description="What the attack settled on, such as C&W's c.")
    zero_gradient: bool = Field(default=False, description="The first gradient was zero, so a failure proves nothing.")
    unaware: Unaware | None = None
    transfers: list[Transfer] = []
    jpeg: Jpeg | None = None
    images: dict[str, str] | None = Field(default=None, exclude_if=lambda images: images is None)
    files: dict[str, str] = {}

    @property
    def file_names(self) -> tuple[str, ...]:
        return tuple(name for name in ATTACK_FILES if self.jpeg or name != ADVERSARIAL_JPEG)

    @property
    def outcome(self) -> str:
        outcome = "already adversarial" if self.already_adversarial else "fooled" if self.success else "not fooled"
        return f"{outcome}, confidence missed" if self.success and self.confidence_reached is False else outcome


class Progress(BaseModel):
    done: int = 0
    total: int = 1


class Job(BaseModel):
    id: str
    status: Status
    progress: Progress
    created_at: datetime
    expires_at: datetime | None = Field(description="When the job and its files go; null until it has ended.")
    request: dict[str, Any]
    notice: str | None = Field(default=None, description="Why no running worker can take the job, if none can.")
    result: AttackResult | EvaluationResult | None = None
    error: ProblemDetails | None = None


class JobPage(BaseModel):
    jobs: list[Job]
    next: str | None = Field(description="The address of the next, older page.")
