"""What a robustness figure is a figure for."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from greenfly.schemas.formatting import NORM_NAMES, size


class Scale(NamedTuple):
    """How a change is measured, and against what. Sizes on different scales cannot be compared."""

    norm: str
    defence: str | None = None
    resolution: str = "model"

    @classmethod
    def of(cls, request: Mapping[str, Any]) -> Self:
        return cls(request["norm"], request.get("defence"), request.get("resolution", "model"))

    @property
    def conditions(self) -> str:
        """The words that follow a size, such as " at full size, behind blur:1"."""
        return " at full size" * (self.resolution == "original") + (f", behind {self.defence}" if self.defence else "")

    def amount(self, value: float | None) -> str:
        """Returns a size as people read it, such as "4/255" or "L2 0.5"."""
        return size(value, "linf") if self.norm == "linf" else f"{NORM_NAMES[self.norm]} {size(value)}"


class Threat(NamedTuple):
    scale: Scale
    epsilon: float

    @classmethod
    def of(cls, request: Mapping[str, Any]) -> Self | None:
        """Returns None for an attack that has no budget."""
        return cls(Scale.of(request), request["epsilon"]) if "epsilon" in request else None

    def allows(self, distance: Any) -> Any:
        """Whether a change of this size, or each in an array of them, fits the budget."""
        return distance <= self.epsilon * (1 + 1e-9)

    def __str__(self) -> str:
        return self.scale.amount(self.epsilon) + self.scale.conditions


def tests_robustness(request: Mapping[str, Any]) -> bool:
    """Whether an attack's failure says anything: only if any wrong class would do, and it knows of the defence."""
    return "target" not in request and request.get("adaptive") is not False
