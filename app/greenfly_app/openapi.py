"""The forms as OpenAPI shows them, and the key that every guarded route may need."""

from typing import Any

from fastapi import FastAPI

from greenfly.schemas.fields import FormField

# The page folds all but the first five away.
_LEADING = ["image", "dataset", "labels", "model", "attack", "attacks", "epsilon", "target"]


def form_body(files: dict[str, str], fields: list[FormField]) -> dict[str, Any]:
    """Only the first file is required. Fields start empty, or Swagger UI would send placeholders."""
    properties = {name: {"type": "string", "format": "binary", "description": words} for name, words in files.items()}
    properties |= {each.name: {"type": "string", "default": "", "description": each.help} for each in fields}
    properties = {name: properties[name] for name in _LEADING if name in properties} | properties
    schema = {"type": "object", "required": list(files)[:1], "properties": properties, "additionalProperties": False}
    return {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}}


def document_keys(app: FastAPI) -> None:
    document = app.openapi()
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{}, {"key": []}]
