"""A training run that is small enough for its checkpoint to be kept."""

import torch
from torch import nn

RECIPE = {"epochs": 3, "batch_size": 8, "stored_size": 8, "zoom": 1, "degrees": 0, "shift": 0, "flip": False}
RECIPE |= {"colour": 0, "adversarial_epochs": 1, "largest_l2": 1}


def run(fit, network_class, recipe_class, checkpoint, report):
    torch.manual_seed(0)
    network = network_class([nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Conv2d(2, 2, 3), nn.ReLU()], [32, 4, 2])
    images, labels = torch.randint(256, (16, 1, 8, 8), dtype=torch.uint8), torch.arange(16) % 2
    options = {"input_size": 8, "checkpoint": checkpoint, "device": torch.device("cpu"), "report": report}
    return fit(network, images, labels, recipe=recipe_class(**RECIPE), **options)
