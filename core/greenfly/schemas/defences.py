"""The `defence` field: an input defence in front of the model, written `kind:strength`."""

from typing import Annotated, NamedTuple

from pydantic import BeforeValidator


class Strengths(NamedTuple):
    default: float
    lowest: float
    highest: float
    whole: bool = False


DEFENCES = {
    "noise": Strengths(0.05, 0.0001, 1),
    "blur": Strengths(1, 0.1, 10),
    "jpeg": Strengths(75, 1, 100, whole=True),
    "bits": Strengths(4, 1, 8, whole=True),
}


def parse_defence(text: str) -> tuple[str, float]:
    kind, _, typed = (part.strip() for part in text.lower().partition(":"))
    if kind not in DEFENCES:
        examples = ", ".join(f"{name}:{strengths.default:g}" for name, strengths in DEFENCES.items())
        raise ValueError(f"should be like one of {examples}")
    default, lowest, highest, whole = DEFENCES[kind]
    try:
        strength = float(typed or default)
    except ValueError:
        strength = float("nan")
    if not lowest <= strength <= highest or (whole and strength % 1):
        raise ValueError(
            f"{kind} takes a {'whole ' * whole}number from {lowest:g} to {highest:g}, as in {kind}:{default:g}"
        )
    return kind, strength


def is_random(defence: str | None) -> bool:
    return defence is not None and defence.startswith("noise")


def passes_per_gradient(defence: str | None) -> int:
    """Returns the number of draws that an attack averages its gradient over."""
    return 8 if is_random(defence) else 1


def _in_full(value: object) -> str | None:
    if value is None or str(value).strip().lower() == "none":
        return None
    kind, strength = parse_defence(str(value))
    return f"{kind}:{strength:g}"


DefenceName = Annotated[str | None, BeforeValidator(_in_full)]
