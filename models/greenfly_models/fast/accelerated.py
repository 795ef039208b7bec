"""The fast forms of a model that users and the library ask for."""

import logging
from copy import deepcopy

from torch import Tensor, nn

from greenfly_models.adapter import Adapter, Contiguous, find_form
from greenfly_models.classifier import Network, call, example_images
from greenfly_models.fast.tune import tune
from greenfly_models.rounding import rounding_error
from greenfly_models.soft_relu import soft_relus

# Tuning takes about as long as the fast form saves on this many passes of one image, or on this many input values.
_LEAST_PASSES, _LEAST_VALUES = 60, 9_000_000

log = logging.getLogger(__name__)


class Accelerated(nn.Module):
    """A tuned model, with the rounding error of the stock one, which can no longer be measured on it."""

    def __init__(self, model: nn.Module, example: Tensor) -> None:
        """Takes over `model`, which is frozen and returns logits. `example` is what `example_images` gives."""
        super().__init__()
        self.rounding_error = rounding_error(Contiguous(model), example)
        self.network = tune(model, example)

    def forward(self, images: Tensor) -> Tensor:
        return call(self.network, images)

    def low_precision(self, images: Tensor) -> Tensor:
        return call(self.network, images, low_precision=True)


def accelerate(model: nn.Module, images: Tensor) -> nn.Module:
    """Returns a frozen copy of a model that returns its logits, with faster input gradients. It cannot be trained.

    Args:
        model: Takes float32 pixels in [0, 1], and returns what `attack` accepts. It is left as it was.
        images: An N×C×H×W batch of the size, and on the device, that the copy will be given.
    """
    model, example = _frozen_copy(model), example_images(images.shape[1:], images.device)
    return Accelerated(Adapter(model, find_form(model, example)), example)


def _frozen_copy(model: nn.Module) -> nn.Module:
    return deepcopy(model).eval().requires_grad_(False)


class FastWhenBusy:
    """Runs the stock model until it has done enough work to repay tuning, and a tuned copy from then on.

    It counts passes and not seconds, so that the same call gives the same pixels. A model that notes its own calls, in
    an attribute or through a hook, is never replaced.
    """

    def __init__(self, model: nn.Module) -> None:
        """`model` returns logits, and is left as it was."""
        self._model, self._passes, self._state = model, 0, _state_of(model)
        self._network: Network = Contiguous(model)

    def __call__(self, images: Tensor, low_precision: bool = False) -> Tensor:
        earlier, self._passes = self._passes, self._passes + len(images)
        if earlier < max(_LEAST_PASSES, _LEAST_VALUES / images.shape[1:].numel()) <= self._passes:
            self._tune(example_images(images.shape[1:], images.device))
        return call(self._network, images, low_precision)

    def low_precision(self, images: Tensor) -> Tensor:
        return self(images, low_precision=True)

    def _tune(self, example: Tensor) -> None:
        hooked = any(layer._forward_hooks or layer._forward_pre_hooks for layer in self._model.modules())
        try:
            if not hooked and _state_of(self._model) == self._state:
                with soft_relus(False):
                    self._network = tune(_frozen_copy(self._model), example)
        except Exception as error:  # A user's model may hold something that cannot be copied.
            log.info("Running the stock model: %r", error)


def _state_of(model: nn.Module) -> list[object]:
    values = [value for layer in model.modules() for value in (*vars(layer).values(), *layer.buffers(recurse=False))]
    counts = [each._version for each in values if isinstance(each, Tensor) and not each.is_inference()]
    sizes = [len(each) for each in values if isinstance(each, list | dict | set)]
    return [counts, sizes, [each for each in values if isinstance(each, int | float)]]
