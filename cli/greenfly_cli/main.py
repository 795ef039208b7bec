"""The commands, and the one place where errors become messages and exit statuses."""

import sys

import typer

from greenfly.errors import GreenflyError
from greenfly_cli import attack, compare, evaluate, export, serve, train, universal, worker

app = typer.Typer(
    help="Adversarial examples for image classifiers, true of the file returned.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    serve.serve,
    worker.worker,
    attack.attack,
    evaluate.evaluate,
    compare.compare,
    universal.universal,
    train.train,
    export.export,
):
    app.command()(command)


def main() -> None:
    try:
        app()
    except GreenflyError as error:
        _fail(error.detail)
    except OSError as error:
        _fail(str(error))


def _fail(message: str) -> None:
    from greenfly_cli.console import say

    for line in f"Error: {message}".split("\n"):
        say(line)
    sys.exit(1)
