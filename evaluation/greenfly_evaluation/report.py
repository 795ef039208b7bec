"""report.html: one page that needs nothing else."""

import io
from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined

from greenfly.imaging.artifacts import amplification, amplified, data_uri
from greenfly.imaging.pixels import Pixels, encode_png, fitted
from greenfly.schemas.evaluation_results import CurvePoint, EvaluationResult
from greenfly.schemas.formatting import percent, settings, size
from greenfly_evaluation.rows import Attempt, Evaluation

NORM_NAMES = {"l0": "L0", "l1": "L1", "l2": "L2", "linf": "L∞"}
_MOST_CURVES_NAMED = 10
_LARGEST_PICTURE = 400


@dataclass(frozen=True)
class Example:
    attack_number: int
    file: str
    label: int
    attempt: Attempt
    pictures: list[str]  # The original, the perturbation and the result, as data URIs.


def settings_of(request: dict[str, Any]) -> str:
    return ", ".join(settings(request, (name for name in request if name not in ("model", "attack"))))


def render_report(evaluation: Evaluation, result: EvaluationResult, examples: list[Example]) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"percent": percent, "size": size, "settings": settings_of}
    return environment.from_string(Path(__file__).with_name("report.html").read_text("utf-8")).render(
        request=evaluation.request,
        classes=evaluation.model.classes,
        result=result,
        norm_names=NORM_NAMES,
        charts={norm: _chart(result, norm) for norm in result.worst_case.curves},
        examples=sorted(examples, key=lambda each: each.attack_number),
    )


def pictures_of(original: Pixels, adversarial: Pixels, linf: float) -> list[str]:
    change = amplified(np.subtract(adversarial, original, dtype=np.int16), amplification(linf))
    return [
        data_uri(encode_png(fitted(pixels, _LARGEST_PICTURE, sharp=pixels is change), compress=pixels is change))
        for pixels in (original, change, adversarial)
    ]


def _chart(result: EvaluationResult, norm: str) -> str:
    from matplotlib.figure import Figure  # Half a second that other jobs need not pay.

    curves: list[tuple[list[CurvePoint], dict[str, Any]]] = [
        (attack.curve, {"label": f"{number}. {attack.request['attack']}"})
        for number, attack in enumerate(result.attacks, 1)
        if attack.norm == norm
    ]
    curves.append((result.worst_case.curves[norm], {"label": "worst case", "color": "black", "linestyle": ":"}))
    unit = 255 if norm == "linf" else 1
    end = 1.08 * unit * max(curve[-1].epsilon for curve, _ in curves[:-1]) or 1
    figure = Figure(figsize=(9, 3.1))
    figure.subplots_adjust(left=0.08, right=0.99, top=0.96, bottom=0.16)
    for axes, measure in zip(figure.subplots(1, 2), ("success_rate", "accuracy"), strict=True):
        for curve, style in curves:
            shares = [100 * getattr(point, measure) for point in curve]
            epsilons = [unit * point.epsilon for point in curve]
            axes.step([*epsilons, max(end, epsilons[-1])], [*shares, shares[-1]], where="post", **style)
        axes.set(xlim=(0, end), ylim=(-3, 103), ylabel=f"{measure.replace('_', ' ')}, %")
        axes.set_xlabel(f"ε in {NORM_NAMES[norm]}{', levels of 255' if norm == 'linf' else ''}")
        axes.grid(alpha=0.25)
    if len(curves) <= _MOST_CURVES_NAMED:
        figure.axes[1].legend(fontsize=9)
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{b64encode(file.getvalue()).decode()}"
