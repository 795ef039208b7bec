"""What must hold for every attack. Each property has been a fault in a public implementation."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from greenfly.imaging.pixels import decode_png, encode_png
from greenfly.schemas.parameters import ATTACKS
from greenfly.schemas.requests import resolve_parameters
from greenfly_attacks import attack
from greenfly_attacks.dispatch import run_method
from greenfly_attacks.search.model_access import ModelAccess
from greenfly_attacks.search.state import Search
from greenfly_attacks.steps import run_to_end
from greenfly_attacks.transforms.expectation import Transform, TransformedModel
from greenfly_attacks.transforms.photo import PhotoPipeline
from greenfly_models.classifier import check
from tests.support.toys import (
    SHAPE,
    VALUES,
    Toy,
    aids_for,
    both_goals,
    every_attack,
    images_of,
    roomy,
    variants,
    with_scores,
)

pytestmark = pytest.mark.usefixtures("short_auto")


def run(model, images, variant, targeted=False, **options):
    if targeted:
        options.setdefault("targets", model(images).topk(2).indices[:, 1])
    return attack(
        model, images, **roomy(variant) | options, **aids_for(variant["attack"], model, images, options.get("targets"))
    )


@every_attack
@both_goals
def test_the_result_holds_as_a_png(variant, targeted):
    model, images = Toy(), images_of(4)
    found = run(model, images, variant, targeted)
    pngs = [encode_png((image * 255).round().byte().permute(1, 2, 0).numpy()) for image in found.images]
    reloaded = torch.stack([torch.from_numpy(decode_png(png)).permute(2, 0, 1) for png in pngs]).double() / 255
    assert torch.equal(reloaded, found.images)
    assert found.success.all()
    first, second = model(images).topk(2).indices.T
    after = model(reloaded).argmax(1)
    assert (after == second).all() if targeted else (after != first).all()
    change = (reloaded - images).flatten(1)
    for norm, order in {"l0": 0, "l1": 1, "l2": 2, "linf": torch.inf}.items():
        assert found.norms[norm] == pytest.approx(change.norm(order, dim=1))


@pytest.mark.parametrize("variant", variants("budget"))
@pytest.mark.parametrize("epsilon", [0, 1 / 255, 0.01, 0.03137, 0.1, 0.77])
def test_the_budget_is_used_and_never_exceeded(variant, epsilon):
    found = run(Toy(shift=100 * torch.eye(5)[0]), images_of(3), variant, epsilon=epsilon)
    allowed = int(255 * epsilon + 0.01) / 255 if variant["norm"] == "linf" else epsilon
    assert (found.norms[variant["norm"]] <= allowed).all()
    assert (found.norms[variant["norm"]] >= 0.75 * allowed).all()


@pytest.mark.parametrize("share", [0.001, 0.03, 0.1])
@pytest.mark.parametrize("theta", [0.1, 1])
def test_jsma_changes_no_more_than_its_share(share, theta):
    found = attack(Toy(shift=100 * torch.eye(5)[0]), images_of(2), "jsma", max_share=share, theta=theta)
    assert found.norms["l0"].tolist() == [int(share * VALUES)] * 2


def closed_form(weights, image, margin, norm):
    if norm in ("l2", "linf"):
        return margin / weights.norm(2 if norm == "l2" else 1)
    room = torch.where(weights > 0, 1 - image, image)
    order = (weights.abs() * (room if norm == "l0" else 1)).argsort(descending=True)
    needed = int(((weights.abs() * room)[order].cumsum(0) < margin).sum()) + 1
    return needed if norm == "l0" else room[order][:needed].sum()


@pytest.mark.parametrize("variant", variants("minimal", label_only=False))
@both_goals
def test_a_minimal_attack_nears_a_linear_models_exact_distance(variant, targeted):
    model, images = Toy(classes=2, hidden=False), images_of(3, 100, 156)
    layer = model.layers[-1]
    layer.weight.data = torch.randn(VALUES, dtype=torch.float64) * torch.tensor([[-0.1], [0.1]])
    weights = 4 * (layer.weight[1] - layer.weight[0]).detach()
    model.shift = torch.tensor([25.0 if variant["norm"] in ("l0", "l1") else 10.0, 0])
    margins = (model(images)[:, 0] - model(images)[:, 1]).detach()
    found = run(model, images, variant, targeted)
    assert found.success.all()
    for image, margin, norm in zip(images, margins, found.norms[variant["norm"]], strict=True):
        assert 0.95 <= norm / closed_form(weights, image.flatten(), margin, variant["norm"]) <= 1.1


@every_attack
@both_goals
def test_a_saturated_softmax_still_gives_full_steps(variant, targeted):
    plain, saturated = (run(Toy(scale=scale).float(), images_of(4).float(), variant, targeted) for scale in (1, 1000))
    assert saturated.success.all()
    assert (saturated.norms[variant["norm"]] <= 1.5 * plain.norms[variant["norm"]] + 1 / 255).all()


@with_scores
def test_tiny_gradients_still_give_full_steps(variant):
    found = run(Toy(scale=1e-25).float(), images_of(3).float(), variant)
    assert not found.success.any()  # No margin of 0.001 exists.
    if variant["attack"] != "cw":  # Its steps are meant to balance the gradient against the distance.
        assert (found.norms["l2"] > 0.15).all()


@every_attack
@both_goals
def test_a_constant_model_gives_a_finite_failure(variant, targeted):
    found = run(Toy(scale=0, shift=torch.tensor([2.0, 1, 0, 0, 0])).float(), images_of(2).float(), variant, targeted)
    assert not found.success.any()
    assert found.after.isfinite().all()
    assert all(norm.isfinite().all() for norm in found.norms.values())
    assert (found.images > 0).double().mean() > 0.4  # NaN would have been cast to black.


@every_attack
@both_goals
def test_shifting_every_logit_changes_nothing(variant, targeted):
    plain, shifted = (run(Toy(shift=shift), images_of(3), variant, targeted) for shift in (0, -100))
    assert torch.equal(plain.images, shifted.images)


@every_attack
@both_goals
def test_batch_mates_change_nothing(variant, targeted):
    model, images = Toy(), images_of(3)
    together = run(model, images, variant, targeted)
    for row, image in enumerate(images):
        alone = run(model, image[None], variant, targeted)
        assert torch.equal(alone.images[0], together.images[row])
        assert (alone.gradients[0], alone.queries[0]) == (together.gradients[row], together.queries[row])


@every_attack
def test_black_and_white_images_can_be_attacked(variant):
    model = Toy(classes=2, hidden=False, scale=0.5)
    found = run(model, torch.stack([torch.zeros(SHAPE), torch.ones(SHAPE)]).double(), variant, **_more_room(variant))
    assert found.success.all()
    assert (found.norms["l0"] > 0).all()


def _more_room(variant):
    return {"epsilon": 0.6 if variant["norm"] == "linf" else 6} if ATTACKS[variant["attack"]].kind == "budget" else {}


@every_attack
@pytest.mark.parametrize("classes", [2, 3, 5, 1000])
def test_the_first_and_the_last_class_work(variant, classes):
    model, image = Toy(classes), images_of(1)
    for label, target in ((0, classes - 1), (classes - 1, 0)):
        model.shift = 0
        model.shift = -model(image).detach()[0] + 1.5 * torch.eye(classes)[label] + torch.eye(classes)[target]
        away, towards = run(model, image, variant, labels=label), run(model, image, variant, targets=target)
        assert (away.before.argmax(), away.success, towards.success) == (label, True, True)
        assert away.after.argmax() != label
        assert towards.after.argmax() == target


@every_attack
def test_an_input_that_is_adversarial_already_comes_back_unchanged(variant):
    model, images = Toy(), images_of(2)
    first, second = model(images).topk(2).indices.T
    for goal in ({"labels": [second[0], first[1]]}, {"targets": [first[0], second[1]]}):
        found = run(model, images, variant, **goal)
        assert found.already_adversarial.tolist() == [True, False]
        assert found.success.all()
        assert torch.equal(found.images[0], images[0])
        assert found.gradients[0] == 0


@every_attack
def test_the_same_seed_gives_the_same_result(variant):
    first, second = (run(Toy().float(), images_of(2).float(), variant, seed=7) for _ in range(2))
    assert torch.equal(first.images, second.images)


def test_another_seed_gives_another_random_start():
    first, second = (attack(Toy(), images_of(1), "pgd", steps=1, step_size=0.001, seed=seed) for seed in (1, 2))
    assert not torch.equal(first.images, second.images)


def searched(variant, lockstep, **options):
    parameters = resolve_parameters(
        variant["attack"], {k: v for k, v in roomy(variant).items() if k != "attack"} | options, False, {}
    )
    photos = PhotoPipeline(list((images_of(3) * 255).round().byte().permute(0, 2, 3, 1).numpy()))
    model = TransformedModel(check(Toy(), SHAPE, torch.device("cpu"), torch.float64), Transform())
    search = Search(ModelAccess(model, photos, [0] * 3, lockstep), [None] * 3)
    search.surrogates = [model.classifier]
    return run_method(search, parameters)


@every_attack
def test_lockstep_gives_the_same_result(variant):
    assert torch.equal(run_to_end(searched(variant, lockstep=True)), run_to_end(searched(variant, lockstep=False)))


class CountWaits(TorchDispatchMode):
    """Counts the operations that would make the host wait for a GPU."""

    waits = 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        self.waits += operation.__name__.split(".")[0] in (
            "_local_scalar_dense",
            "nonzero",
            "is_nonzero",
            "equal",
        )
        return operation(*arguments, **options or {})


@with_scores
def test_in_lockstep_a_step_does_not_wait_for_the_device(variant):
    cramped = {"epsilon": 1 / 255} if ATTACKS[variant["attack"]].kind == "budget" else {}  # So that all steps run.
    steps = searched(variant, lockstep=True, **cramped)
    with CountWaits() as counter:
        taken = sum(1 for _ in steps)
    # `auto` asks before each of some twenty runs whether any image is left for it.
    assert counter.waits <= 8 * (4 if variant["attack"] == "auto" else 1) + taken / 3
