"""`greenfly train`."""

import math
from enum import StrEnum
from pathlib import Path
from typing import Annotated, cast

import typer

from greenfly.schemas.parameters import LEVELS, parse_fraction
from greenfly_cli.options import Overwrite


class Adversarial(StrEnum):
    pgd = "pgd"
    ddn = "ddn"


def _budget(text: str) -> float:
    if not 1 / LEVELS <= (value := cast(float, parse_fraction(text))) < math.inf:
        raise typer.BadParameter("it should be at least 1/255")
    return value


def train(
    model: Annotated[str, typer.Argument(help="flower_cnn, mnist_cnn or cifar10_cnn.")],
    data: Annotated[Path, typer.Option(exists=True, file_okay=False, help="Class folders, or IDX files.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the weights.")] = Path("trained"),
    adversarial: Annotated[Adversarial | None, typer.Option(case_sensitive=False, help="Train on this attack.")] = None,
    epsilon: Annotated[
        float | None, typer.Option(parser=_budget, metavar="VALUE", help="PGD's ε, as in 8/255, or DDN's largest L2.")
    ] = None,
    attack_steps: Annotated[int | None, typer.Option(min=1, help="The attack's steps for each batch.")] = None,
    epochs: Annotated[int | None, typer.Option(min=1)] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32)] = 0,
    first_label: Annotated[int | None, typer.Option(min=0, max=1, help="1 if the labels start at 1.")] = None,
    bit_depth: Annotated[int | None, typer.Option(min=8, max=16, help="The bits that 16-bit images use.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a model. If it is interrupted, the same command resumes it."""
    import shlex

    from greenfly.process import lift_pillow_limit
    from greenfly.settings import read_settings
    from greenfly_cli.console import progress_bar, say
    from greenfly_training.train import train as run

    lift_pillow_limit()
    with progress_bar("Loading the images") as show:
        trained = run(
            model.strip().lower(),
            data,
            output,
            method=adversarial.value if adversarial else None,
            budget=epsilon,
            attack_steps=attack_steps,
            epochs=epochs,
            seed=seed,
            first_label=first_label,
            bit_depth=bit_depth,
            device=read_settings().device,
            overwrite=overwrite,
            report=lambda done, total, loss: show(done, total, f"Epoch {done:.1f} of {total}, loss {loss:.2f}"),
            warn=say,
        )
    typer.echo(f"Wrote {trained.weights}. To serve it as {trained.served_as}:")
    typer.echo(f"  GREENFLY_MODELS={shlex.quote(str(trained.model_list))} greenfly serve")
