"""The forms as OpenAPI shows them, and the key that every guarded route may need."""

from typing import Any

from fastapi import FastAPI

from greenfly.fields import FormField


def form_body(file_field: str, file_description: str, fields: list[FormField]) -> dict[str, Any]:
    """Each field is text, empty at first: Swagger UI would otherwise fill it with a placeholder, and send that."""
    properties = {file_field: {"type": "string", "format": "binary", "description": file_description}}
    properties |= {each.name: {"type": "string", "default": "", "description": each.help} for each in fields}
    schema = {
        "type": "object",
        "required": [file_field],
        "properties": properties,
        "additionalProperties": False,
    }
    return {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}}


def document_keys(app: FastAPI) -> None:
    document = app.openapi()
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{}, {"key": []}]
