"""Pairs two evaluations by image, on the attacks that both ran."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from greenfly.comparison.runs import SavedRun, attack_key
from greenfly.comparison.statistics import compare_distances, compare_shares, holm
from greenfly.errors import InvalidInput
from greenfly.schemas.comparisons import Comparison, DistanceDifference, ThreatDifference
from greenfly.schemas.formatting import counted, settings
from greenfly.schemas.threats import Scale, Threat, tests_robustness


def shared_attacks(a: SavedRun, requests: Iterable[Mapping[str, Any]]) -> dict[str, Mapping[str, Any]]:
    """Returns those of the `requests` that `a` ran too. Raises unless one of them tests robustness."""
    shared = {key: request for request in requests if (key := attack_key(request)) in a.requests}
    if not any(map(tests_robustness, shared.values())):
        raise InvalidInput(
            "The two evaluations share no untargeted attack, so they cannot be compared. Run both with the same "
            f"attacks, budgets and defence. The first ran: {'; '.join(map(_name, a.requests.values()))}."
        )
    return shared


class Pair:
    def __init__(self, a: SavedRun, b: SavedRun) -> None:
        if a.provenance.dataset != b.provenance.dataset:
            one, other = (f"{counted(run.result.images, 'image')} of {run.provenance.dataset_name}" for run in (a, b))
            raise InvalidInput(
                f"The evaluations are of different datasets: {one}, and {other}. Their images or labels differ. Run "
                "both on the same files, with the same limit."
            )
        self.runs, self._shared = (a, b), shared_attacks(a, b.requests.values())
        testing = list(filter(tests_robustness, self._shared.values()))
        self.threats = list(dict.fromkeys(filter(None, map(Threat.of, testing))))
        self.minimal = list(dict.fromkeys(Scale.of(request) for request in testing if not Threat.of(request)))

    def distances(self, scale: Scale) -> list[NDArray[np.float64]]:
        """Returns each image's distance in A and in B, over the shared attacks whose files lie on this `scale`."""
        keys = [
            key
            for key, request in self._shared.items()
            if scale.admits(Scale.of(request)) and request.get("defence") == scale.defence
        ]
        return [run.distances(keys, scale.norm) for run in self.runs]

    def robust(self, threat: Threat) -> list[NDArray[np.bool_]]:
        return [~threat.allows(each) for each in self.distances(threat.scale)]

    def compare(self) -> Comparison:
        threats = [
            ThreatDifference(**each.scale._asdict(), epsilon=each.epsilon, **compare_shares(*self.robust(each)))
            for each in self.threats
        ]
        distances = [
            DistanceDifference(**each._asdict(), **compare_distances(*self.distances(each))) for each in self.minimal
        ]
        tests = [*threats, *distances]
        for test, p in zip(tests, holm([test.p for test in tests]), strict=True):
            test.p = p
        winners, (a, b) = {test.winner for test in tests} - {None}, self.runs
        warnings = [f"{side}: {text}" for side, run in (("A", a), ("B", b)) for text in run.result.warnings]
        if a.provenance.preprocessing["size"] != b.provenance.preprocessing["size"]:
            warnings.append("The models' inputs differ in size, so the same budget is not quite the same change.")
        return Comparison(
            verdict="a" if winners == {"a"} else "b" if winners == {"b"} else "undecided",
            images=a.result.images,
            threats=threats,
            distances=distances,
            attacks=list(map(_name, self._shared.values())),
            provenance={"a": a.provenance, "b": b.provenance},
            warnings=warnings,
        )


def _name(request: Mapping[str, Any]) -> str:
    return ", ".join(
        [
            request["attack"],
            request["norm"],
            *settings(request, ("epsilon", "steps", "target", "defence", "survive", "region")),
        ]
    )
