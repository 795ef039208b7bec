"""The real FlowerCNN, with a fault to trigger."""

import os
import signal

import torch
from torch import nn

from greenfly_models.sources.builtin import stock_model

KILLS, RAISES, BREAKS_THE_DEVICE = (255, 0, 255), (0, 255, 255), (255, 255, 0)
LARGEST_BATCH = 2


class Faulty(nn.Module):
    def __init__(self):
        super().__init__()
        self.network = stock_model("flower_cnn")

    def forward(self, images):
        corners = [tuple(corner) for corner in (images[:, :, 0, 0] * 255).round().int().tolist()]
        if KILLS in corners:
            os.kill(os.getpid(), signal.SIGKILL)
        if BREAKS_THE_DEVICE in corners:
            raise torch.AcceleratorError("an illegal memory access")
        if RAISES in corners:
            raise RuntimeError("a faulty image")
        return self.network(images)


class Hungry(Faulty):
    def forward(self, images):
        if len(images) > LARGEST_BATCH:
            torch.empty(2**60, dtype=torch.uint8)
        return self.network(images)


class Masked(Faulty):
    """Rounds its input, so that its gradient is zero."""

    def forward(self, images):
        return self.network((images * 255).round() / 255)


class LabelsOnly(Faulty):
    def forward(self, images):
        return self.network(images).argmax(1)
