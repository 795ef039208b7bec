"""Figures as people read them."""

from collections.abc import Iterable, Mapping
from typing import Any


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


def size(value: float | None, norm: str = "l2") -> str:
    if value is None:
        return "–"
    return f"{value * 255:.3g}/255" if norm == "linf" else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def settings(request: Mapping[str, Any], names: Iterable[str]) -> list[str]:
    """Returns each of the `names` that a `request` has, with its value. An L∞ budget is in levels, as in 8/255."""

    def shown(name: str, value: Any) -> str:
        return size(value, request["norm"]) if name == "epsilon" else f"{value:.4g}" if type(value) is float else value

    return [f"{name} {shown(name, request[name])}" for name in names if name in request]
