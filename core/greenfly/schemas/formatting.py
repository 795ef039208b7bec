"""Figures as people read them."""

from collections.abc import Iterable, Mapping
from typing import Any

NORM_NAMES = {"l0": "L0", "l1": "L1", "l2": "L2", "linf": "L∞"}
OWN_UNITS = {"area": "area", "rotation": "max_rotation", "severity": "severity"}  # With the field of each budget.
MEASURES = NORM_NAMES | {unit: unit for unit in OWN_UNITS}


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


def size(value: float | None, norm: str = "l2") -> str:
    if value is None:
        return "–"
    if norm in ("area", "rotation"):
        return f"{100 * value:.3g}%" if norm == "area" else f"{round(value, 1):g}°"
    return f"{value * 255:.3g}/255" if norm == "linf" else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def settings(request: Mapping[str, Any], names: Iterable[str]) -> list[str]:
    """Returns each of the `names` that a `request` has, with its value. An L∞ budget is in levels, as in 8/255."""

    def shown(name: str, value: Any) -> str:
        if name in ("epsilon", "step_size") and "epsilon" in request:
            return f"{'ε' if name == 'epsilon' else name} {size(value, request['norm'])}"
        return f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value}"

    return [shown(name, request[name]) for name in names if name in request]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
