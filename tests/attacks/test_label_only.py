"""`transfer`, `decision` and `black_box`, as a library."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

from greenfly.descriptions import matching_classes
from greenfly.errors import InvalidInput
from greenfly.schemas.builtin import CIFAR10_CNN, FLOWER_CNN, INCEPTION_V3
from greenfly_attacks import attack
from greenfly_models import accelerate
from greenfly_models.soft_relu import soft_relus
from tests.support.models import batch_for
from tests.support.opaque_models import digits
from tests.support.toys import Toy, images_of


class Counting(nn.Module):
    """Gives only labels, and notes each image that it is shown."""

    def __init__(self, model):
        super().__init__()
        self.model, self.shown = model, []

    def forward(self, images):
        self.shown += list(images.detach())
        return self.model(images).argmax(1)


@pytest.mark.parametrize(
    ("options", "most"),
    [
        ({"attack": "decision", "steps": 3}, 3),
        ({"attack": "decision", "steps": 217}, 217),
        ({"attack": "decision", "steps": 217, "survive": "jpeg:90"}, 217),
        ({"attack": "decision", "steps": 500, "defence": "noise:0.01"}, 500),
        ({"attack": "black_box", "steps": 150, "epsilon": "1/255"}, 150),
        ({"attack": "black_box", "steps": 150, "norm": "l2", "epsilon": 0.01}, 150),
        ({"attack": "transfer", "surrogates": Toy(), "steps": 5}, 2),
    ],
)
def test_queries_are_counted_truly_and_each_is_an_8_bit_image(options, most):
    model = Counting(Toy())
    attack(model, images_of(1), "decision", steps=3)  # A module is checked only once.
    model.shown.clear()
    found, shown = attack(model, images_of(3), **options), 255 * torch.stack(model.shown)
    assert found.queries.sum() == len(shown)
    assert 0.8 * most <= found.queries.min() <= found.queries.max() <= most
    assert "defence" in options or torch.allclose(shown, shown.round())


def test_a_model_that_counts_is_never_swapped_for_a_fast_copy(monkeypatch):
    monkeypatch.setattr("greenfly_models.fast.accelerated._LEAST_VALUES", 0)
    model, counts = Toy().float(), []
    model.register_forward_hook(lambda _, given, __: counts.append(len(given[0])))
    found = attack(model, images_of(1).float(), "decision", steps=400)
    assert found.queries <= sum(counts) <= found.queries + 60


@pytest.mark.parametrize("targeted", [False, True])
def test_decision_nears_a_linear_models_exact_distance(targeted):
    model, images = Toy(classes=2, hidden=False, shift=torch.tensor([2.0, 0])), images_of(3, 100, 156)
    weights = 4 * model.layers[-1].weight.diff(dim=0).detach()
    goal = {"targets": 1, "target_images": (0.5 + weights.sign().view(1, 3, 8, 8) / 3)} if targeted else {}
    found = attack(lambda batch: model(batch).argmax(1), images, "decision", steps=2500, **goal)
    ratios = found.norms["l2"] / (-model(images).diff()[:, 0].detach() / weights.norm())
    assert found.success.all()
    assert 1 <= ratios.min() <= ratios.max() < 1.15


def test_labels_alone_find_a_linf_example_that_only_just_exists():
    model, images = Toy(classes=2, hidden=False, shift=torch.tensor([2.0, 0])), images_of(1, 100, 156)
    least = -model(images).diff().item() / (4 * model.layers[-1].weight.diff(dim=0).abs().sum().item())
    budgets = [int(255 * least * share) / 255 for share in (0.99, 1.25)]
    found = [attack(Counting(model), images, "black_box", epsilon=each, steps=1000).success for each in budgets]
    assert found == [False, True]


def test_a_target_needs_an_image_of_that_class():
    model, images = Toy(), images_of(2)
    target = int(model(images).sum(0).argmin())
    with pytest.raises(InvalidInput, match="needs an image of that class"):
        attack(model, images, "decision", targets=target)
    found = attack(model, images, "decision", targets=target, target_images=images)
    assert (found.success.any(), found.queries.tolist()) == (False, [3, 3])


def test_transfer_fools_another_model_more_often_than_noise_does(stock):
    images, victim = torch.from_numpy(digits(24)[0])[:, None] / 255, stock("mnist_cnn_robust")
    found = attack(Counting(victim), images, "transfer", surrogates=stock("mnist_cnn"), epsilon=0.2, steps=10)
    noise = 0.2 * torch.randn(images.shape, generator=torch.Generator().manual_seed(0)).sign()
    by_noise = (victim((images + noise).clamp(0, 1)).argmax(1) != victim(images).argmax(1)).sum()
    assert found.success.sum() >= by_noise + 8
    assert found.gradients.tolist() == [10] * 24


def test_a_surrogate_gets_no_larger_a_batch_than_suits_it(monkeypatch):
    surrogate, sizes = Toy(), []
    whole = attack(Toy(), images_of(5), "transfer", surrogates=surrogate, steps=2)
    monkeypatch.setattr("greenfly_models.batch_size._MAX_BATCH", 2)
    surrogate.register_forward_hook(lambda _, given, __: sizes.append(len(given[0])))
    assert torch.equal(attack(Toy(), images_of(5), "transfer", surrogates=surrogate, steps=2).images, whole.images)
    assert max(sizes) == 2


def test_soft_relus_keep_the_logits_and_agree_on_the_fast_path(stock):
    model, images = stock("cifar10_cnn"), batch_for("cifar10_cnn").requires_grad_()
    plain = torch.autograd.grad(model(images)[:, 0].sum(), images)[0]
    fast = accelerate(model, images)
    with soft_relus():
        logits = [each(images) for each in (model, fast)]
    soft, fast = (torch.autograd.grad(each[:, 0].sum(), images)[0].flatten() for each in logits)
    assert all(torch.allclose(each, model(images), atol=1e-4) for each in logits)
    assert torch.cosine_similarity(soft, fast, 0) > 0.95 > 0.9 > torch.cosine_similarity(soft, plain.flatten(), 0)


def test_classes_are_matched_by_name():
    garden = SimpleNamespace(classes=["Tulips", "weed", "roses", "daisies"], aliases=[])
    assert matching_classes(FLOWER_CNN, garden) == {4: 0, 2: 2, 0: 3}
    assert matching_classes(CIFAR10_CNN, FLOWER_CNN) == {}
    backwards = SimpleNamespace(classes=INCEPTION_V3.classes[::-1], aliases=INCEPTION_V3.aliases[::-1])
    assert matching_classes(INCEPTION_V3, backwards) == {index: 999 - index for index in range(1000)}
