"""Warnings of gradient masking: the usual signs that a model only seems robust."""

from collections.abc import Iterator, Sequence
from itertools import permutations

from greenfly.schemas.evaluation_results import AttackSummary
from greenfly.schemas.requests import AttackRequest

_HUGE_LINF = 0.5
_SAME_THREAT = ("norm", "epsilon", "target", "defence", "adaptive", "resolution", "survive")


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
        if rate < 1 and (attack.unbounded or huge) and request.adaptive is not False:
            yield (
                f"{name} succeeded on only {rate:.1%} with {'a huge' if huge else 'no limit on'} ε, where success "
                "should reach 100%. It needs more steps, or the gradients mislead it."
            )
        if (summary.unaware_success_rate or 0) > rate:
            yield f"{name} did better without knowing of the defence, so its adaptive figure is too low."
    for one, other in permutations(range(len(requests)), 2):
        winner, loser = requests[one].parameters, requests[other].parameters
        comparable = all(summaries[one].request.get(key) == summaries[other].request.get(key) for key in _SAME_THREAT)
        iterative = loser.kind == "budget" and loser.needs == "gradients" and loser.most_gradients > 1
        if comparable and iterative and (summaries[one].success_rate or 0) > (summaries[other].success_rate or 0):
            beat = f"{names[one]} beat {names[other]} at the same ε."
            if winner.needs != "gradients":
                yield f"{beat} When a search that takes no gradients wins, they are masked or the steps are too few."
            elif winner.most_gradients == 1:
                yield f"{beat} When one step beats many, the gradients are masked or the steps are too short."
    if stood:
        yield (
            f"Success did not reach 100% at a huge ε: {stood} of the first images stood against PGD with "
            "ε 1, which may replace the whole image. The gradients are masked, so robust accuracy is overstated."
        )
