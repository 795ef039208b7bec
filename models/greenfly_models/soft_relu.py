"""Gives ReLU a smooth derivative, and leaves its output as it is.

A gradient then depends less on which of this model's units happen to be on, so it carries over to other models far
better (Wang et al., "Rethinking the Backward Propagation for Adversarial Transferability").
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

_WIDTH = 0.3  # Of the step from 0 to 1, as a share of the mean size of one image's inputs to that layer.

softening = ContextVar("softening", default=False)
"""For the fast forms of a model, whose ReLUs cannot be intercepted."""


def soft_slope(inputs: Tensor) -> Tensor:
    width = _WIDTH * inputs.abs().mean(tuple(range(1, inputs.dim())), keepdim=True)
    return (inputs / width.clamp_(min=1e-30)).sigmoid_()


class _SoftRelu(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "").partition(".")[0]
        if name not in ("relu", "relu_") or not (softening.get() and args and args[0].requires_grad):
            return function(*args, **kwargs or {})
        plain = (inputs := args[0]).detach()
        output = plain.relu().addcmul(soft_slope(plain), inputs - plain)
        return inputs.copy_(output) if name == "relu_" or (kwargs or {}).get("inplace") else output


@contextmanager
def soft_relus(soft: bool = True) -> Iterator[None]:
    """Applies to the forward passes inside it, whenever their backward passes run."""
    token = softening.set(soft)
    try:
        with _SoftRelu() if soft else nullcontext():
            yield
    finally:
        softening.reset(token)
