"""Runs an attack by its parameters."""

from collections.abc import Callable
from typing import Any

import torch

from greenfly.parameters import Parameters
from greenfly_attacks.apgd import apgd
from greenfly_attacks.auto import auto
from greenfly_attacks.cw import cw
from greenfly_attacks.ddn import ddn
from greenfly_attacks.deepfool import deepfool
from greenfly_attacks.fgsm import fgsm
from greenfly_attacks.fmn import fmn
from greenfly_attacks.jsma import jsma
from greenfly_attacks.lattice import lattice
from greenfly_attacks.pgd import pgd
from greenfly_attacks.problem import Problem, Search
from greenfly_attacks.sigma_zero import sigma_zero
from greenfly_attacks.square import square

SEARCHES: dict[str, Callable[[Problem, Any], Search]] = {
    "lattice": lattice,
    "fgsm": fgsm,
    "bim": pgd,
    "pgd": pgd,
    "jsma": jsma,
    "cw": cw,
    "deepfool": deepfool,
    "ddn": ddn,
    "apgd": apgd,
    "square": square,
    "auto": auto,
    "fmn": fmn,
    "sigma_zero": sigma_zero,
}


def search(problem: Problem, parameters: Parameters) -> Search:
    """Unverified. Images that were adversarial already come back unchanged."""
    images = problem.originals
    if problem.open.any():
        images = torch.where(problem.open, (yield from SEARCHES[parameters.name](problem, parameters)), images)
    problem.release()
    return images
