"""A model that masks its gradients: they are zero everywhere, though it is hardly more robust than `mnist_cnn`."""

from torch import nn

from greenfly_models.sources.builtin import stock_model


class Posterised(nn.Module):
    def forward(self, images):
        return (15 * images).round() / 15


def mnist_masked():
    return nn.Sequential(Posterised(), stock_model("mnist_cnn"))
