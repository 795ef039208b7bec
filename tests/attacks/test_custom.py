"""Users' own attacks, threats and transforms."""

import re
from pathlib import Path

import pytest
import torch

from greenfly.errors import InvalidInput
from greenfly_attacks import CustomAttack, GradientAttack, attack
from greenfly_attacks.search.ascent import projected_ascent
from greenfly_attacks.threats.threat import Threat
from greenfly_attacks.transforms.expectation import JUDGING_DRAWS, Transform, TransformedModel
from greenfly_models.classifier import check
from tests.support.models import batch_for
from tests.support.toys import SHAPE, Toy, images_of


@pytest.mark.slow
def test_the_attack_in_the_docs_works_as_printed(stock):
    [example] = re.findall("```python\n(.*?)```", (Path(__file__).parents[2] / "docs/development.md").read_text(), re.S)
    model, images = stock("flower_cnn"), batch_for("flower_cnn")
    exec(example, scope := {"model": model, "images": images})
    found, momentum = scope["found"], scope["Momentum"]
    assert found.norms["linf"].tolist() == [8 / 255] * 3
    assert (model(found.images).argmax(1) != model(images).argmax(1)).all()

    towards = attack(model, images, momentum(norm="l2", epsilon=8), targets=3)
    assert (towards.norms["l2"] <= 8).all()
    assert model(towards.images).argmax(1).tolist() == [3] * 3
    with pytest.raises(InvalidInput, match="instance of your own"):
        attack(model, images, momentum(), steps=3)


class TopRows(Threat):
    """Not a norm ball: the top half of the image may change at will."""

    def __init__(self, batch):
        self.originals = batch.originals
        self.free = torch.arange(self.originals.shape[1]) < self.originals.shape[1] // 2

    def random_point(self, run):
        return self.originals

    def steepest(self, gradient):
        return gradient.sign()

    def project(self, images):
        return torch.where(self.free, images.clamp(0, 255), self.originals)

    def quantise(self, images):
        return images.round()


class Banner(GradientAttack):
    def loss(self, logits, goal):
        return goal.margin(logits)

    def step(self, images, gradient, ball, memory):
        return images + 30 * gradient.sign()

    def run(self, search):
        def step(images, gradient):
            return self.step(images, gradient, None, {})

        return projected_ascent(search, TopRows(search.batch), self, search.goal.margin_weights, step)


def test_the_shared_loop_takes_a_threat_that_is_no_ball():
    found = attack(Toy(), images_of(3), Banner(epsilon=1))
    assert found.success.all()
    assert torch.equal(found.images[:, :, 4:], images_of(3)[:, :, 4:])


def test_a_result_outside_its_budget_is_never_returned():
    with pytest.raises(ArithmeticError, match="outside its budget"):
        attack(Toy(), images_of(3), Banner(epsilon="2/255"))


class Inverse(CustomAttack):
    needs = "scores"

    def run(self, search):
        yield 1, 1
        return 300.4 - search.originals


def test_a_loop_of_ones_own_is_rounded_clipped_and_judged():
    model, images = Toy(), images_of(8)
    found = attack(model, images, Inverse())
    assert torch.allclose(found.images, ((300 - 255 * images).clamp(0, 255) / 255))
    assert torch.equal(found.success, model(found.images).argmax(1) != model(images).argmax(1))


def test_any_random_transform_is_judged_on_seeded_draws():
    def dimmed(image, generator, draws):
        return image * torch.rand(draws, 1, 1, 1, generator=generator)

    model = TransformedModel(check(Toy(), SHAPE, torch.device("cpu"), torch.float64), Transform(random=dimmed))
    first, again, other = (model.judge(255 * images_of(1)[:, None], [seed]) for seed in (1, 1, 2))
    assert first.shape == (1, 1, JUDGING_DRAWS, 5)
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
