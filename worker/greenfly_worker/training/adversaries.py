"""Adversarial training replaces each batch with an attack on it."""

from typing import Literal

import torch
from torch import Tensor, nn

from greenfly.parameters import LEVELS, Ddn, Parameters, Pgd
from greenfly_attacks.geometry import length, nonzero
from greenfly_attacks.problem import Problem
from greenfly_attacks.search import search
from greenfly_attacks.steps import run_to_end
from greenfly_models.devices import has_fast_bfloat16
from greenfly_worker.training.loop import Adversary

Method = Literal["pgd", "ddn"]

_WARM_UP_SHARE = 0.25  # A full budget from the first step can leave a small network guessing one class.


def adversary(method: Method, budget: float, steps: int) -> Adversary:
    """`budget` is ε in L∞ for PGD, and the largest L2 norm for DDN."""

    def perturb(network: nn.Module, images: Tensor, labels: Tensor, done: float) -> Tensor:
        radius = max(budget * min(done / _WARM_UP_SHARE, 1), 1 / LEVELS)
        parameters: Parameters = (
            Pgd(epsilon=radius, steps=steps, step_size=1.5 * radius / steps)
            if method == "pgd"
            else Ddn(initial_radius=radius, steps=steps, gamma=min(0.5 / steps, 0.5))
        )
        pixels = (images.permute(0, 2, 3, 1) * LEVELS).round()
        seeds = torch.randint(2**31, [len(images)]).tolist()
        # No claim is made about these examples, so they can be found in low precision.
        with torch.autocast(images.device.type, torch.bfloat16, enabled=has_fast_bfloat16(images.device)):
            problem = Problem(lambda batch: network(batch).float(), pixels, labels.tolist(), None, seeds)
            perturbation = run_to_end(search(problem, parameters)) - problem.originals
        if method == "ddn":
            perturbation *= (LEVELS * radius / nonzero(length(perturbation))).clamp(max=1)
        return problem.as_images(problem.originals + perturbation) / LEVELS

    return perturb
