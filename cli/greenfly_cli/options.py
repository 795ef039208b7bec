"""Options that several commands share."""

import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from greenfly.schemas.fields import FormField

Command = TypeVar("Command", bound=Callable[..., None])

Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")]
Output = Annotated[Path, typer.Option("--output", "-o", file_okay=False, help="The folder to write to.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
DatasetPath = Annotated[Path, typer.Argument(exists=True, help="A folder or a ZIP of images, or of IDX files.")]
Labels = Annotated[Path | None, typer.Option(exists=True, dir_okay=False, help="A table of files and labels.")]
Unlabelled = Annotated[
    bool, typer.Option("--unlabelled", help="If no labels can be used, take the model's own predictions.")
]
Server = Annotated[
    str | None, typer.Option(metavar="URL", help="Run on this server, with the key in GREENFLY_API_KEY, not here.")
]


def taking_fields(fields: Iterable[FormField]) -> Callable[[Command], Command]:
    """Gives a command an option for each form field, which arrives in its `**fields`."""

    def add(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        command.__signature__ = signature.replace(parameters=[*own, *map(_as_parameter, fields)])  # type: ignore[attr-defined]
        return command

    return add


def _as_parameter(field: FormField) -> inspect.Parameter:
    spellings = [f"--{field.name.replace('_', '-')}", *["--defense"] * (field.name == "defence")]
    annotation: Any = Annotated[str | None, typer.Option(*spellings, help=field.help, metavar="VALUE")]
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
