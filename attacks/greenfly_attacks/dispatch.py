"""Runs an attack, given its parameters."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from greenfly.schemas import parameters as schemas
from greenfly_attacks.custom import CustomAttack
from greenfly_attacks.methods import (
    apgd,
    auto,
    black_box,
    corrupt,
    cw,
    ddn,
    decision,
    deepfool,
    fgsm,
    fmn,
    jsma,
    lattice,
    patch,
    pgd,
    sigma_zero,
    spatial,
    square,
    transfer,
)
from greenfly_attacks.quantise import quantise
from greenfly_attacks.search.state import Search, Unrounded
from greenfly_attacks.steps import Run, Steps

METHODS: dict[type[schemas.Parameters], Callable[[Search, Any], Steps[Tensor | Unrounded]]] = {
    schemas.Lattice: lattice.lattice,
    schemas.Fgsm: fgsm.fgsm,
    schemas.Bim: pgd.bim,
    schemas.Pgd: pgd.pgd,
    schemas.Jsma: jsma.jsma,
    schemas.Cw: cw.cw,
    schemas.Deepfool: deepfool.deepfool,
    schemas.Ddn: ddn.ddn,
    schemas.Apgd: apgd.apgd,
    schemas.Square: square.square,
    schemas.Auto: auto.auto,
    schemas.Fmn: fmn.fmn,
    schemas.SigmaZero: sigma_zero.sigma_zero,
    schemas.Transfer: transfer.transfer,
    schemas.Decision: decision.decision,
    schemas.BlackBox: black_box.black_box,
    schemas.Patch: patch.patch,
    schemas.Spatial: spatial.spatial,
    schemas.Corrupt: corrupt.corrupt,
}


def run_method(search: Search, parameters: schemas.Parameters) -> Steps[Tensor]:
    """Returns N×D levels, not yet verified. Images that were adversarial already come back unchanged."""
    if not search.needs_attack.any() or (isinstance(parameters, schemas.Budget) and not parameters.epsilon):
        return search.originals
    if parameters.kind == "minimal":
        search.aim_past_rounding(getattr(parameters, "confidence", 0))
    custom = parameters if isinstance(parameters, CustomAttack) else None
    run, planned = Run(custom.run(search) if custom else METHODS[type(parameters)](search, parameters)), 1
    for done, planned in run:
        yield done, planned
    found = run.result
    images = (yield from quantise(search, found, parameters.norm, planned)) if isinstance(found, Unrounded) else found
    return torch.where(search.needs_attack, images, search.originals)
