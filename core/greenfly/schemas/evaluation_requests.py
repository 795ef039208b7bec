"""Resolves an evaluation's fields, and the targets that they ask for."""

import json
import math
import random
import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, Field

from greenfly.descriptions import ModelDescription
from greenfly.errors import InvalidInput
from greenfly.schemas.parameters import ATTACKS, AnyCase, Auto, BlackBox, Budget, Iterated, Parameters
from greenfly.schemas.requests import (
    LEAST_LIKELY,
    AttackFields,
    AttackRequest,
    Describe,
    PredictFields,
    Region,
    Resolution,
    Survive,
    resolve_attack,
    tidy_fields,
    validate,
)
from greenfly.schemas.suitability import default_attack
from greenfly.schemas.threats import WEB, Threat

DEFAULT_ATTACKS = "fgsm,pgd,lattice"
_GATE_ATTACKS = "fgsm,pgd"
_WITHOUT_GRADIENTS, _GATE_WITHOUT_GRADIENTS = "black_box,decision", "black_box"
ALL = "all"
_MAX_ATTACKS = 100
_FOR_EACH_ATTACK = {"seed", "defence", "resolution", "survive", "region"}  # Unless it has its own.


class EvaluationFields(PredictFields):
    attacks: str = Field(
        default=DEFAULT_ATTACKS,
        description='A JSON list of objects with the fields of /attack, such as [{"attack": "pgd", "epsilon": '
        '"4/255"}], or names with commas. A target may also be `all` or `random:N`, and epsilon may list '
        "several budgets with commas. A model that gives no gradients gets black_box,decision by default.",
    )
    limit: int | None = Field(
        default=None, ge=1, description="Use only this many readable images, from each class in turn."
    )
    first_label: int | None = Field(default=None, ge=0, le=1, description="1 if the labels' indices start at 1.")
    unlabelled: Annotated[bool | None, AnyCase] = Field(
        default=None, description="Whether the model's own predictions stand in if no labels can be used."
    )
    gate: Annotated[bool | None, AnyCase] = Field(
        default=None,
        description="true adds the strongest attack at each threat, and stops on skipped or unlabelled images.",
    )
    max_skipped: int | None = Field(default=None, ge=0, description="Stop if more images are skipped; 0 for a gate.")
    resolution: Resolution = "model"
    survive: Survive = None
    region: Region = None


_OF_ATTACKS = {name for attack in ATTACKS.values() for name in attack.model_fields} | {*AttackFields.model_fields}
ATTACK_OPTIONS = _OF_ATTACKS - {*EvaluationFields.model_fields, "attack", "label"}


class ListedAttack(AttackRequest):
    """One of an evaluation's attacks. Its target may also be `all` or `random:N`."""

    target: int | str | None = None  # type: ignore[assignment]

    @property
    def has_several_targets(self) -> bool:
        return isinstance(self.target, str) and self.target != LEAST_LIKELY

    def extends(self, other: "ListedAttack") -> bool:
        """Whether this is the `other` attack with a larger budget, so that the other's examples are this one's too."""
        own, theirs = self.parameters, other.parameters
        if not (isinstance(own, Budget) and isinstance(theirs, Budget) and 0 < theirs.epsilon < own.epsilon):
            return False
        same = {"epsilon": theirs.epsilon}
        if isinstance(own, Iterated) and isinstance(theirs, Iterated):  # The default step grows with the budget.
            scaled = math.isclose((own.step_size or 0) / own.epsilon, (theirs.step_size or 0) / theirs.epsilon)
            same |= {"step_size": theirs.step_size or 0} if scaled else {}
        # A single step costs little, and can overshoot with a larger budget, which is worth seeing.
        return own.most_gradients > 1 and self.model_dump() | same == other.model_dump()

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
    gate: bool | None = None
    max_skipped: int | None = None
    attacks: list[ListedAttack]

    @property
    def other_models(self) -> list[str]:
        return [name for attack in self.attacks for name in attack.other_models]


