"""Minimal examples hold in float16 too, and pay little for that."""

from copy import deepcopy

import pytest
import torch

from greenfly_attacks import attack
from greenfly_attacks.search.state import Search
from greenfly_models.rounding import remembered_rounding_error, rounding_error
from tests.support.datasets import crops
from tests.support.photos import tensor_of
from tests.support.toys import Toy


@pytest.fixture(scope="module")
def images():
    return torch.nn.functional.interpolate(torch.cat([tensor_of(png) for png in crops(40)]), 32, mode="area")


def scaled(model, factor):
    model = deepcopy(model)
    for weight in model.classifier[-1].parameters():
        weight *= factor
    return model


@pytest.mark.parametrize(("name", "factor"), [("lattice", 1), ("lattice", 100), ("deepfool", 100)])
def test_examples_hold_in_float16_whatever_the_scale_of_the_logits(stock, images, name, factor):
    model = scaled(stock("cifar10_cnn"), factor)
    found = attack(model, images, name, **({"candidates": 2} if name == "deepfool" else {}))
    labels, logits = found.before.argmax(1), model(found.images)
    assert found.success.all()
    assert (model.half()(found.images.half()).argmax(1) != labels).all()
    assert (logits.amax(1) - logits.gather(1, labels[:, None])[:, 0]).min() > 0.003 * factor


@pytest.mark.slow
def test_that_costs_little_l2(stock, images, monkeypatch):
    safe = attack(stock("cifar10_cnn"), images).norms["l2"]
    monkeypatch.setattr(Search, "aim_past_rounding", lambda *_: None)
    assert safe.mean() < 1.03 * attack(stock("cifar10_cnn"), images).norms["l2"].mean()


@pytest.mark.slow
def test_the_simulated_error_is_that_of_real_float16(stock, images):
    model = stock("cifar10_cnn")
    examples = attack(model, images).images
    logits = model(examples)
    real = (deepcopy(model).half()(examples.half()) - logits).gather(1, logits.topk(2).indices).diff().std()
    assert 0.5 < rounding_error(model, images) / real < 2


def test_it_is_measured_again_when_the_weights_change(stock, images):
    model = deepcopy(stock("cifar10_cnn"))
    attack(model, images[:1])
    model.load_state_dict((changed := scaled(model, 100)).state_dict())
    assert torch.equal(attack(model, images[:8]).images, attack(changed, images[:8]).images)


def test_a_served_models_rounding_error_is_measured_once_for_each_fingerprint(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    model, like = Toy().float(), torch.empty(0, 3, 8, 8)
    first = remembered_rounding_error("a", model, like)
    model.scale = 100
    again, other = (remembered_rounding_error(fingerprint, model, like) for fingerprint in "ab")
    assert 0 < first == again < other / 10
