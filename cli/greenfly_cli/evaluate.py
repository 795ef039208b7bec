"""`greenfly evaluate`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from greenfly.errors import InvalidInput
from greenfly.schemas.evaluation_requests import DEFAULT_ATTACKS, EvaluationFields, parse_attacks
from greenfly.schemas.fields import attack_form_fields, fields_of
from greenfly.schemas.parameters import ATTACKS, DEFAULT_ATTACK
from greenfly.schemas.requests import AttackFields, tidy_fields
from greenfly_cli.options import AsJson, Output, Overwrite, Server, taking_fields

BELOW_THE_GATE = 3
# An attack with no budget nearly always succeeds, so no model could pass a gate against it.
_GATE_ATTACKS = "fgsm,pgd"
_FOR_EACH_ATTACK = [
    each for each in attack_form_fields() if each.name not in {*EvaluationFields.model_fields, "attack", "label"}
]


@taking_fields([*(each for each in fields_of(EvaluationFields) if each.name != "unlabelled"), *_FOR_EACH_ATTACK])
def evaluate(
    dataset: Annotated[Path, typer.Argument(exists=True, help="A folder or a ZIP of images, or of IDX files.")],
    output: Output = Path("greenfly-out"),
    attack: Annotated[
        list[str] | None, typer.Option(help="An attack's name; may be repeated. Attack options apply to each.")
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="A table of files and labels.")
    ] = None,
    unlabelled: Annotated[
        bool, typer.Option("--unlabelled", help="If no labels can be used, take the model's own predictions.")
    ] = False,
    min_robust_accuracy: Annotated[
        float | None,
        typer.Option(
            help=f"Exit with 3 if the worst case is below this share. The default attacks are then {_GATE_ATTACKS}."
        ),
    ] = None,
    server: Server = None,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
    **fields: str | None,
) -> None:
    """Run attacks over a dataset, and write a report, a CSV and the adversarial PNGs. No server is needed."""
    from greenfly.client.example import refuse_to_overwrite
    from greenfly.schemas.evaluation_results import RESULT_FILES, RESULT_JSON
    from greenfly.schemas.formatting import percent
    from greenfly_cli.console import print_table, progress_bar, say
    from greenfly_cli.local import evaluate_here
    from greenfly_cli.remote import evaluate_on_server

    if min_robust_accuracy is not None and not 0 <= min_robust_accuracy <= 1:
        raise InvalidInput("--min-robust-accuracy is a share from 0 to 1, such as 0.4 for 40%.")
    given = _with_attack_list(
        tidy_fields([*fields.items(), ("unlabelled", unlabelled or None)]),
        attack,
        gated=min_robust_accuracy is not None,
    )
    if not overwrite:
        refuse_to_overwrite(output, (*RESULT_FILES, RESULT_JSON))
    with progress_bar("Reading the dataset") as show:

        def watch(done: int, total: int) -> None:
            show(done, total, f"Evaluating: {done} of {total} images")

        run = (dataset, labels, given, output, watch)
        result = evaluate_on_server(server, *run) if server else evaluate_here(*run)
    (output / RESULT_JSON).write_text(result.model_dump_json(indent=2), "utf-8")

    if as_json:
        typer.echo(result.model_dump_json(indent=2))
    else:
        source = "the model's own predictions" if result.labels == "model" else f"the {result.labels}"
        typer.echo(f"{result.images} images, labelled by {source}; clean accuracy {percent(result.clean_accuracy)}")
        print_table(result.overview())
    for warning in result.warnings:
        say(f"Warning: {warning}")
    if result.skipped:
        say(f"Skipped {result.skipped_count}, such as {result.skipped[0].file}: {result.skipped[0].reason}")
    say(f"The report is {output / 'report.html'}")
    if min_robust_accuracy is not None and result.worst_case.robust_accuracy < min_robust_accuracy:
        say(f"Robust accuracy is {percent(result.worst_case.robust_accuracy)}, below {percent(min_robust_accuracy)}.")
        raise typer.Exit(BELOW_THE_GATE)


def _with_attack_list(given: dict[str, Any], names: list[str] | None, gated: bool) -> dict[str, Any]:
    """An option such as --epsilon goes to each listed attack that takes it, and at least one must."""
    if names and "attacks" in given:
        raise InvalidInput("Give --attack or --attacks, not both.")
    listed = ",".join(names) if names else given.get("attacks", _GATE_ATTACKS if gated else DEFAULT_ATTACKS)
    entries = [tidy_fields(entry.items()) for entry in parse_attacks(listed)]

    def takes(entry: dict[str, Any], option: str) -> bool:
        attack = ATTACKS.get(str(entry.get("attack", DEFAULT_ATTACK)).lower())
        return attack is None or option in attack.model_fields or option in AttackFields.model_fields

    for option in given.keys() - EvaluationFields.model_fields.keys():
        for entry in [entry for entry in entries if takes(entry, option)] or entries:
            entry.setdefault(option, given[option])
    shared = {name: given[name] for name in given if name in EvaluationFields.model_fields}
    return shared | {"attacks": json.dumps(entries)}
