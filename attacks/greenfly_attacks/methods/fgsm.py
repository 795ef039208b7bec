"""The fast gradient sign method: Goodfellow, Shlens and Szegedy, "Explaining and Harnessing Adversarial Examples"."""

from torch import Tensor

from greenfly.schemas.parameters import Fgsm, whole_levels
from greenfly_attacks.search.state import Search
from greenfly_attacks.steps import Steps


def fgsm(search: Search, parameters: Fgsm) -> Steps[Tensor]:
    start = search.forward(search.originals, search.needs_attack)
    gradient = start.gradient(search.goal.cross_entropy_weights(start.logits))
    yield 1, 1
    return search.batch.clip(whole_levels(parameters.epsilon) * gradient.sign())
