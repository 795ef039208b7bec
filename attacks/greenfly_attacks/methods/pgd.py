"""Projected gradient ascent on the cross-entropy.

BIM: Kurakin, Goodfellow and Bengio, "Adversarial Examples in the Physical World".
PGD: Madry et al., "Towards Deep Learning Models Resistant to Adversarial Attacks".
"""

import torch
from torch import Tensor

from greenfly.schemas.parameters import Bim, Pgd
from greenfly_attacks.search.ascent import projected_ascent
from greenfly_attacks.search.state import Search
from greenfly_attacks.steps import Steps
from greenfly_attacks.threats.balls import ball_of


def bim(search: Search, parameters: Bim | Pgd, random_starts: int = 0) -> Steps[Tensor]:
    ball = ball_of(search.batch, parameters)

    def step(images: Tensor, gradient: Tensor) -> Tensor:
        return torch.add(images, ball.steepest(gradient), alpha=ball.unit * (parameters.step_size or 0))

    return projected_ascent(search, ball, parameters, search.goal.cross_entropy_weights, step, random_starts)


def pgd(search: Search, parameters: Pgd) -> Steps[Tensor]:
    return bim(search, parameters, parameters.restarts)
