"""comparison.html: both models' curves, and the images on which they differ."""

import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from greenfly.client.example import refuse_to_overwrite
from greenfly.comparison.pairing import Pair
from greenfly.errors import NotFound
from greenfly.imaging.artifacts import data_uri
from greenfly.imaging.pixels import decode_png, encode_png, fitted
from greenfly.reports.charts import Series, accuracy_chart
from greenfly.reports.curves import share_beyond, steps_of, wilson_interval
from greenfly.reports.pages import render
from greenfly.schemas.comparisons import Comparison
from greenfly.schemas.threats import Scale, Threat

COMPARISON_FILES = PAGE, _JSON = "comparison.html", "comparison.json"
_MOST_PICTURES, _MOST_LISTED, _PICTURE_SIDE = 12, 500, 200


class Changed(NamedTuple):
    file: str
    label: str
    a: str
    b: str
    picture: str | None


def render_comparison(pair: Pair, comparison: Comparison) -> str:
    scales = dict.fromkeys([*(threat.scale for threat in pair.threats), *pair.minimal])
    charts = [accuracy_chart(scale, list(_series(pair, scale))) for scale in scales]
    # The images are those of the test with the strongest evidence.
    place = min(range(len(comparison.differences)), key=lambda each: comparison.differences[each].p)
    threat = None
    if place < len(pair.threats):
        scale, (robust_a, robust_b) = pair.threats[place].scale, pair.robust(pair.threats[place])
        change, by = robust_b.astype(float) - robust_a, f"at {(threat := pair.threats[place])}"
    else:
        a, b = pair.distances(scale := pair.minimal[place - len(pair.threats)])
        change, by = np.subtract(b, a, out=np.zeros_like(a), where=a != b), "in distance, the largest difference first"
    changed = {"A": _changed(pair, scale, threat, -change, 1), "B": _changed(pair, scale, threat, change, 0)}
    return render(Path(__file__).with_name("page.html"), comparison=comparison, charts=charts, changed=changed, by=by)


def save_comparison(pair: Pair, comparison: Comparison, folder: Path, overwrite: bool) -> None:
    if not overwrite:
        refuse_to_overwrite(folder, COMPARISON_FILES)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / PAGE).write_text(render_comparison(pair, comparison), "utf-8")
    (folder / _JSON).write_text(comparison.model_dump_json(indent=2), "utf-8")


def _series(pair: Pair, scale: Scale) -> Iterator[Series]:
    budgets = sorted(threat.epsilon for threat in pair.threats if threat.scale == scale)
    for colour, (run, distances) in enumerate(zip(pair.runs, pair.distances(scale), strict=True)):
        name = f"{'AB'[colour]}: {run.provenance.model}"
        if scale in pair.minimal:
            yield Series(
                name, [(each, share_beyond(distances, each)) for each in steps_of(distances)], True, (), colour
            )
        if points := [(each, share_beyond(distances, each)) for each in budgets]:
            intervals = [wilson_interval(share, len(distances)) for _, share in points]
            yield Series(f"{name}, at each budget", points, False, intervals, colour)


def _changed(
    pair: Pair, scale: Scale, threat: Threat | None, gains: np.ndarray, loser: int
) -> tuple[int, list[Changed]]:
    """Returns how many images have positive `gains`, and the first of them with the `loser`'s examples."""
    run, distances = pair.runs[loser], pair.distances(scale)
    places = sorted(np.flatnonzero(gains > 0), key=lambda place: (-gains[place], run.images[place].file))
    pictures = {}
    with (
        suppress(FileNotFoundError, NotFound),
        run.open_file("adversarial.zip") as file,
        zipfile.ZipFile(file) as archive,
    ):
        names = set(archive.namelist())
        for place in [place for place in places if run.images[place].png in names][:_MOST_PICTURES]:
            pictures[place] = data_uri(
                encode_png(fitted(decode_png(archive.read(run.images[place].png)), _PICTURE_SIDE))
            )

    def outcome(distance: float) -> str:
        if threat and not threat.allows(distance):  # A larger example comes from an attack in another norm.
            return f"held at {scale.amount(threat.epsilon)}"
        if np.isinf(distance):
            return "not fooled"
        return f"fooled at {scale.amount(distance)}" if distance else "misclassified"

    listed = dict.fromkeys([*places[:_MOST_LISTED], *pictures])
    return len(places), [
        Changed(*run.images[at][:2], outcome(distances[0][at]), outcome(distances[1][at]), pictures.get(at))
        for at in listed
    ]
