"""`greenfly universal`."""

from pathlib import Path

import typer

from greenfly.schemas.evaluation_results import RESULT_JSON
from greenfly.schemas.fields import universal_form_fields
from greenfly.schemas.requests import tidy_fields
from greenfly.schemas.universal import UNIVERSAL_FILES
from greenfly_cli.options import AsJson, DatasetPath, Labels, Output, Overwrite, Server, Unlabelled, taking_fields


@taking_fields([each for each in universal_form_fields() if each.name != "unlabelled"])
def universal(
    dataset: DatasetPath,
    output: Output = Path("greenfly-out"),
    labels: Labels = None,
    unlabelled: Unlabelled = False,
    server: Server = None,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
    **fields: str | None,
) -> None:
    """Fit one sticker or one perturbation on part of a dataset, and score it on the rest.

    No server is needed. If it is interrupted, the same command resumes it.
    """
    from greenfly.client.example import refuse_to_overwrite
    from greenfly_cli.console import printable, progress_bar, say
    from greenfly_cli.local import universal_here
    from greenfly_cli.remote import universal_on_server

    if not overwrite:
        refuse_to_overwrite(output, (*UNIVERSAL_FILES, RESULT_JSON))
    given = tidy_fields([*fields.items(), ("unlabelled", unlabelled or None)])
    with progress_bar("Reading the dataset") as show:

        def watch(done: int, total: int) -> None:
            show(done, total, "Fitting, and then scoring" if done else "Reading the dataset")

        run = (dataset, labels, given, output, watch)
        result = universal_on_server(server, *run) if server else universal_here(*run)
    result.files = {name: name for name in result.file_names}
    for name in {*UNIVERSAL_FILES} - result.files.keys():  # They are an earlier run's.
        (output / name).unlink(missing_ok=True)
    (output / RESULT_JSON).write_text(text := result.model_dump_json(indent=2), "utf-8")
    typer.echo(text if as_json else "\n".join(map(printable, result.sentences())))
    say(f"The files are in {output}")
