"""What a robustness figure is a figure for."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from greenfly.schemas.formatting import NORM_NAMES, size

WEB = "web"


class Scale(NamedTuple):
    """How a change is measured, and against what. Sizes on different scales cannot be compared."""

    norm: str
    defence: str | None = None
    resolution: str = "model"
    region: str | None = None
    web: bool = False  # Whether an example counts only if it survives resharing.

    @classmethod
    def of(cls, request: Mapping[str, Any]) -> Self:
        conditions = request.get("defence"), request.get("resolution", "model"), request.get("region")
        return cls(request["norm"], *conditions, request.get("survive") == WEB)

    def admits(self, other: "Scale") -> bool:
        """Whether the files of an attack on an `other` scale are changes on this one too, whatever their defence."""
        return self.resolution == other.resolution and self.region in (None, other.region) and other.web >= self.web

    @property
    def conditions(self) -> str:
        """The words that follow a size, such as " at full size, behind blur:1"."""
        place = " at full size" * (self.resolution == "original") + f" inside {self.region}" * bool(self.region)
        return place + f", behind {self.defence}" * bool(self.defence) + ", after resharing" * self.web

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
