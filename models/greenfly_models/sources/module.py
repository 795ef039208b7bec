"""A module from the user's own program, which Greenfly only borrows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from greenfly.descriptions import Preprocessing
from greenfly.errors import InvalidInput
from greenfly_models.classifier import Classifier, check
from greenfly_models.fast.tune import Contiguous

# A check costs several passes, so it is repeated only when the layers or the input have changed.
_CHECKED: WeakKeyDictionary[nn.Module, tuple[object, Classifier]] = WeakKeyDictionary()


@contextmanager
def borrowed(model: nn.Module, takes: Preprocessing | tuple[int, int, int], like: Tensor) -> Iterator[Classifier]:
    """Gives `model` as a checked classifier in eval mode, and puts its mode back afterwards.

    `takes` is its preprocessing or its C×H×W input. A model with no weights runs where the tensor `like` lies.
    """
    like = next((weight for weight in model.parameters() if weight.is_floating_point()), like[:0] / 1)
    if like.dtype not in (torch.float32, torch.float64):
        raise InvalidInput(f"The model is in {like.dtype}, whose results do not hold elsewhere. Pass model.float().")
    spec, shape = (takes, takes.shape) if isinstance(takes, Preprocessing) else (None, takes)
    network = model if hasattr(model, "low_precision") else Contiguous(model)
    modes = {layer: layer.training for layer in model.modules()}
    key = (shape, like.device, like.dtype, list(map(id, modes)))
    try:
        for layer in modes:
            layer.training = False
        with torch.inference_mode(False):
            if _CHECKED.get(model, [None])[0] != key:  # What is kept must not refer to the model.
                _CHECKED[model] = key, replace(check(network, shape, like.device, like.dtype), network=nn.Identity())
            yield replace(_CHECKED[model][1], network=network, preprocessing=spec)
    finally:
        for layer, training in modes.items():
            layer.training = training
