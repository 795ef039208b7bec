"""The forms as OpenAPI shows them, and the key that every guarded route may need."""

from typing import Any

from fastapi import FastAPI

from greenfly.schemas.fields import FormField

_LEADING = ["model", "attack", "attacks", "target", "epsilon"]  # The page folds the other fields away.


def form_body(files: dict[str, str], fields: list[FormField]) -> dict[str, Any]:
    """Only the first file is required. Fields start empty, or Swagger UI would send placeholders."""
    fields = sorted(fields, key=lambda each: _LEADING.index(each.name) if each.name in _LEADING else len(_LEADING))
    properties = {name: {"type": "string", "format": "binary", "description": words} for name, words in files.items()}
    properties |= {each.name: {"type": "string", "default": "", "description": each.help} for each in fields}
    schema = {"type": "object", "required": list(files)[:1], "properties": properties, "additionalProperties": False}
    return {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}}


def document_keys(app: FastAPI) -> None:
    document = app.openapi()
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{}, {"key": []}]
