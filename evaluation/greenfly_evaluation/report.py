"""report.html: one page that needs nothing else."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from greenfly.imaging.artifacts import amplification, amplified, data_uri
from greenfly.imaging.pixels import Pixels, encode_png, fitted
from greenfly.reports.charts import Series, accuracy_chart
from greenfly.reports.pages import render
from greenfly.schemas.evaluation_results import EvaluationResult
from greenfly.schemas.threats import Scale, Threat
from greenfly_evaluation.pictures import Pictures, Shown
from greenfly_evaluation.rows import Evaluation

_PANEL_SIDE, _THUMBNAIL_SIDE = 320, 200


def render_report(
    evaluation: Evaluation, result: EvaluationResult, pictures: Pictures, pixels_of: Callable[[Shown], Pixels | None]
) -> str:
    """`pixels_of` gives the misclassified version of an image that `pictures` chose."""

    def original(shown: Shown) -> Pixels:
        return evaluation.pixels(shown.file, evaluation.request.attacks[shown.fall.attack_number - 1].full_size)

    def panels(shown: Shown) -> tuple[Shown, list[str], float]:
        clean, factor = original(shown), amplification(shown.fall.mistake.norms.linf)
        adversarial = clean if (found := pixels_of(shown)) is None else found
        change = amplified(np.subtract(adversarial, clean, dtype=np.int16), factor)
        return shown, [_uri(each, _PANEL_SIDE, sharp=each is change) for each in (clean, change, adversarial)], factor

    scales = dict.fromkeys(Scale.of(attack.request) for attack in result.attacks)
    return render(
        Path(__file__).with_name("report.html"),
        request=evaluation.request,
        classes=evaluation.model.classes,
        result=result,
        charts=[(scale, accuracy_chart(scale, list(series_of(result, scale)))) for scale in scales],
        examples=[panels(each) for each in sorted(pictures.examples, key=lambda each: each.fall.attack_number)],
        weakest=list(
            zip(result.weakest, (_uri(original(each), _THUMBNAIL_SIDE) for each in pictures.weakest), strict=True)
        ),
    )


def series_of(result: EvaluationResult, scale: Scale) -> Iterator[Series]:
    """Yields a curve for each minimal attack, points for each budget, and the robust accuracy that they leave."""
    found: list[tuple[list[int], str, bool, list[tuple[float, float]]]] = []
    for number, attack in ((at, each) for at, each in enumerate(result.attacks, 1) if Scale.of(each.request) == scale):
        request, minimal = attack.request, not Threat.of(attack.request)
        name = (
            request["attack"] + ", targeted" * ("target" in request) + ", unaware" * (request.get("adaptive") is False)
        )
        points = [(point.epsilon, point.accuracy) for point in (attack.curve if minimal else attack.curve[-1:])]
        if not minimal and found and found[-1][1] == name and found[-1][3][-1][0] < points[0][0]:  # A sweep goes on.
            found[-1][0].append(number)
            found[-1][3].extend(points)
        else:
            found.append(([number], name, minimal, points))
    for colour, (numbers, name, minimal, points) in enumerate(found):
        yield Series(f"{numbers[0]}{f'–{numbers[-1]}' if numbers[1:] else ''}. {name}", points, minimal, colour=colour)
    threats = sorted(
        (each for each in result.threats if each.scale == scale and each.interval), key=lambda each: each.epsilon
    )
    if threats:
        points = [(each.epsilon, each.robust_accuracy or 0) for each in threats]
        yield Series("all attacks, with the 95% interval", points, False, [each.interval or (0, 0) for each in threats])


def _uri(pixels: Pixels, side: int, sharp: bool = False) -> str:
    return data_uri(encode_png(fitted(pixels, side, sharp), compress=sharp))
