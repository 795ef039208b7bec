"""`greenfly export`."""

from pathlib import Path
from typing import Annotated

import typer

from greenfly.errors import InvalidInput
from greenfly_cli.options import Overwrite


def export(
    model: Annotated[str, typer.Argument(help="A built-in model, or an `architecture` in GREENFLY_MODELS.")],
    file: Annotated[Path, typer.Argument(dir_okay=False, help="The .pth file to write.")],
    overwrite: Overwrite = False,
) -> None:
    """Write a model's plain state_dict, for torch.load."""
    if file.exists() and not overwrite:
        raise InvalidInput(f"{file} exists. Choose another name, or pass --overwrite.")
    import torch

    from greenfly.schemas.model_list import read_model_list
    from greenfly.settings import read_settings
    from greenfly_models.sources.builtin import exported_state

    state = exported_state(model.strip().lower(), read_model_list(read_settings().models))
    with file.open("wb") as opened:
        torch.save(state, opened)
    typer.echo(f"Wrote {file}")
