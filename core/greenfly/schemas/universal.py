"""The request and the result for one sticker, or one perturbation, that is fitted to many images."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from greenfly.errors import InvalidInput
from greenfly.schemas.evaluation_requests import EvaluationFields, EvaluationRequest
from greenfly.schemas.formatting import counted
from greenfly.schemas.parameters import AnyCase, Number, Patch, Pgd
from greenfly.schemas.requests import AttackRequest, Describe, resolve_attack, validate

PATCH_PNG, PATCH_PDF, CONTROL_PNG, PERTURBATION = "patch.png", "patch.pdf", "control.png", "perturbation.npy"
EXAMPLES = "examples.png"
UNIVERSAL_FILES = (PATCH_PNG, PATCH_PDF, CONTROL_PNG, PERTURBATION, EXAMPLES)
IMAGES_PER_STEP = 4
ATTACK_FIELDS = ("model", "attack", "target", "seed", "defence", "bit_depth", "area", "epsilon", "norm", "steps")
_STEPS = 500


class UniversalFields(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    held_out: Number = Field(default=0.3, ge=0.05, le=0.95, description="The share of the images that it is scored on.")
    print_size: Number = Field(default=10.0, ge=1, le=18, description="The printed sticker's width, in centimetres.")
    limit: int | None = EvaluationFields.model_fields["limit"]  # type: ignore[assignment]
    first_label: int | None = EvaluationFields.model_fields["first_label"]  # type: ignore[assignment]
    unlabelled: Annotated[bool | None, AnyCase] = EvaluationFields.model_fields["unlabelled"]  # type: ignore[assignment]


class UniversalRequest(AttackRequest):
    held_out: float
    print_size: float
    limit: int | None = None
    first_label: int | None = None
    unlabelled: bool | None = None

    def as_evaluation(self) -> EvaluationRequest:
        """For reading and checking the dataset, which is done as an evaluation does it."""
        return EvaluationRequest.model_validate(vars(self) | {"attacks": []})


class UniversalResult(BaseModel):
    """Rates are over the held-out images that the model classifies rightly, less any of the target's own class."""

    success_rate: float
    success_interval: tuple[float, float] = Field(description="Wilson's, at 95%, for that many images.")
    control_rate: float = Field(description="With control.png as the sticker, or with noise as the perturbation.")
    target: str | None
    fitted: int = Field(description="Images that it was fitted on.")
    scored: int
    draws: int = Field(description="For each scored image: a sticker's random places, turns, sizes and lights.")
    skipped: int
    gradients: int
    print_size: float | None = Field(description="A sticker's width in patch.pdf, in centimetres.")
    files: dict[str, str] = {}

    @property
    def file_names(self) -> tuple[str, ...]:
        return (PATCH_PNG, PATCH_PDF, CONTROL_PNG, EXAMPLES) if self.print_size else (PERTURBATION, EXAMPLES)

    def sentences(self) -> list[str]:
        low, high = self.success_interval
        effect = f"makes the model see {self.target}" if self.target else "fools the model"
        rate = f"{self.success_rate:.0%} ({100 * low:.0f}–{high:.0%})"
        opening = f"On {counted(self.scored, 'image')} that it was not fitted to, the"
        if not self.print_size:
            return [f"{opening} perturbation {effect} in {rate}.", f"Noise does so in {self.control_rate:.0%}."]
        return [
            f"{opening} sticker {effect} in {rate} of random placements.",
            f"A plain picture in its place does so in {self.control_rate:.0%}.",
            "The sticker was pasted on digitally: no print was photographed.",
        ]


def resolve_universal(fields: Mapping[str, Any], describe: Describe, max_gradients: int) -> UniversalRequest:
    """Checks tidied `fields`."""
    of_the_attack = {"attack": Patch.name, "steps": _STEPS} | {
        name: fields[name] for name in fields if name in ATTACK_FIELDS
    }
    if stray := next((name for name in fields if name not in (*ATTACK_FIELDS, *UniversalFields.model_fields)), None):
        taken = ", ".join([*ATTACK_FIELDS, *UniversalFields.model_fields])
        raise InvalidInput(f"A universal attack does not take {stray[:80]!r}; it takes {taken}.", stray[:80])
    own = validate(UniversalFields, {name: fields[name] for name in fields if name not in ATTACK_FIELDS})
    if str(of_the_attack["attack"]).lower() not in (Patch.name, Pgd.name):
        raise InvalidInput("A universal attack is patch, for a sticker, or pgd, for a perturbation.", "attack")
    request = resolve_attack(of_the_attack, describe, max_gradients // IMAGES_PER_STEP)
    if isinstance(request.target, str):
        raise InvalidInput("A universal attack has one target for all images, so name the class.", "target")
    return UniversalRequest(**dict(request) | {"adaptive": None}, **dict(own))
