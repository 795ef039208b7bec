"""Picks the fastest form of a model that gives the stock model's answers on this hardware."""

import logging
import re
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, fx, nn

from greenfly_models.adapter import Contiguous
from greenfly_models.classifier import Network
from greenfly_models.devices import has_fast_bfloat16
from greenfly_models.fast.cuda_graphs import Graphed
from greenfly_models.fast.plan import Plan
from greenfly_models.fast.redirect import Redirected
from greenfly_models.fast.rewrite import rewrite
from greenfly_models.precision import float32_precision

_LOGIT_TOLERANCE = 2e-4  # Well inside the margin that success needs.
_MIN_GRADIENT_COSINE = 0.99

log = logging.getLogger(__name__)


def tune(model: nn.Module, example: Tensor, backward_dtype: torch.dtype | None = None) -> nn.Module:
    """Returns the fastest form of a frozen `model` that agrees with it on `example`, which `example_images` gives."""
    best: nn.Module = Contiguous(model)
    expected = _answers(best, example)

    def attempt(stage: str, build: Callable[[], nn.Module]) -> bool:
        nonlocal best
        try:
            candidate = build()
            _check(_answers(candidate, example), expected)
            if isinstance(candidate, Plan | Redirected) and candidate.backward_dtype != torch.float32:
                _answers(candidate.low_precision, example[:1])  # It only has to run, as it decides nothing.
            best = candidate
            return True
        except Exception as error:  # A user's model can do anything.
            log.info("Running without %s: %s", stage, re.split(r"\n|\. ", str(error))[0] or type(error).__name__)
            return False

    if not attempt("graph rewriting", partial(rewrite, model)):
        attempt("channels-last", lambda: model)
    if example.device.type == "cpu":
        dtype = backward_dtype or (torch.bfloat16 if has_fast_bfloat16(example.device) else torch.float32)
        if isinstance(best, fx.GraphModule) and _has_convolutions_to_gain(best):
            attempt("a plan", partial(Plan, best, example[:1], dtype))
        # Without bfloat16, the detour can cost more than it gains.
        if not isinstance(best, Plan) and dtype == torch.bfloat16:
            attempt("the CPU kernels", partial(Redirected, best, dtype))
    if not isinstance(best, Plan | Redirected | Contiguous) and not attempt(
        "channels-last weights", partial(_laid_out, best)
    ):
        _laid_out(best, torch.contiguous_format)
    if example.is_cuda:
        attempt("CUDA graphs", partial(Graphed, best))
    return best


def speed_ups_of(tuned: nn.Module) -> list[str]:
    """Names the stages that `tune` kept. With none, the model runs as its authors wrote it."""
    if isinstance(tuned, Graphed):
        return [*speed_ups_of(tuned.model), "CUDA graphs"]
    if isinstance(tuned, Plan | Redirected):
        earlier = ["graph rewriting"] if isinstance(tuned, Plan) else speed_ups_of(tuned.model)
        return [*earlier, "CPU kernels", *["bfloat16"] * (tuned.backward_dtype == torch.bfloat16)]
    return ["graph rewriting"] if isinstance(tuned, fx.GraphModule) else []


def _laid_out(model: nn.Module, layout: torch.memory_format = torch.channels_last) -> nn.Module:
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.contiguous(memory_format=layout)
    return model


def _has_convolutions_to_gain(network: fx.GraphModule) -> bool:
    return sum(isinstance(layer, nn.Conv2d) for layer in network.modules()) > 1


def _answers(model: Network, example: Tensor) -> tuple[Tensor, Tensor]:
    example = example.detach().requires_grad_()
    with torch.enable_grad(), float32_precision(exact=True):
        logits = model(example)
        (gradient,) = torch.autograd.grad(logits[:, 0].sum(), example)
    return logits.detach(), gradient


def _check(answers: tuple[Tensor, Tensor], expected: tuple[Tensor, Tensor]) -> None:
    if not torch.allclose(answers[0], expected[0], rtol=0, atol=_LOGIT_TOLERANCE):
        raise ValueError("it changes the logits")
    found, wanted = (each[1].flatten().cpu().double() for each in (answers, expected))
    if not found @ wanted >= _MIN_GRADIENT_COSINE * found.norm() * wanted.norm() or found.any() != wanted.any():
        raise ValueError("it changes the gradient")
