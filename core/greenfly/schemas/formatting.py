"""Figures as people read them."""


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


def size(value: float | None, norm: str = "l2") -> str:
    if value is None:
        return "–"
    return f"{value * 255:.3g}/255" if norm == "linf" else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def setting(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
