"""`greenfly compare`."""

from pathlib import Path
from typing import Annotated

import typer

from greenfly_cli.options import AsJson, Overwrite


def compare(
    a: Annotated[Path, typer.Argument(exists=True, help="The output of one `greenfly evaluate`, usually the earlier.")],
    b: Annotated[Path, typer.Argument(exists=True, help="The output of another, on the same dataset.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", file_okay=False, help="A folder for the page; none by default.")
    ] = None,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
) -> None:
    """Say which of two evaluated models is the more robust, image by image, on the attacks that both met."""
    from greenfly.comparison.page import PAGE, save_comparison
    from greenfly.comparison.pairing import Pair
    from greenfly.comparison.runs import SavedRun
    from greenfly.process import lift_pillow_limit
    from greenfly_cli.console import print_table, printable, say

    lift_pillow_limit()
    comparison = (pair := Pair(SavedRun.in_folder(a), SavedRun.in_folder(b))).compare()
    if output:
        save_comparison(pair, comparison, output, overwrite)
    if as_json:
        typer.echo(comparison.model_dump_json(indent=2))
    else:
        typer.echo(printable(comparison.sentence()) + "\n")
        print_table(comparison.overview())
    for warning in comparison.warnings:
        say(f"Warning: {warning}")
    if output:
        say(f"The page is {output / PAGE}")
