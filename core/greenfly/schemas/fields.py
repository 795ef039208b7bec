"""The request's fields as forms and the command line show them, derived from the pydantic models."""

from collections import defaultdict
from dataclasses import dataclass
from inspect import getdoc
from typing import Any

from pydantic import BaseModel, Field

from greenfly.access import Access
from greenfly.schemas.evaluation_requests import ATTACK_OPTIONS, EvaluationFields
from greenfly.schemas.parameters import ATTACKS
from greenfly.schemas.requests import AttackFields
from greenfly.schemas.universal import ATTACK_FIELDS, IMAGES_PER_STEP, UniversalFields

TARGET_IMAGE, MASK = "target_image", "mask"
ATTACHMENTS = {
    TARGET_IMAGE: "An image of the target class, from which a targeted `decision` starts.",
    MASK: "An image of the photo's shape. Only what is white in it may change.",
}
"""The further images that an attack may be given, with their help."""


@dataclass(frozen=True)
class FormField:
    name: str
    help: str


class AttackDescription(BaseModel):
    name: str
    kind: str = Field(
        description="`budget` stays within epsilon, `minimal` seeks the least change, `physical` has its own unit."
    )
    needs: Access = Field(description="What it needs of the model.")
    starts_from_target: bool = Field(description="Whether a target needs a `target_image` too.")
    summary: str
    parameters: dict[str, dict[str, Any]] = Field(description="A JSON Schema for each, with its default and range.")
    targeted_defaults: dict[str, Any]
    norm_defaults: dict[str, dict[str, Any]] = Field(description="By norm; they override `targeted_defaults`.")
    web_defaults: dict[str, Any] = Field(description="In L2 with survive=web; they override all others.")


def fields_of(schema: type[BaseModel]) -> list[FormField]:
    return [
        FormField(name, f"{field.description}{'' if field.default is None else f' Default: {field.default}.'}")
        for name, field in schema.model_fields.items()
    ]


def attack_form_fields() -> list[FormField]:
    takers, descriptions = defaultdict(list), {}
    for attack in ATTACKS.values():
        for name, field in attack.model_fields.items():
            takers[name].append(attack.name)
            descriptions[name] = field.description
    own = [FormField(name, f"{descriptions[name]} For {', '.join(attacks)}.") for name, attacks in takers.items()]
    return fields_of(AttackFields) + own


def evaluation_form_fields() -> list[FormField]:
    return fields_of(EvaluationFields) + [each for each in attack_form_fields() if each.name in ATTACK_OPTIONS]


def universal_form_fields() -> list[FormField]:
    own = {
        "attack": "patch for a sticker, or pgd for a perturbation. Default: patch.",
        "steps": f"Each takes the gradients of {IMAGES_PER_STEP} images. Default: 500.",
        "target": "A class by name or index; untargeted if absent.",
    }
    shared = (each for each in attack_form_fields() if each.name in ATTACK_FIELDS)
    return [FormField(each.name, own.get(each.name, each.help)) for each in shared] + fields_of(UniversalFields)


def describe_attacks() -> list[AttackDescription]:
    return [
        AttackDescription(
            name=attack.name,
            kind=attack.kind,
            needs=attack.needs,
            starts_from_target=attack.starts_from_target,
            summary=getdoc(attack) or "",
            parameters=schemas_of(attack),
            targeted_defaults=attack.targeted_defaults,
            norm_defaults=attack.norm_defaults,
            web_defaults=attack.web_defaults,
        )
        for attack in ATTACKS.values()
    ]


def schemas_of(fields: type[BaseModel]) -> dict[str, dict[str, Any]]:
    return {name: _flat(schema) for name, schema in fields.model_json_schema()["properties"].items()}


def _flat(schema: dict[str, Any]) -> dict[str, Any]:
    schema = schema.pop("anyOf", [{}])[0] | schema
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    return {key: value for key, value in schema.items() if key != "title"}
