"""Adversarial training replaces each batch with an attack on it."""

from typing import Literal

import torch
from torch import Tensor, nn

from greenfly.schemas.parameters import LEVELS, Ddn, Parameters, Pgd, whole_levels
from greenfly_attacks.dispatch import run_method
from greenfly_attacks.search.model_access import ModelAccess
from greenfly_attacks.search.state import Search
from greenfly_attacks.steps import run_to_end
from greenfly_attacks.threats.geometry import row_norm, safe_divisor
from greenfly_attacks.transforms.expectation import Transform, TransformedModel
from greenfly_attacks.transforms.photo import PhotoPipeline
from greenfly_models.classifier import Classifier
from greenfly_models.devices import has_fast_bfloat16
from greenfly_training.loop import Adversary

Method = Literal["pgd", "ddn"]

_WARM_UP_SHARE = 0.25  # A full budget from the first step can leave a small network guessing one class.


def adversary(method: Method, budget: float, steps: int) -> Adversary:
    """Returns the attack to train on. `budget` is ε in L∞ for PGD, and the largest L2 norm for DDN."""

    def perturb(network: nn.Module, images: Tensor, labels: Tensor, done: float) -> Tensor:
        radius = max(budget * min(done / _WARM_UP_SHARE, 1), 1 / LEVELS)
        parameters: Parameters = (
            Pgd(epsilon=whole_levels(radius) / LEVELS, steps=steps, step_size=1.5 * radius / steps)
            if method == "pgd"
            else Ddn(initial_radius=radius, steps=steps, gamma=min(0.5 / steps, 0.5))
        )
        photos = PhotoPipeline(list((images.permute(0, 2, 3, 1) * LEVELS).round().byte().cpu().numpy()))
        model = TransformedModel(Classifier(lambda batch: network(batch).float(), [], images.device), Transform())
        seeds = torch.randint(2**31, [len(images)]).tolist()
        # No claim is made about these examples, so they are found in low precision and are not verified.
        with torch.autocast(images.device.type, torch.bfloat16, enabled=has_fast_bfloat16(images.device)):
            search = Search(ModelAccess(model, photos, seeds), labels.tolist())
            perturbation = run_to_end(run_method(search, parameters)) - search.originals
        if method == "ddn":
            perturbation *= (LEVELS * radius / safe_divisor(row_norm(perturbation))).clamp(max=1)
        return search.batch.as_images(search.originals + perturbation) / LEVELS

    return perturb
