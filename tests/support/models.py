"""Real photos as a built-in model's input, and a comparison of two forms of a model."""

import pytest
import torch
from torch.nn.functional import cosine_similarity

from greenfly.imaging.pixels import encode_png
from greenfly.imaging.preprocessing import preprocess
from greenfly.schemas.builtin import BUILTIN_MODELS
from tests.support.photos import photo, tensor_of


def batch_for(name, count=3):
    spec = BUILTIN_MODELS[name].input
    return torch.cat(
        [tensor_of(encode_png(preprocess(photo(each), spec))) for each in ("chelsea", "coffee", "rocket")[:count]]
    )


def logits_and_gradient(model, images):
    images = images.clone().requires_grad_()
    logits = model(images)
    return logits.detach(), torch.autograd.grad((logits[:, 1] - logits[:, 0]).sum(), images)[0].flatten(1)


def assert_alike(fast, stock, images):
    (logits, gradient), (expected, expected_gradient) = (logits_and_gradient(model, images) for model in (fast, stock))
    assert (logits - expected).abs().max() < 1e-4
    assert cosine_similarity(gradient, expected_gradient).min() > 0.998
    assert gradient.norm(dim=1).cpu() == pytest.approx(expected_gradient.norm(dim=1).cpu(), rel=0.02)
