"""The result of comparing two evaluations."""

from typing import Literal

from pydantic import BaseModel, Field

from greenfly.schemas.evaluation_results import OnScale, Provenance
from greenfly.schemas.formatting import NORM_NAMES, counted, percent, size
from greenfly.schemas.threats import Threat

SIGNIFICANCE = 0.05


class Difference(OnScale):
    a: float
    b: float
    difference: float = Field(description="b − a, so it is positive where B is the more robust.")
    interval: tuple[float, float] = Field(description="Of the difference, at 95%.")
    p: float = Field(description="Two-sided, and corrected by Holm's method for all the comparison's tests.")

    @property
    def winner(self) -> str | None:
        return None if self.p >= SIGNIFICANCE else "b" if self.difference > 0 else "a"


class ThreatDifference(Difference):
    """`a` and `b` are robust accuracies."""

    epsilon: float
    only_a: int = Field(description="Images that are robust in A alone.")
    only_b: int

    def cells(self) -> list[str]:
        low, high, difference = (f"{100 * each:+.1f}" for each in (*self.interval, self.difference))
        name = f"Robust accuracy at {Threat(self.scale, self.epsilon)}"
        return [name, percent(self.a), percent(self.b), f"{difference} points", f"{low} to {high}"]


class DistanceDifference(Difference):
    """`a` and `b` are mean distances over all images. A misclassified image is at 0."""

    def cells(self) -> list[str]:
        low, high, difference = ("+-"[x < 0] + size(abs(x), self.norm) for x in (*self.interval, self.difference))
        name = f"Mean distance in {NORM_NAMES[self.norm]}{self.scale.conditions}"
        return [name, size(self.a, self.norm), size(self.b, self.norm), difference, f"{low} to {high}"]


class Comparison(BaseModel):
    verdict: Literal["a", "b", "undecided"] = Field(description="The more robust model.")
    images: int
    threats: list[ThreatDifference]
    distances: list[DistanceDifference]
    attacks: list[str] = Field(description="Those that both evaluations ran. No others are compared.")
    provenance: dict[str, Provenance] = Field(description="Of `a` and of `b`.")
    warnings: list[str]

    @property
    def differences(self) -> list[ThreatDifference | DistanceDifference]:
        return [*self.threats, *self.distances]

    def sentence(self) -> str:
        a, b = (f"{side.upper()} ({self.provenance[side].model})" for side in "ab")
        images = f"On the same {counted(self.images, 'image')}"
        if self.verdict != "undecided":
            return f"{images}, {a if self.verdict == 'a' else b} is more robust than {b if self.verdict == 'a' else a}."
        if any(each.winner for each in self.differences):
            return f"{images}, {a} is more robust in some respects, and {b} in others."
        return f"{images}, no difference between {a} and {b} is significant. That does not show that they are equal."

    def overview(self) -> list[list[str]]:
        """Returns a heading and a row for each test."""
        rows = [
            [*each.cells(), "< 0.001" if each.p < 0.001 else f"{each.p:.2g}", (each.winner or "–").upper()]
            for each in self.differences
        ]
        return [["measure", "A", "B", "B − A", "95% interval", "p", "more robust"], *rows]
