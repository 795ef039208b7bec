"""Warnings of gradient masking: the usual signs that a model only seems robust."""

import math
from collections.abc import Iterator, Sequence
from itertools import permutations

from greenfly.schemas.evaluation_results import AttackSummary
from greenfly.schemas.requests import AttackRequest
from greenfly.schemas.threats import WEB

_HUGE_LINF = 0.5
_SAME_CONDITIONS = ("norm", "target", "defence", "adaptive", "resolution", "survive", "region")
_MASKED = "the gradients are masked"
_WHY_SHORT = {
    True: "It needs more steps, or the gradients mislead it.",
    False: "It found no image to start from that fools the model, or with a target none of that class.",
}


def warnings(
    requests: Sequence[AttackRequest], summaries: Sequence[AttackSummary], zero_gradients: Sequence[int], stood: int
) -> Iterator[str]:
    """Each sequence has an entry for each attack. `stood` counts the images that even PGD at ε 1 did not fool."""
    names = [f"Attack {number} ({request.parameters.name})" for number, request in enumerate(requests, 1)]
    for name, request, summary, zeros in zip(names, requests, summaries, zero_gradients, strict=True):
        attack, rate = request.parameters, summary.success_rate
        if rate is None:
            yield f"{name} had no correctly classified image to attack. Check that the labels suit the model."
            continue
        if zeros:
            yield (
                f"{name} met a zero gradient on {zeros} of its tries. The model hides its gradients, "
                "so these failures say nothing of its robustness."
            )
        huge = attack.norm == "linf" and getattr(attack, "epsilon", 0) >= _HUGE_LINF and attack.most_gradients > 1
        unhindered = request.adaptive is not False and not request.region and request.survive != WEB
        if rate < 1 and (attack.unbounded or huge) and unhindered:
            yield (
                f"{name} succeeded on only {rate:.1%} with {'a huge' if huge else 'no limit on'} ε, where success "
                f"should reach 100%. {_WHY_SHORT[attack.needs == 'gradients']}"
            )
        if (summary.unaware_success_rate or 0) > rate:
            yield f"{name} did better without knowing of the defence, so its adaptive figure is too low."
    for one, other in permutations(range(len(requests)), 2):
        winner, loser = requests[one].parameters, requests[other].parameters
        if (
            loser.needs != "gradients"
            or loser.kind == "physical"
            or any(summaries[one].request.get(key) != summaries[other].request.get(key) for key in _SAME_CONDITIONS)
        ):
            continue
        beat, iterative = f"{names[one]} beat {names[other]}", loser.most_gradients > 1
        if winner.needs != "gradients" and iterative and (where := _beats(summaries[one], summaries[other])):
            yield f"{beat} {where}. When a search that takes no gradients wins, {_MASKED} or the steps are too few."
        elif winner.most_gradients == 1 and iterative and loser.kind == "budget":
            same_budget = summaries[one].request.get("epsilon") == summaries[other].request["epsilon"]
            if same_budget and (where := _beats(summaries[one], summaries[other])):
                yield f"{beat} {where}. When one step beats many, {_MASKED} or the steps are too short."
    if stood:
        yield (
            f"Success did not reach 100% at a huge ε: {stood} of the first images stood against PGD with "
            "ε 1, which may replace the whole image. The gradients are masked, so robust accuracy is overstated."
        )


def _beats(winner: AttackSummary, loser: AttackSummary) -> str | None:
    """Says in what way the `winner` did better, if it did and had no larger budget. They have the same norm."""
    budgets = [each.request["epsilon"] for each in (winner, loser) if "epsilon" in each.request]
    if not budgets:
        return "in the median norm" if (winner.median_norm or math.inf) < (loser.median_norm or math.inf) else None
    if budgets[0] > (budget := budgets[-1]):
        return None

    def success(summary: AttackSummary) -> float:
        if summary.request.get("epsilon", math.inf) <= budget:
            return summary.success_rate or 0
        return max(point.success_rate for point in summary.curve if point.epsilon <= budget * (1 + 1e-9))

    return "at the same ε" if success(winner) > success(loser) else None
