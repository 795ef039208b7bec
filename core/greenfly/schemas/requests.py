"""Resolves what a user typed into a request with every parameter settled."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Annotated, Any, Literal, TypeVar, cast

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_serializer, model_validator

from greenfly.access import IN_WORDS
from greenfly.descriptions import ModelDescription, matching_classes
from greenfly.errors import GreenflyError, InvalidInput
from greenfly.schemas.builtin import DEFAULT_MODEL
from greenfly.schemas.defences import DefenceName, parse_defence, passes_per_gradient
from greenfly.schemas.parameters import (
    ATTACKS,
    DEFAULT_ATTACK,
    LEVELS,
    AnyCase,
    Parameters,
    Transfer,
    parse_fraction,
    whole_levels,
)
from greenfly.schemas.suitability import check_access, default_attack
from greenfly.schemas.threats import WEB

Describe = Callable[[str], ModelDescription]
Fields = TypeVar("Fields", bound=BaseModel)
LEAST_LIKELY: Literal["least_likely"] = "least_likely"
WEB_DRAWS = 4  # Resharings that an attack tries beside the PNG, in each step.


def _survival_in_full(value: object) -> str | None:
    if value is None or (text := str(value).strip().lower()) == "none":
        return None
    if text == WEB:
        return text
    kind, _, quality = text.partition(":")
    if kind.strip() not in ("jpeg", "jpg"):
        raise ValueError("should be web, or jpeg and a quality, as in jpeg:75")
    return f"jpeg:{parse_defence(f'jpeg:{quality}')[1]:g}"


def _region_in_full(value: object) -> str | None:
    if value is None:
        return None
    parts = re.split(r"\s*[,;\s]\s*", str(value).strip("()[] "))
    if len(parts) != 4 or not all(re.fullmatch("[0-9]{1,9}", part) for part in parts) or 0 in map(int, parts[2:]):
        raise ValueError("should be x,y,width,height in whole pixels, as in 40,30,200,100")
    return ",".join(str(int(part)) for part in parts)


Resolution = Annotated[
    Literal["model", "original"],
    Field(description="The size of the returned images: the model's input, or the photo's own."),
    AnyCase,
]
Survive = Annotated[
    str | None,
    Field(
        description="web: the example must hold through an unknown resize and save. jpeg:75 also returns "
        "adversarial.jpg, saved at that quality, which must fool the model too."
    ),
    BeforeValidator(_survival_in_full),
]
Region = Annotated[
    str | None,
    Field(description="x,y,width,height in the upright photo's pixels. Nothing outside this rectangle changes."),
    BeforeValidator(_region_in_full),
]


class PredictFields(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    model: Annotated[str, AnyCase] = Field(default=DEFAULT_MODEL, description="A name from GET /models.")
    seed: int = Field(default=0, ge=0, lt=2**32, description="Seeds whatever is random.")
    defence: DefenceName = Field(
        default=None, description="An input defence in front of the model: noise:0.05, blur:1, jpeg:75 or bits:4."
    )
    bit_depth: int | None = Field(
        default=None, ge=8, le=16, description="How many bits a 16-bit image really uses, such as 12."
    )


class AttackFields(PredictFields):
    """The fields that every attack takes."""

    attack: Annotated[str, AnyCase] = Field(default=DEFAULT_ATTACK, description=f"One of {', '.join(ATTACKS)}.")
    label: str | None = Field(
        default=None, description="The true class, by name or index; the model's own prediction if absent."
    )
    target: str | None = Field(
        default=None, description="A class by name or index, or least_likely; untargeted if absent."
    )
    adaptive: Annotated[bool, AnyCase] = Field(default=True, description="Whether the attacker knows of the defence.")
    transfer_to: str | None = Field(
        default=None, description="Other served models, comma-separated, to try the result on."
    )
    resolution: Resolution = "model"
    survive: Survive = None
    region: Region = None


class AttackRequest(BaseModel):
    """One attack with every parameter settled. It is dumped and read as form fields, which repeat the run."""

    model: str
    parameters: Parameters
    seed: int = 0
    label: int | None = None
    target: int | Literal["least_likely"] | None = None
    defence: str | None = None
    adaptive: bool | None = None  # True adds an unaware attacker beside the aware one, and False has that one alone.
    transfer_to: str | None = None
    resolution: Resolution = "model"
    survive: str | None = None
    region: str | None = None
    bit_depth: int | None = None
    perturb_misclassified: bool = Field(default=False, exclude=True)
    spell_out_indices: bool = Field(default=False, exclude=True)  # As `index:N`, where N is another class's name.

    def check_delivery(self) -> None:
        if self.parameters.kind == "physical" and (self.full_size or self.survive == WEB):
            field, value = ("resolution", "original") if self.full_size else ("survive", WEB)
            raise InvalidInput(f"{self.parameters.name} does not take {field}={value}. Leave that out.", field)

    @property
    def full_size(self) -> bool:
        return self.resolution == "original"

    @property
    def jpeg_quality(self) -> int | None:
        return int(parse_defence(str(self.survive))[1]) if self.survive not in (None, WEB) else None

    @property
    def passes_per_step(self) -> int:
        return passes_per_gradient(self.defence) * (1 + WEB_DRAWS if self.survive == WEB else 2 if self.survive else 1)

    def batch_size(self, of_the_model: int) -> int:
        """Returns how many such requests fill a batch `of_the_model`. Photos at their own sizes cannot share one."""
        return 1 if self.full_size else max(of_the_model // self.passes_per_step, 1)

    @property
    def transfer_names(self) -> list[str]:
        return self.transfer_to.split(",") if self.transfer_to else []

    @property
    def other_models(self) -> list[str]:
        return [*self.parameters.surrogate_names, *self.transfer_names]

    @model_serializer(mode="wrap")
    def _as_fields(self, dump: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
        shared = {name: value for name, value in dump(self).items() if value is not None and name != "parameters"}
        for name in ("label", "target") if self.spell_out_indices else ():
            if isinstance(shared.get(name), int):
                shared[name] = f"index:{shared[name]}"
        return {"model": self.model, "attack": self.parameters.name} | self.parameters.model_dump() | shared

    @model_validator(mode="before")
    @classmethod
    def _from_fields(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if "attack" not in fields:
            return fields
        attack = ATTACKS[fields["attack"]]
        parameters = attack(**{name: fields[name] for name in fields.keys() & attack.model_fields})
        texts = {name: str(fields.get(name)) for name in ("label", "target")}
        indices = {name: int(text.partition(":")[2]) for name, text in texts.items() if text.startswith("index:")}
        return fields | indices | {"parameters": parameters, "spell_out_indices": bool(indices)}


def tidy_fields(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Drops empty fields, and the case and spaces of names."""
    fields = {}
    for typed_name, typed_value in pairs:
        name = typed_name.strip().lower().replace("-", "_").replace("defense", "defence")
        value = typed_value.strip() if isinstance(typed_value, str) else typed_value
        if value is None or value == "":
            continue
        if name in fields:
            raise InvalidInput(f"{name[:80]} was given twice. Send it once.", name)
        fields[name] = value
    return fields