def resolve_evaluation(fields: Mapping[str, Any], describe: Describe, max_gradients: int) -> EvaluationRequest:
    """Checks tidied `fields`. An attack's own, such as epsilon, goes to each listed attack that takes it."""
    options = {name: fields[name] for name in fields if name in ATTACK_OPTIONS}
    shared = validate(EvaluationFields, {name: fields[name] for name in fields.keys() - options}, "an evaluation")
    model, attacks, number = describe(shared.model), list[ListedAttack](), 0
    for_each = shared.model_dump(include=_FOR_EACH_ATTACK)
    if model.gives == "gradients":
        strongest, usual = Auto.name, _GATE_ATTACKS if shared.gate else DEFAULT_ATTACKS
    else:
        strongest, usual = BlackBox.name, _GATE_WITHOUT_GRADIENTS if shared.gate else _WITHOUT_GRADIENTS
    entries = parse_attacks(shared.attacks if "attacks" in fields else usual + ",transfer" * ("surrogates" in options))
    try:
        for place, entry in enumerate(entries):
            number, entries[place] = (
                place + 1,
                {"attack": default_attack(model.gives)} | for_each | tidy_fields(entry.items()),
            )
        if shared.gate and not any(_takes(entry, "epsilon") for entry in entries):
            entries.append(for_each | {"attack": strongest})
        for option, value in options.items():
            for entry in [entry for entry in entries if _takes(entry, option)] or entries:
                entry.setdefault(option, value)
        for place, entry in enumerate(entries):
            number = place + 1
            sweep = [_resolve_one(each, model, describe, max_gradients) for each in _for_each_budget(entry)]
            attacks += sorted(sweep, key=lambda attack: getattr(attack.parameters, "epsilon", 0))
    except InvalidInput as error:
        raise InvalidInput(
            f"Attack {number}: {error.detail}", error.field if error.field in options else "attacks"
        ) from None
    if len(attacks) > _MAX_ATTACKS:
        raise InvalidInput(
            f"With every budget these are {len(attacks)} attacks, over the limit of {_MAX_ATTACKS}.", "attacks"
        )
    request = EvaluationRequest(**shared.model_dump(exclude={"attacks"}), attacks=attacks)
    if request.gate:
        request.attacks += _missing_from_a_gate(attacks, ATTACKS[strongest])
        request.max_skipped = request.max_skipped or 0
    return request


def _takes(entry: dict[str, Any], option: str) -> bool:
    attack = ATTACKS.get(str(entry["attack"]).lower())
    if attack and attack.kind == "physical" and option == "norm":  # Its own is only the name of its unit.
        return False
    return attack is None or option in attack.model_fields or option in AttackFields.model_fields


def _for_each_budget(entry: dict[str, Any]) -> list[dict[str, Any]]:
    budgets = entry.get("epsilon")
    if isinstance(budgets, str) and not re.fullmatch("0,[0-9]+", budgets):  # That is a decimal comma.
        budgets = budgets.split(",")
    if not (isinstance(budgets, list) and 0 < len(budgets) <= _MAX_ATTACKS):
        return [entry]
    return [entry | {"epsilon": each} for each in budgets]


def _missing_from_a_gate(attacks: list[ListedAttack], strongest: type[Parameters]) -> list[ListedAttack]:
    """Returns the `strongest` attack, untargeted and aware of the defence, for each threat that lacks it."""
    wanted: dict[Threat, ListedAttack] = {}
    for attack in attacks:
        if threat := Threat.of(attack.model_dump()):
            budget = {"norm": threat.scale.norm, "epsilon": threat.epsilon}
            parameters = attack.parameters if attack.parameters.kind == "physical" else strongest.model_validate(budget)
            plain: dict[str, Any] = {"target": None, "survive": WEB if threat.scale.web else None}
            plain |= {"adaptive": True if attack.defence else None}
            wanted.setdefault(threat, attack.model_copy(update={"parameters": parameters} | plain))
    return [attack for attack in wanted.values() if attack not in attacks]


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
