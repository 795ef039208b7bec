"""Runs an attack by its parameters."""

from collections.abc import Callable
from typing import Any

import torch

from greenfly.parameters import Parameters
from greenfly_attacks.cw import cw
from greenfly_attacks.ddn import ddn
from greenfly_attacks.deepfool import deepfool
from greenfly_attacks.fgsm import fgsm
from greenfly_attacks.jsma import jsma
from greenfly_attacks.lattice import lattice
from greenfly_attacks.pgd import pgd
from greenfly_attacks.problem import Problem, Search

SEARCHES: dict[str, Callable[[Problem, Any], Search]] = {
    "lattice": lattice,
    "fgsm": fgsm,
    "bim": pgd,
    "pgd": pgd,
    "jsma": jsma,
    "cw": cw,
    "deepfool": deepfool,
    "ddn": ddn,
}


def search(problem: Problem, parameters: Parameters) -> Search:
    """Returns N×H×W×C uint8 pixels, unverified. Images that were adversarial already come back unchanged."""
    images = problem.originals
    if problem.open.any():
        images = torch.where(problem.open, (yield from SEARCHES[parameters.name](problem, parameters)), images)
    problem.release()
    return images.to(torch.uint8).view(-1, *problem.shape)