def resolve_attack(fields: Mapping[str, Any], describe: Describe, max_gradients: int) -> AttackRequest:
    """Checks tidied `fields` against the model that `describe` gives, and fills in the defaults."""
    shared = validate(AttackFields, {name: fields[name] for name in fields if name in AttackFields.model_fields})
    own = {name: fields[name] for name in fields if name not in AttackFields.model_fields}
    model = describe(shared.model)
    label = None if shared.label is None else model.class_index(shared.label, "label")
    target: int | Literal["least_likely"] | None = None
    if shared.target is not None:
        least_likely = shared.target.lower().replace(" ", "_").replace("-", "_") == LEAST_LIKELY
        target = LEAST_LIKELY if least_likely else model.class_index(shared.target, "target")
    if target == LEAST_LIKELY and model.gives == "labels":
        raise InvalidInput(f"{model.name} gives only labels, so no class is the least likely. Name one.", "target")
    if label is not None and label == target:
        raise InvalidInput(f"label and target are both {model.classes[label]}. Choose another target.", "target")
    attack = shared.attack if "attack" in fields else default_attack(model.gives)
    if attack in ATTACKS:
        check_access(model.name, model.gives, ATTACKS[attack])
    parameters = resolve_parameters(attack, own, target is not None, model.defaults, shared.survive)
    if isinstance(parameters, Transfer):
        parameters.surrogates = _checked_surrogates(parameters.surrogates, model, target, describe)
    request = AttackRequest(
        model=model.name,
        parameters=parameters,
        seed=shared.seed,
        label=label,
        target=target,
        defence=shared.defence,
        adaptive=shared.adaptive if shared.defence else None,
        transfer_to=_served_names(shared.transfer_to or "", describe, "transfer_to"),
        resolution=shared.resolution,
        survive=shared.survive,
        region=shared.region,
        bit_depth=shared.bit_depth,
        spell_out_indices=model.numbers_mislead,
    )
    request.check_delivery()
    if (gradients := parameters.most_gradients * request.passes_per_step) > max_gradients:
        raise InvalidInput(
            f"This attack may take {gradients:,} gradients, over the limit of {max_gradients:,}. Ask for fewer steps.",
            "steps",
        )
    return request


