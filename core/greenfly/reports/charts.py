"""Accuracy against the size of a change. Only what was measured is drawn."""

import io
from base64 import b64encode
from collections.abc import Sequence
from typing import Any, NamedTuple

from greenfly.schemas.formatting import MEASURES, NORM_NAMES
from greenfly.schemas.threats import Scale

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # Okabe and Ito's, for any colour vision.
_MARKERS, _DASHES = "osD^vP", ("-", "--", ":", "-.")
_MOST_NAMED = 10


class Series(NamedTuple):
    name: str
    points: Sequence[tuple[float, float]]  # ε and accuracy.
    continuous: bool = False  # Measured at every ε, as by a minimal attack, and not only at these.
    intervals: Sequence[tuple[float, float]] = ()
    colour: int | None = None  # None for black.


def accuracy_chart(scale: Scale, series: Sequence[Series]) -> str:
    """Returns an SVG, as a data URI. Later series are thinner, smaller or dashed, so that none hides another."""
    from matplotlib.figure import Figure  # Half a second that other jobs need not pay.

    named = min(len(series), _MOST_NAMED)
    figure = Figure(figsize=(4.6, 2.9 + 0.2 * named), layout="constrained")
    axes, unit = figure.subplots(), 255 if scale.norm == "linf" else 1
    end = 1.08 * unit * max(epsilon for each in series for epsilon, _ in each.points) or 1
    for continuous in (True, False):
        group = [each for each in series if each.continuous == continuous]
        for place, each in enumerate(group):
            epsilons, shares = [unit * x for x, _ in each.points], [100 * y for _, y in each.points]
            colour = "black" if each.colour is None else _COLOURS[each.colour % len(_COLOURS)]
            style: dict[str, Any] = {
                "color": colour,
                "label": each.name.replace("$", r"\$").lstrip("_"),
                "clip_on": False,
            }
            left = (len(group) - 1 - place) / max(len(group) - 1, 1)
            if continuous:
                dashes = _DASHES[place % len(_DASHES)]
                axes.step([*epsilons, end], [*shares, shares[-1]], dashes, where="post", lw=1.5 + 1.5 * left, **style)
                continue
            filled = colour if each.colour is None else "none"
            marker: dict[str, Any] = {
                "marker": _MARKERS[place % len(_MARKERS)],
                "ms": 5.5 + min(3.5 * len(group), 10) * left,
                "mfc": filled,
            }
            axes.plot(
                epsilons, shares, ls=_DASHES[place % len(_DASHES)] if epsilons[1:] else "", lw=1, **marker, **style
            )
            for epsilon, (low, high) in zip(epsilons, each.intervals, strict=False):
                axes.vlines(epsilon, 100 * low, 100 * high, colour, lw=1)
    axes.set(
        xlim=(0, end),
        ylim=(0, 100),
        ylabel="accuracy",
        xlabel=f"{'ε in ' * (scale.norm in NORM_NAMES)}{MEASURES[scale.norm]}{scale.conditions}",
    )
    axes.yaxis.set_major_formatter("{x:.0f}%")
    if scale.norm == "linf":
        axes.locator_params("x", integer=True, nbins=5, steps=[1, 2, 4, 8, 10])
        axes.xaxis.set_major_formatter(lambda levels, _: f"{levels:g}/255" if levels else "0")
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    handles, names = axes.get_legend_handles_labels()
    figure.legend(
        handles[-named:], names[-named:], loc="outside lower left", frameon=False, fontsize=9, labelspacing=0.7
    )
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{b64encode(file.getvalue()).decode()}"
