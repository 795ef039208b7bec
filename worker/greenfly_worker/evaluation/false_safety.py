"""The usual signs that a model only seems robust."""

from collections.abc import Iterator, Sequence
from itertools import permutations

from greenfly.evaluations.results import AttackSummary
from greenfly.parameters import ATTACKS

_HUGE_LINF = 0.5
_SAME_THREAT = ("norm", "epsilon", "target", "defence", "adaptive", "resolution", "survive")
_WITH_GRADIENTS = ("bim", "pgd", "apgd")


def warnings(attacks: Sequence[AttackSummary], zero_gradients: Sequence[int], stood_unbounded: int) -> Iterator[str]:
    named = [(f"Attack {number} ({attack.request['attack']})", attack) for number, attack in enumerate(attacks, 1)]
    for (name, attack), flat in zip(named, zero_gradients, strict=True):
        request, rate = attack.request, attack.success_rate
        if rate is None:
            yield f"{name} had no correctly classified image to attack. Check that the labels suit the model."
            continue
        if flat:
            yield (
                f"{name} met a zero gradient on {flat} of its tries. The model hides its gradients, "
                "so these failures say nothing of its robustness."
            )
        unbounded = ATTACKS[request["attack"]].kind == "minimal" and request["attack"] != "jsma"
        huge = request["norm"] == "linf" and request.get("epsilon", 0) >= _HUGE_LINF and request["attack"] != "fgsm"
        if rate < 1 and (unbounded or huge) and request.get("adaptive", True):
            yield (
                f"{name} succeeded on only {rate:.1%} with {'a huge' if huge else 'no limit on'} ε, where success "
                "should reach 100%. It needs more steps, or the gradients mislead it."
            )
        if (attack.unaware_success_rate or 0) > rate:
            yield f"{name} did better without knowing of the defence, so its adaptive figure is too low."
    for (one_name, one), (other_name, other) in permutations(named, 2):
        comparable = all(one.request.get(key) == other.request.get(key) for key in _SAME_THREAT)
        if not (comparable and other.request["attack"] in _WITH_GRADIENTS):
            continue
        stronger = (one.success_rate or 0) > (other.success_rate or 0)
        if stronger and one.request["attack"] == "square":
            yield (
                f"{one_name} beat {other_name} at the same ε. When a search that takes no gradients wins, "
                "the gradients are masked or the steps are too few."
            )
        if stronger and one.request["attack"] == "fgsm":
            yield (
                f"{one_name} beat {other_name} at the same ε. When FGSM's one step beats PGD's many, "
                "the gradients are masked or the steps are too short."
            )
    if stood_unbounded:
        yield (
            f"Success did not reach 100% at a huge ε: {stood_unbounded} of the first images stood against PGD with "
            "ε 1, which may replace the whole image. The gradients are masked, so robust accuracy is overstated."
        )
