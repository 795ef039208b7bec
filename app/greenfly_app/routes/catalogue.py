"""What is served."""

from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, Field

from greenfly.descriptions import ModelDescription
from greenfly.errors import NotFound
from greenfly.jobs.registry import LOADING, READY
from greenfly.schemas.evaluation_requests import EvaluationFields
from greenfly.schemas.fields import AttackDescription, describe_attacks, schemas_of
from greenfly.schemas.requests import AttackFields
from greenfly.schemas.suitability import attacks_for
from greenfly.schemas.universal import UniversalFields
from greenfly_app.context import Service, TheService

router = APIRouter(tags=["catalogue"])


class ServedModel(ModelDescription):
    status: str = Field(description="`ready`, `loading` or `failed`.")
    speed_ups: list[str] | None = Field(description="Empty if the stock model runs; null until a worker has loaded it.")
    error: str | None = None
    attacks: list[str] = Field(description="Those that it takes, going by what it gives.")
    synonyms: dict[int, str] = Field(description="By index, a name of its own for each class that shares its name.")


class UndescribedModel(BaseModel):
    """One of the operator's own that no worker has loaded."""

    name: str
    status: str
    error: str | None = None


class Models(BaseModel):
    models: list[ServedModel | UndescribedModel]


class Attacks(BaseModel):
    attacks: list[AttackDescription]
    fields: dict[str, dict[str, Any]] = Field(description="Those that every attack takes.")
    evaluation_fields: dict[str, dict[str, Any]] = Field(description="Those that an evaluation adds.")
    universal_fields: dict[str, dict[str, Any]] = Field(description="Those that a universal attack adds.")


@router.get("/models", response_model_exclude={"models": {"__all__": {"aliases"}}})
def list_models(service: TheService) -> Models:
    return Models(models=[_served(service, name, state) for name, state in service.registry.model_states().items()])


@router.get("/models/{name}")
def get_model(name: str, service: TheService) -> ServedModel | UndescribedModel:
    name, states = name.strip().lower(), service.registry.model_states()
    if name not in states:
        raise NotFound(f"There is no model {name[:80]!r}. Choose from {', '.join(states)}.")
    return _served(service, name, states[name])


@router.get("/attacks")
def list_attacks() -> Attacks:
    """A model's own `defaults` replace these."""
    return Attacks(
        attacks=describe_attacks(),
        fields=schemas_of(AttackFields),
        evaluation_fields=schemas_of(EvaluationFields),
        universal_fields=schemas_of(UniversalFields),
    )


def _served(service: Service, name: str, state: str) -> ServedModel | UndescribedModel:
    status, error = (state, None) if state in (READY, LOADING) else ("failed", state)
    if description := service.registry.last_description(name):
        speed_ups = service.registry.speed_ups().get(name)
        about = {"status": status, "error": error, "speed_ups": speed_ups, "synonyms": description.unique_names}
        return ServedModel(**description.model_dump() | about, attacks=attacks_for(description.gives))
    return UndescribedModel(name=name, status=status, error=error)
