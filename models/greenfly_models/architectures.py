"""The small networks that Greenfly trains. Each takes pixels in [0, 1] and returns logits."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import Tensor, nn

FLOWER_POSITIONS = 16 * 16


class ConvNet(nn.Module):
    def __init__(self, features: Sequence[nn.Module], widths: list[int], pooled: bool = False) -> None:
        super().__init__()
        dense = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
        self.features = nn.Sequential(*features)
        self.classifier = nn.Sequential(*dense[:-1])
        self.pooled = pooled

    def forward(self, images: Tensor) -> Tensor:
        features = self.features(images)
        logits: Tensor = self.classifier(features.mean((2, 3)) if self.pooled else features.flatten(1))
        return logits


def flower_cnn(pooled: bool = True) -> ConvNet:
    """Pooled, the first dense layer is tied across the 16×16 positions: 2 MB of weights instead of 134."""
    features = [
        layer
        for inputs, outputs in pairwise([3, 64, 128, 256])
        for layer in (nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
    ]
    return ConvNet(features, [256 if pooled else 256 * FLOWER_POSITIONS, 512, 5], pooled)


def mnist_cnn() -> ConvNet:
    return ConvNet([*_block(1, 32), *_block(32, 64)], [64 * 4 * 4, 200, 200, 10])


def cifar10_cnn() -> ConvNet:
    return ConvNet([*_block(3, 64), *_block(64, 128)], [128 * 5 * 5, 256, 256, 10])


def _block(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3), nn.ReLU(), nn.Conv2d(outputs, outputs, 3), nn.ReLU(), nn.MaxPool2d(2)]


def plain_state_dict(network: ConvNet) -> dict[str, Tensor]:
    """The weights of the equal network without pooling."""
    state = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
    if network.pooled:
        tied = state["classifier.0.weight"] / FLOWER_POSITIONS
        state["classifier.0.weight"] = tied.repeat_interleave(FLOWER_POSITIONS, dim=1)
    return state


ARCHITECTURES: dict[str, Callable[[], ConvNet]] = {
    "flower_cnn": flower_cnn,
    "mnist_cnn": mnist_cnn,
    "cifar10_cnn": cifar10_cnn,
}