def _checked_surrogates(typed: str, model: ModelDescription, target: int | str | None, describe: Describe) -> str:
    if not (names := _served_names(typed, describe, "surrogates")):
        raise InvalidInput("transfer needs surrogates: other served models, with commas between.", "surrogates")
    for surrogate in map(describe, names.split(",")):
        shared, fault = matching_classes(model, surrogate), None
        if surrogate.name == model.name:
            fault = "is the model under attack"
        elif surrogate.gives != "gradients":
            fault = f"gives {IN_WORDS[surrogate.gives]}"
        elif not shared:
            fault = f"has no class of the same name as one of {model.name}'s"
        elif isinstance(target, int) and target not in shared:
            fault = f"has no class {model.classes[target]!r}"
        if fault:
            raise InvalidInput(f"{surrogate.name} {fault}, so it cannot be a surrogate here.", "surrogates")
    return names


def _served_names(typed: str, describe: Describe, field: str) -> str | None:
    names = dict.fromkeys(name.strip().lower() for name in typed.split(",") if name.strip())
    try:
        return ",".join(describe(name).name for name in names) or None
    except GreenflyError as error:
        error.field = field
        raise


def resolve_parameters(
    name: str,
    given: Mapping[str, Any],
    targeted: bool,
    model_defaults: Mapping[str, dict[str, Any]],
    survive: str | None = None,
) -> Parameters:
    if name not in ATTACKS:
        raise InvalidInput(f"There is no attack {name[:80]!r}. Choose from {', '.join(ATTACKS)}.", "attack")
    attack = ATTACKS[name]
    own = model_defaults.get(name, {})
    norm = str(given.get("norm", own.get("norm", attack.model_fields["norm"].default))).lower()
    defaults = attack.targeted_defaults.copy() if targeted else {}
    defaults |= attack.norm_defaults.get(norm, {}) | own | model_defaults.get(f"{name}:{norm}", {})
    defaults |= attack.web_defaults if survive == WEB and norm == "l2" else {}
    with suppress(KeyError, TypeError, ValueError, OverflowError):  # A stored default is rounded down, not refused.
        if norm == "linf" and 0 < (levels := whole_levels(cast(float, parse_fraction(defaults["epsilon"])))) < LEVELS:
            defaults["epsilon"] = levels / LEVELS
    if "max_steps" in given and "steps" in defaults:  # A default must not conflict with what was asked for.
        defaults["steps"] = min(defaults["steps"], validate(attack, given, name).max_steps)  # type: ignore[attr-defined]
    return validate(attack, defaults | dict(given), name)


def validate(schema: type[Fields], fields: Mapping[str, Any], subject: str = "this request") -> Fields:
    try:
        return schema.model_validate(fields)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        name = str(error["loc"][0])[:80] if error["loc"] else subject
        if error["type"] == "extra_forbidden":
            raise InvalidInput(_explain_unknown(name, subject, list(schema.model_fields)), name) from None
        problem = error["msg"].removeprefix("Value error, ").removeprefix("Input ").removeprefix("Field ")
        raise InvalidInput(f"{name} {problem}; got {str(error['input'])[:80]!r}.", name) from None


def _explain_unknown(name: str, subject: str, accepted: list[str]) -> str:
    detail = f"{subject} does not take {name!r}; it takes {', '.join(accepted)}."
    if subject not in ATTACKS:
        return detail
    if takers := [other for other, attack in ATTACKS.items() if name in attack.model_fields]:
        return f"{detail} Attacks that take it: {', '.join(takers)}."
    near = get_close_matches(name, [*accepted, *AttackFields.model_fields, "image"], n=1)
    return f"{detail} Did you mean {near[0]}?" if near else detail
