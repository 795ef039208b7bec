"""What a robustness figure is a figure for."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from greenfly.schemas.formatting import NORM_NAMES, OWN_UNITS, size

WEB = "web"
LEAST_SIZE = 1e-12  # Of a change that its own unit does not see, as a shift is in degrees. 0 means no change at all.
_ANY_CORRUPTION = "of any corruption"


class Scale(NamedTuple):
    """How a change is measured, and against what. Sizes on different scales cannot be compared."""

    norm: str
    defence: str | None = None
    resolution: str = "model"
    region: str | None = None
    web: bool = False  # Whether an example counts only if it survives resharing.
    extent: str | None = None  # The rest of a physical threat, in words.

    @classmethod
    def of(cls, request: Mapping[str, Any]) -> Self:
        conditions = request.get("defence"), request.get("resolution", "model"), request.get("region")
        return cls(request["norm"], *conditions, request.get("survive") == WEB, _extent(request))

    def admits(self, other: "Scale") -> bool:
        """Whether the files of an attack on an `other` scale are changes on this one too, whatever their defence."""
        if self.norm in OWN_UNITS and (other.norm != self.norm or self.extent not in (other.extent, _ANY_CORRUPTION)):
            return False
        return self.resolution == other.resolution and self.region in (None, other.region) and other.web >= self.web

    @property
    def conditions(self) -> str:
        """The words that follow a size, such as " at full size, behind blur:1"."""
        place = " at full size" * (self.resolution == "original") + f" inside {self.region}" * bool(self.region)
        return (
            f" {self.extent}" * bool(self.extent)
            + place
            + f", behind {self.defence}" * bool(self.defence)
            + ", after resharing" * self.web
        )

    def amount(self, value: float | None) -> str:
        """Returns a size as people read it, such as "4/255" or "L2 0.5"."""
        name = NORM_NAMES.get(self.norm, self.norm)
        return f"{name} {size(value)}" if self.norm in ("l0", "l1", "l2", "severity") else size(value, self.norm)


def _extent(request: Mapping[str, Any]) -> str | None:
    match request["norm"]:
        case "area":
            return "under a sticker"
        case "rotation":
            return f"with shifts of {100 * request['max_shift']:.3g}%"
        case "severity":
            return _ANY_CORRUPTION if request["corruption"] == "all" else f"of {request['corruption']}"
    return None


class Threat(NamedTuple):
    scale: Scale
    epsilon: float

    @classmethod
    def of(cls, request: Mapping[str, Any]) -> Self | None:
        """Returns None for an attack that has no budget."""
        budget = request.get(OWN_UNITS.get(request["norm"], "epsilon"))
        return None if budget is None else cls(Scale.of(request), budget)

    def allows(self, distance: Any) -> Any:
        """Whether a change of this size, or each in an array of them, fits the budget."""
        return distance <= max(self.epsilon, LEAST_SIZE) * (1 + 1e-9)

    def __str__(self) -> str:
        return self.scale.amount(self.epsilon) + self.scale.conditions


def tests_robustness(request: Mapping[str, Any]) -> bool:
    """Whether an attack's failure says anything: only if any wrong class would do, and it knows of the defence."""
    return "target" not in request and request.get("adaptive") is not False
