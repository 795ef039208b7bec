"""`greenfly evaluate`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from greenfly.errors import InvalidInput
from greenfly.schemas.evaluation_requests import ATTACK_OPTIONS
from greenfly.schemas.evaluation_results import RESULT_FILES, RESULT_JSON, EvaluationResult
from greenfly.schemas.fields import evaluation_form_fields
from greenfly.schemas.formatting import percent
from greenfly.schemas.requests import tidy_fields
from greenfly_cli.options import AsJson, DatasetPath, Labels, Output, Overwrite, Server, Unlabelled, taking_fields

if TYPE_CHECKING:
    from greenfly.comparison.runs import SavedRun

BELOW_THE_GATE = 3


@taking_fields([each for each in evaluation_form_fields() if each.name not in ("unlabelled", "gate")])
def evaluate(
    dataset: DatasetPath,
    output: Output = Path("greenfly-out"),
    attack: Annotated[
        list[str] | None, typer.Option(help="An attack's name; may be repeated. Attack options apply to each.")
    ] = None,
    labels: Labels = None,
    unlabelled: Unlabelled = False,
    min_robust_accuracy: Annotated[
        float | None,
        typer.Option(help="A gate: exit with 3 if robust accuracy is below this share. It adds the strongest attack."),
    ] = None,
    baseline: Annotated[
        Path | None,
        typer.Option(exists=True, help="A gate: exit with 3 if the model is less robust than in this earlier output."),
    ] = None,
    server: Server = None,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
    **fields: str | None,
) -> None:
    """Run attacks over a dataset, and write a report, a CSV and the adversarial PNGs.

    No server is needed. If it is interrupted, the same command resumes it.
    """
    from greenfly.client.example import refuse_to_overwrite
    from greenfly.comparison.runs import SavedRun
    from greenfly_cli.console import progress_bar
    from greenfly_cli.local import evaluate_here
    from greenfly_cli.remote import evaluate_on_server

    if min_robust_accuracy is not None and not 0 <= min_robust_accuracy <= 1:
        raise InvalidInput("--min-robust-accuracy is a share from 0 to 1, such as 0.4 for 40%.")
    earlier = SavedRun.in_folder(baseline) if baseline else None
    gated = min_robust_accuracy is not None or bool(earlier)
    given = tidy_fields([*fields.items(), ("unlabelled", unlabelled or None), ("gate", gated or None)])
    if attack and "attacks" in given:
        raise InvalidInput("Give --attack or --attacks, not both.")
    if attack:
        given["attacks"] = ",".join(attack)
    elif earlier and not given.keys() & {"attacks", "defence", "resolution", "survive", "region", *ATTACK_OPTIONS}:
        given["attacks"] = _attacks_of(earlier)
    if not overwrite:
        refuse_to_overwrite(output, (*RESULT_FILES, RESULT_JSON))
    with progress_bar("Reading the dataset") as show:

        def watch(done: int, total: int) -> None:
            show(done, total, f"Evaluating: {done} of {total} images" if done else "Checking the setup, and starting")

        run = (dataset, labels, given, output, watch)
        result = evaluate_on_server(server, *run) if server else evaluate_here(*run, earlier)
    _print(result, output, as_json)
    if not all([_reaches(result, min_robust_accuracy), _keeps_up(earlier, output)]):
        raise typer.Exit(BELOW_THE_GATE)


def _attacks_of(run: "SavedRun") -> str:
    requests: list[dict[str, Any]] = [attack.request for attack in run.result.attacks]
    return json.dumps(
        [{name: each[name] for name in each if name not in ("model", "transfer_to")} for each in requests]
    )


def _print(result: EvaluationResult, output: Path, as_json: bool) -> None:
    from greenfly_cli.console import print_table, printable, say

    if as_json:
        typer.echo(result.model_dump_json(indent=2))
    else:
        typer.echo("\n".join(map(printable, result.sentences())) + "\n")
        print_table(result.overview())
    for warning in result.warnings:
        say(f"Warning: {warning}")
    if result.labels == "model":
        say("The dataset has no labels, so the model's own predictions stand in for them.")
    if result.provenance and result.provenance.assumed:
        say(f"The model's entry does not state {' or '.join(result.provenance.assumed)}; the report shows the guess.")
    if result.skipped:
        say(f"Skipped {result.skipped_count}, such as {result.skipped[0].file}: {result.skipped[0].reason}")
    say(f"The report is {output / 'report.html'}")


def _reaches(result: EvaluationResult, least: float | None) -> bool:
    from greenfly_cli.console import say

    robust = result.worst_case.robust_accuracy
    if least is None or (robust is not None and robust >= least):
        return True
    say(f"Robust accuracy is {percent(robust)}, below {percent(least)}.")
    return False


def _keeps_up(baseline: "SavedRun | None", output: Path) -> bool:
    from greenfly.comparison.pairing import Pair
    from greenfly.comparison.runs import SavedRun
    from greenfly_cli.console import say

    if baseline is None:
        return True
    worse = [each for each in Pair(baseline, SavedRun.in_folder(output)).compare().differences if each.winner == "a"]
    for each in worse:
        name, before, now, *_ = each.cells()
        say(f"{name} fell from the baseline's {before} to {now} (p = {each.p:.2g}).")
    if not worse:
        say("The model is not significantly less robust than the baseline.")
    return not worse
