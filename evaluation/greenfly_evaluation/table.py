"""images.csv: a line for each image, attack and target."""

from collections.abc import Iterator

from greenfly.schemas.formatting import MEASURES, NORM_NAMES
from greenfly_evaluation.rows import Evaluation, Row

COLUMNS = (
    *("file", "label", "predicted", "correct", "attack_number", "attack", "target", "success", "predicted_after"),
    *("l0", "l1", "l2", "linf", "gradients", "seconds", "unaware_success", "c", "png", "skipped"),
    *(f"distance_{norm}" for norm in MEASURES),
    *("sha256", "queries", "survival"),
)


def lines_of(row: Row, evaluation: Evaluation) -> Iterator[dict[str, object]]:
    classes = evaluation.model.classes
    if row.skipped:
        yield _inert({"file": row.file, "skipped": row.skipped})
    for number, (attack, trial) in enumerate(zip(evaluation.request.attacks, row.trials, strict=False), 1):
        line: dict[str, object] = {"file": row.file, "label": classes[row.label], "predicted": classes[trial.predicted]}
        line |= {"correct": trial.predicted == row.label, "attack_number": number, "attack": attack.parameters.name}
        line |= {"sha256": row.sha256} | {f"distance_{norm}": 0 for norm in MEASURES if trial.predicted != row.label}
        if not trial.attempts:
            yield _inert(line)
        for attempt in trial.attempts:
            named = {"target": None if attempt.target is None else classes[attempt.target]}
            named["predicted_after"] = classes[attempt.predicted]
            figures = attempt.model_dump(include=set(COLUMNS) - {"predicted"}) | attempt.norms.model_dump()
            if wrong := [each for each in attempt.mistakes if each.defence == attack.defence and each.survives]:
                measures = {*NORM_NAMES, attack.parameters.norm}
                figures |= {f"distance_{norm}": min(each.size_in(norm) for each in wrong) for norm in measures}
            yield _inert(line | figures | named)


def _inert(line: dict[str, object]) -> dict[str, object]:
    """Puts an apostrophe before each cell that starts like a formula, which a spreadsheet would run."""
    return {
        column: f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
        for column, value in line.items()
    }
