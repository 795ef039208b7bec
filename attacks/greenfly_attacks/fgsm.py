"""The fast gradient sign method: Goodfellow, Shlens and Szegedy, "Explaining and Harnessing Adversarial Examples"."""

from greenfly.parameters import Fgsm, whole_levels
from greenfly_attacks.problem import Problem, Search


def fgsm(problem: Problem, parameters: Fgsm) -> Search:
    start = problem.forward(problem.originals, problem.open)
    gradient = start.gradient(problem.goal.cross_entropy_weights(start.logits))
    yield 1, 1
    return problem.clip(whole_levels(parameters.epsilon) * gradient.sign())
