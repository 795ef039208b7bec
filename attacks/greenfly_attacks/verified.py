"""The result of an attack on one image, and the reply that is made from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import Tensor

from greenfly.imaging.artifacts import amplification
from greenfly.imaging.pixels import Pixels, decode_jpeg, encode_jpeg
from greenfly.reports.curves import wilson_interval
from greenfly.schemas.formatting import OWN_UNITS
from greenfly.schemas.replies import (
    ADVERSARIAL_JPEG,
    LEAST_SURVIVAL,
    SUCCESS_MARGIN,
    AttackResult,
    Jpeg,
    Norms,
    Prediction,
    Transfer,
    Unaware,
)
from greenfly.schemas.requests import AttackRequest
from greenfly.schemas.threats import LEAST_SIZE
from greenfly_attacks.metrics import norms_between, psnr, ssim
from greenfly_attacks.predict import top_predictions
from greenfly_models.classifier import Classifier


@dataclass
class Verified:
    """`margins` and `after` have an entry for the PNG and, if there is one, another for the JPEG."""

    request: AttackRequest  # With the label and the target settled.
    original: Pixels
    pixels: Pixels  # Decoded from the PNG.
    files: dict[str, bytes]
    margins: list[float]
    success_rate: float | None  # Against a random defence.
    already_adversarial: bool
    before: Tensor  # Probabilities.
    after: Tensor
    norms: Norms
    queries: int
    survived: tuple[int, int] | None = None  # Of so many fresh draws.
    corruptions: dict[str, list[bool]] = field(default_factory=dict)
    gradients: int = 0
    zero_gradient: bool = False
    seconds: float = 0
    details: dict[str, float] = field(default_factory=dict)
    unaware: "Verified | None" = None
    transfers: list[Transfer] = field(default_factory=list)

    @property
    def success(self) -> bool:
        return min(self.margins) >= SUCCESS_MARGIN and (self.survival is None or self.survival >= LEAST_SURVIVAL)

    @property
    def survival(self) -> float | None:
        return self.survived and self.survived[0] / self.survived[1]

    @property
    def size(self) -> float | None:
        """In a physical attack's own unit."""
        parameters = self.request.parameters
        if parameters.kind != "physical":
            return None
        budget = getattr(parameters, OWN_UNITS[parameters.norm])  # A float32 may lie a hair above it.
        return float(max(min(abs(self.details.get(parameters.norm, 0)), budget), LEAST_SIZE))

    @property
    def confidence_reached(self) -> bool | None:
        """Whether the margin is the `confidence` that was asked for, or None if none was."""
        wanted = getattr(self.request.parameters, "confidence", 0)
        return min(self.margins) >= wanted if wanted else None

    def reply(self, classifier: Classifier) -> AttackResult:
        """Adds the names of the classes and the measures of likeness, which evaluations and the library skip."""
        derived: dict[str, object] = {
            "success": self.success,
            "survival": self.survival,
            "survival_interval": self.survived and wilson_interval(self.survival or 0, self.survived[1]),
            "corruption": [*self.corruptions][int(self.details["corruption"])]
            if self.norms.l0 and self.corruptions
            else None,
            "details": {name: value for name, value in self.details.items() if name != "corruption"},
            "margin": self.margins[0],
            "confidence_reached": self.confidence_reached,
            "before": top_predictions(self.before, classifier),
            "after": top_predictions(self.after[0], classifier),
            "target": self._target_reply(classifier.classes),
            "psnr": psnr(self.norms, self.original.size),
            "ssim": ssim(self.original, self.pixels),
            "perturbation_scale": amplification(self.norms.linf),
            "unaware": self.unaware and Unaware.model_validate(self.unaware, from_attributes=True),
            "jpeg": self._jpeg_reply(classifier),
            "files": {},
        }
        return AttackResult.model_validate(vars(self) | derived)

    def _target_reply(self, classes: Sequence[str]) -> Prediction | None:
        if not isinstance(target := self.request.target, int):
            return None
        return Prediction(index=target, label=classes[target], probability=float(self.after[0, target]))

    def _jpeg_reply(self, classifier: Classifier) -> Jpeg | None:
        if not (quality := self.request.jpeg_quality):
            return None
        pair = map(decode_jpeg, (encode_jpeg(self.original, quality), self.files[ADVERSARIAL_JPEG]))
        return Jpeg(
            quality=quality,
            fooled=self.margins[1] >= SUCCESS_MARGIN,
            margin=self.margins[1],
            after=top_predictions(self.after[1], classifier),
            psnr=psnr(norms_between(*pair), self.original.size),
        )
