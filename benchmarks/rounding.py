"""Whether default examples hold in TF32 and float16, simulated layer by layer, and what that costs in L2."""

from copy import deepcopy
from unittest.mock import patch

import torch
from torch import nn

from benchmarks.output import table
from benchmarks.photos import as_batch, as_pngs, exactly
from benchmarks.ratios import norm_ratio
from greenfly_attacks import attack
from greenfly_attacks.search.state import Search
from greenfly_models import accelerate


def run(bench):
    rows = (
        row
        for photos in bench.each(inception_v3=100, resnet18=100, flower_cnn=200, cifar10_cnn=200, mnist_cnn=200)
        for row in bench.rows(f"rounding on {photos.description.name}", _row, photos)
    )
    header = ["model", "photos", "hold in TF32", "in float16", "with no allowance: in TF32", "in float16"]
    table("rounding", [*header, "L2 ÷ that with none"], rows)


def _rounding(model, float16):
    """TF32 rounds what products read, to the nearest of as many digits as float16 has. Float16 rounds all."""

    def rounded(values):
        return values.half().float()

    model = deepcopy(model)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear) or float16:
            for weight in (*layer.parameters(recurse=False), *layer.buffers(recurse=False)):
                weight.copy_(rounded(weight))
            layer.register_forward_pre_hook(lambda _, inputs: tuple(map(rounded, inputs)))
        if float16:
            layer.register_forward_hook(lambda _, inputs, output: rounded(output))
    return model


def _row(photos):
    images, labels = as_batch(photos.pngs), torch.tensor(photos.labels)
    fast, formats = accelerate(photos.model, images), [_rounding(photos.model, float16) for float16 in (False, True)]

    def measured():
        found = [attack(fast, batch).images for batch in images.split(4)]
        answers = (torch.cat([exactly(model, batch).argmax(1).cpu() for batch in found]) for model in formats)
        return photos.judge(as_pngs(torch.cat(found)), 0), [int((each != labels).sum()) for each in answers]

    safe, held = measured()
    with patch.object(Search, "aim_past_rounding"):
        bare, held_bare = measured()
    return f"`{photos.description.name}`", len(photos), *held, *held_bare, norm_ratio(safe, bare, digits=3)
