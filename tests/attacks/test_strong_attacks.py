"""What is particular to APGD, Square and `auto`."""

import pytest
import torch
from torch import nn

from greenfly.errors import InvalidInput
from greenfly.schemas.parameters import Auto
from greenfly_attacks import attack
from greenfly_attacks.methods.apgd import _checkpoints, logit_ratio
from greenfly_attacks.search.goal import Goal
from tests.support.datasets import crops
from tests.support.photos import tensor_of
from tests.support.service import evaluate, unlabelled
from tests.support.toys import Toy, images_of

both_norms = pytest.mark.parametrize("budget", [{"norm": "linf", "epsilon": 0.15}, {"norm": "l2", "epsilon": 1.2}])


class Masked(Toy):
    def forward(self, images):
        return super().forward((images * 255).round() / 255)


class Misleading(Toy):
    """Its gradient points the wrong way."""

    def forward(self, images):
        return super().forward(2 * images.detach() - images)


class FooledInLowPrecision(Toy):
    """In low precision it has the same gradients, but never answers class 0."""

    def low_precision(self, images):
        self.low_precision_passes += 1
        return self(images) - 100 * torch.eye(5)[0]


def test_the_checkpoints_are_the_papers():
    assert list(_checkpoints(100)) == [22, 41, 57, 70, 80, 87, 93, 99]


def test_the_dlr_weights_point_along_the_losss_derivative():
    logits = torch.randn(6, 7, generator=torch.Generator().manual_seed(0), dtype=torch.float64).requires_grad_()
    ranked = logits.sort(descending=True).values
    expected = (logits[:, 3] - logits[:, 0]) / (ranked[:, 0] - (ranked[:, 2] + ranked[:, 3]) / 2)
    value, weights = logit_ratio(Goal(torch.zeros(6, 1).long(), False), torch.full((6, 1), 3), logits.detach())
    assert torch.allclose(value[:, 0], expected)
    assert torch.cosine_similarity(weights, torch.autograd.grad(expected.sum(), logits)[0]).min() > 0.999999


@pytest.mark.parametrize("name", ["apgd", pytest.param("auto", marks=pytest.mark.slow)])
@pytest.mark.parametrize("classes", [2, 3, 5])
def test_all_that_can_be_fooled_on_a_linear_model_is(name, classes):
    model, images, epsilon = Toy(classes, hidden=False), images_of(24, 60, 196), 5 / 255
    logits, weights = model(images).detach(), 4 * model.layers[-1].weight.detach()
    labels = logits.argmax(1)
    reach = logits - logits.amax(1, keepdim=True) + epsilon * (weights - weights[labels][:, None]).abs().sum(2)
    within_reach = reach.amax(1) > 0.002
    found = attack(model, images, name, epsilon=epsilon, **({"loss": "dlr"} if name == "apgd" else {}))
    assert 0 < within_reach.sum() < len(images)
    assert found.success[within_reach].all()
    assert not found.success[reach.amax(1) <= 0].any()


@both_norms
@pytest.mark.parametrize("model", [Masked, Misleading])
@pytest.mark.slow
def test_square_and_auto_see_through_useless_gradients(model, budget):
    apgd, square, auto = (attack(model(), images_of(6), name, **budget) for name in ("apgd", "square", "auto"))
    assert not apgd.success.all()
    assert square.success.all()
    assert auto.success.all()
    assert not square.gradients.any()


def test_square_takes_a_model_without_gradients():
    model = Toy()
    model.forward = torch.no_grad()(model.forward)
    assert attack(model, images_of(2), "square", epsilon=0.2).success.all()
    with pytest.raises(InvalidInput, match="apgd needs gradients"):
        attack(model, images_of(2), "apgd")


def test_auto_spends_its_effort_on_images_that_nearly_fall():
    plain, image = Toy(hidden=False), images_of(1, 60, 196)
    logits, weights = plain(image).detach(), 4 * plain.layers[-1].weight.detach()
    reach = (logits - logits[:, :1] + 8 / 255 * (weights - weights[0]).abs().sum(1))[:, 1:].max()

    def effort(short_by):
        model, passes = Toy(hidden=False, shift=(reach + short_by) * torch.eye(5)[0]), []
        model.register_forward_hook(lambda *_: passes.append(1))
        found = attack(model, image, "auto", labels=0)
        return bool(found.success), int(found.gradients), len(passes)

    (far, far_gradients, far_passes), (near, near_gradients, _), (fell, few, _) = map(effort, (100, 0.005, -0.1))
    assert (far, near, fell) == (False, False, True)
    assert few < far_gradients <= 100 < 400 < near_gradients
    assert far_passes < 300


@pytest.mark.parametrize("name", ["apgd", "auto", "lattice", "pgd"])
def test_a_low_precision_pass_never_decides_success(name):
    """An attack that believed such a pass would stop at its first point, or keep that as its best."""
    model = FooledInLowPrecision(shift=3 * torch.eye(5)[0])
    model.low_precision_passes = 0
    found = attack(model, images_of(4), name, **({} if name == "lattice" else {"epsilon": 0.3}))
    assert model.low_precision_passes > 0
    assert found.before.argmax(1).tolist() == [0] * 4
    assert found.success.all()


def test_an_evaluation_warns_when_square_beats_the_gradients(local):
    attacks = [{"attack": name, "epsilon": 0.1} | more for name, more in (("bim", {}), ("square", {"steps": 150}))]
    result = evaluate(local, unlabelled(2), attacks, model="masked").json()["result"]
    assert any("takes no gradients wins" in warning for warning in result["warnings"])


def test_apgd_is_no_weaker_than_pgd_on_an_adversarially_trained_model(stock):
    model = stock("mnist_cnn_robust")
    images = nn.functional.interpolate(torch.cat([tensor_of(png) for png in crops(12)]).mean(1, keepdim=True), 28)
    pgd, apgd = (attack(model, images, name, steps=20, epsilon=0.03) for name in ("pgd", "apgd"))
    assert pgd.success.any()
    assert apgd.success[pgd.success].all()


def test_auto_comes_in_from_outside_where_the_model_is_flat_near_the_image(monkeypatch):
    """Only 24 of 192 values count, and only once they have moved further than a start inside the ball moves them."""

    def thresholded(images):
        return 10 * ((images - 0.5).flatten(1)[:, 5::8].abs() - 0.22).relu().sum(1) - 2

    images = torch.full((4, 3, 8, 8), 0.5, dtype=torch.float64) + images_of(4, 0, 4)
    assert not attack(thresholded, images, "apgd", norm="l2", epsilon=0.8).success.any()
    monkeypatch.setattr(Auto, "queries", 1)  # Square would get there too.
    assert attack(thresholded, images, "auto", norm="l2", epsilon=0.8).success.all()
