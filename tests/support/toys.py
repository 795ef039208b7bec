"""Tiny models, and every attack that has a norm, in each."""

import pytest
import torch
from torch import nn

from greenfly.schemas.parameters import ATTACKS
from greenfly_attacks import attack

SHAPE = (3, 8, 8)
VALUES = 3 * 8 * 8


PHYSICAL = [name for name, declared in ATTACKS.items() if declared.kind == "physical"]
LABEL_ONLY = [name for name, declared in ATTACKS.items() if declared.needs == "labels"]


def variants(kind=None, label_only=True):
    return [
        pytest.param({"attack": name, "norm": norm}, id=f"{name}-{norm}")
        for name, declared in ATTACKS.items()
        if kind in (None, declared.kind) and declared.kind != "physical" and (label_only or name not in LABEL_ONLY)
        for norm in declared.model_fields["norm"].annotation.__args__
    ] + [pytest.param({"attack": "apgd", "norm": "linf", "loss": "dlr"}, id="apgd-dlr")] * (kind != "minimal")


def roomy(variant):
    """Budgets under which the toy models can be fooled."""
    if ATTACKS[variant["attack"]].kind == "budget":
        variant = variant | {"epsilon": 0.2 if variant["norm"] == "linf" else 2}
    steps = {"square": 300, "black_box": 300, "decision": 120, "transfer": 20}.get(variant["attack"])
    return variant | ({"max_share": 0.5} if variant["attack"] == "jsma" else {"steps": steps} if steps else {})


def aids_for(name, model, images, targets=None):
    """What `transfer` and a targeted `decision` need beside the model. A model stands in well for itself."""
    if name == "decision" and targets is not None:
        return {"target_images": attack(model, images, "bim", targets=targets, epsilon=0.5).images}
    return {"surrogates": model} if name == "transfer" else {}


every_attack = pytest.mark.parametrize("variant", variants())
with_scores = pytest.mark.parametrize("variant", variants(label_only=False))
both_goals = pytest.mark.parametrize("targeted", [False, True], ids=["untargeted", "targeted"])


class Toy(nn.Module):
    def __init__(self, classes=5, hidden=True, scale=1.0, shift=0.0):
        super().__init__()
        torch.manual_seed(classes)
        first = [nn.Linear(VALUES, 64), nn.Tanh()] if hidden else []
        self.layers = nn.Sequential(nn.Flatten(), *first, nn.Linear(64 if hidden else VALUES, classes)).double()
        self.scale, self.shift = scale, shift

    def forward(self, images):
        return 4 * self.layers(images - 0.5) * self.scale + self.shift


def images_of(count, low=0, high=256):
    return torch.randint(low, high, (count, *SHAPE), generator=torch.Generator().manual_seed(1)).double() / 255


class Awkward(nn.Module):
    """A residual added in place, odd strides, groups and dilation; optionally, things that a plan cannot follow."""

    def __init__(self, ending):
        super().__init__()
        self.first, self.norm = nn.Conv2d(3, 8, 4, stride=3, padding=1), nn.BatchNorm2d(8)
        self.second = nn.Conv2d(8, 8, (3, 1), padding=(2, 0), dilation=2, groups=2)
        self.last, self.ending = nn.Linear(8 * 7 * 7, 4), ending

    def forward(self, images):
        features = self.norm(self.first(images)).relu()
        residual = self.second(features)
        residual += features
        if self.ending == "branch" and residual.sum() > 1e9:
            residual = -residual
        return self.last(residual.view(residual.size(0), -1) if self.ending == "view" else residual.flatten(1))
