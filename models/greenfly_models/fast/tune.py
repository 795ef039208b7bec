"""Picks the fastest form of a model that gives the stock model's answers on this hardware."""

import logging
import re
from collections.abc import Callable
from copy import deepcopy
from functools import partial

import torch
from torch import Tensor, fx, nn

from greenfly_models.classifier import example_images
from greenfly_models.devices import has_fast_bfloat16
from greenfly_models.fast.cuda_graphs import Graphed
from greenfly_models.fast.plan import Plan
from greenfly_models.fast.rewrite import rewrite
from greenfly_models.precision import float32_precision

_LOGIT_TOLERANCE = 2e-4  # Well inside the margin that success needs.
_MIN_GRADIENT_COSINE = 0.99

log = logging.getLogger(__name__)


class Contiguous(nn.Module):
    """Gives a model contiguous input, as one that calls `view` on its activations fails in channels-last."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.model(images.contiguous())
        return logits


def accelerate(model: nn.Module, images: Tensor) -> nn.Module:
    """Returns a frozen copy of a model that has the same logits and faster input gradients. It cannot be trained.

    Args:
        model: Takes float32 pixels in [0, 1] and returns logits. It is left as it was.
        images: An N×C×H×W batch of the size, and on the device, that the copy will be given.
    """
    return tune(deepcopy(model).eval().requires_grad_(False), example_images(images.shape[1:], images.device))


def tune(model: nn.Module, example: Tensor, backward_dtype: torch.dtype | None = None) -> nn.Module:
    """`model` is frozen, in eval mode and on the example's device. Each stage is kept only if it agrees with it."""
    best: nn.Module = Contiguous(model)
    expected = _answers(best, example)
    example = example.contiguous(memory_format=torch.channels_last)

    def attempt(stage: str, build: Callable[[], nn.Module]) -> None:
        nonlocal best
        try:
            candidate = build()
            _check(_answers(candidate, example), expected)
            best = candidate
        except Exception as error:  # A user's model can do anything.
            log.info("Running without %s: %s", stage, re.split(r"\n|\. ", str(error))[0] or type(error).__name__)

    attempt("channels-last", lambda: model)
    # Tried even if that failed, as it may replace the layer at fault.
    attempt("graph rewriting", partial(rewrite, model))
    if example.device.type == "cpu" and isinstance(best, fx.GraphModule) and _has_convolutions_to_gain(best):
        dtype = backward_dtype or (torch.bfloat16 if has_fast_bfloat16(example.device) else torch.float32)
        attempt("the CPU kernels", partial(Plan, best, example, dtype))
    if not isinstance(best, Plan | Contiguous):
        for layer in best.modules():
            if isinstance(layer, nn.Conv2d):
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
    if example.is_cuda:
        attempt("CUDA graphs", partial(Graphed, best))
    return best


def _has_convolutions_to_gain(network: fx.GraphModule) -> bool:
    return sum(isinstance(layer, nn.Conv2d) for layer in network.modules()) > 1


def _answers(model: nn.Module, example: Tensor) -> tuple[Tensor, Tensor]:
    example = example.detach().requires_grad_()
    with torch.enable_grad(), float32_precision(exact=True):
        logits = model(example)
        (gradient,) = torch.autograd.grad(logits[:, 0].sum(), example)
    return logits.detach(), gradient


def _check(answers: tuple[Tensor, Tensor], expected: tuple[Tensor, Tensor]) -> None:
    if not torch.allclose(answers[0], expected[0], rtol=0, atol=_LOGIT_TOLERANCE):
        raise ValueError("it changes the logits")
    found, wanted = answers[1].flatten().double(), expected[1].flatten().double()
    if not found @ wanted >= _MIN_GRADIENT_COSINE * found.norm() * wanted.norm() or found.any() != wanted.any():
        raise ValueError("it changes the gradient")
