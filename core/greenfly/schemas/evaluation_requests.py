"""Resolves an evaluation's fields, and the targets that they ask for."""

import json
import random
import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, Field

from greenfly.descriptions import ModelDescription
from greenfly.errors import InvalidInput
from greenfly.schemas.parameters import AnyCase
from greenfly.schemas.requests import (
    LEAST_LIKELY,
    AttackRequest,
    Describe,
    PredictFields,
    Resolution,
    Survive,
    resolve_attack,
    tidy_fields,
    validate,
)

DEFAULT_ATTACKS = "fgsm,pgd,lattice"
ALL = "all"
_MAX_ATTACKS = 100
_FOR_EACH_ATTACK = {"seed", "defence", "resolution", "survive"}  # Unless it has its own.


class EvaluationFields(PredictFields):
    attacks: str = Field(
        default=DEFAULT_ATTACKS,
        description='A JSON list of objects with the fields of /attack, such as [{"attack": "pgd", "epsilon": '
        '"4/255"}], or names with commas. A target may also be `all` or `random:N`.',
    )
    limit: int | None = Field(default=None, ge=1, description="Use only this many images, from each class in turn.")
    first_label: int | None = Field(default=None, ge=0, le=1, description="1 if the labels' indices start at 1.")
    unlabelled: Annotated[bool | None, AnyCase] = Field(
        default=None, description="true lets the model's own predictions stand in if no labels can be used."
    )
    resolution: Resolution = "model"
    survive: Survive = None


class ListedAttack(AttackRequest):
    """One of an evaluation's attacks. Its target may also be `all` or `random:N`."""

    target: int | str | None = None  # type: ignore[assignment]

    @property
    def has_several_targets(self) -> bool:
        return isinstance(self.target, str) and self.target != LEAST_LIKELY

    def for_image(self, file: str, label: int | None, class_count: int) -> list[AttackRequest]:
        """Returns a request for each target. Random ones depend on the name of the `file`, and not on its shard."""
        targets = [self.target] if self.target is None or self.target != label else []
        if self.has_several_targets:
            others = [other for other in range(class_count) if other != label]
            count = len(others) if self.target == ALL else int(str(self.target).partition(":")[2])
            targets = [*sorted(random.Random(f"{self.seed}:{file}").sample(others, count))]
        return [self.model_copy(update={"label": label, "target": each}) for each in targets]


class ShardRequest(BaseModel):
    model: str
    index: int


class EvaluationRequest(BaseModel):
    model: str
    seed: int
    defence: str | None = None
    limit: int | None = None
    first_label: int | None = None
    unlabelled: bool | None = None
    bit_depth: int | None = None
    attacks: list[ListedAttack]


def resolve_evaluation(fields: Mapping[str, Any], describe: Describe, max_gradients: int) -> EvaluationRequest:
    shared = validate(EvaluationFields, fields, "an evaluation")
    model, attacks = describe(shared.model), []
    for number, entry in enumerate(parse_attacks(shared.attacks), 1):
        try:
            own = shared.model_dump(include=_FOR_EACH_ATTACK) | tidy_fields(entry.items())
            attacks.append(_resolve_one(own, model, describe, max_gradients))
        except InvalidInput as error:
            raise InvalidInput(f"Attack {number}: {error.detail}", "attacks") from None
    return EvaluationRequest(**shared.model_dump(exclude={"attacks"}), attacks=attacks)


def parse_attacks(text: str) -> list[dict[str, Any]]:
    try:
        entries = json.loads(text) if text.lstrip()[:1] in ("[", "{") else text.split(",")
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"attacks is not valid JSON: {error}.", "attacks") from None
    entries = [entries] if isinstance(entries, dict) else entries
    if not (1 <= len(entries) <= _MAX_ATTACKS and all(isinstance(entry, str | dict) for entry in entries)):
        raise InvalidInput(f'attacks should list 1 to {_MAX_ATTACKS} objects, such as {{"attack": "pgd"}}.', "attacks")
    return [{"attack": entry} if isinstance(entry, str) else entry for entry in entries]


def _resolve_one(
    fields: dict[str, Any], model: ModelDescription, describe: Describe, max_gradients: int
) -> ListedAttack:
    if fields.keys() & {"label", "bit_depth"} or str(fields.setdefault("model", model.name)).lower() != model.name:
        raise InvalidInput(
            "model and bit_depth are the evaluation's, and labels come from the dataset. Leave them out."
        )
    several = re.fullmatch(r"all|random(?:\s*:\s*([0-9]{1,9}))?", str(fields.get("target")).lower())
    if not several:
        return ListedAttack(**dict(resolve_attack(fields, describe, max_gradients)))
    others = len(model.classes) - 1
    count = others if several[0] == ALL else int(several[1] or 1)
    if not 1 <= count <= others:
        raise InvalidInput(f"{model.name} has 1 to {others} other classes to choose at random, not {count}.")
    request = resolve_attack(fields | {"target": LEAST_LIKELY}, describe, max_gradients // count)
    return ListedAttack(**dict(request) | {"target": ALL if several[0] == ALL else f"random:{count}"})
