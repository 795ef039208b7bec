import random
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from greenfly.errors import InvalidInput
from greenfly_attacks import attack
from tests.support.models import batch_for
from tests.support.toys import Awkward, Toy, images_of


@pytest.mark.parametrize(
    "context", [torch.enable_grad, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_three_lines_fool_a_real_model(stock, context):
    model, images = stock("flower_cnn"), batch_for("flower_cnn")
    with context():
        found = attack(model, images)
    assert found.success.all()
    assert (model(found.images).argmax(1) != model(images).argmax(1)).all()


def test_a_model_in_train_mode_is_attacked_in_eval_mode_and_left_as_it_was():
    torch.manual_seed(0)
    model, images = Awkward("view"), torch.randint(256, (2, 3, 21, 21), dtype=torch.uint8)
    found = attack(model, images, "pgd", epsilon="16/255")
    assert (model.training, model.norm.num_batches_tracked, model.first.weight.grad) == (True, 0, None)
    assert found.images.dtype == torch.uint8
    assert torch.allclose(model.eval()(found.images / 255).softmax(1), found.after)


class Detached(Toy):
    def forward(self, images):
        return super().forward(images).detach()


class Noisy(Toy):
    def forward(self, images):
        return super().forward(nn.functional.dropout(images))


@pytest.mark.parametrize(
    ("model", "images", "options", "words"),
    [
        (Toy(), images_of(2) - 0.5, {}, "normalisation inside the model"),
        (Toy(), images_of(2) * torch.nan, {}, r"floats in \[0, 1\]"),
        (Toy(), images_of(2)[0], {}, "a batch"),
        (Toy(), images_of(2), {"labels": [1]}, "each of the 2 images"),
        (Toy(), images_of(2), {"targets": 5}, "classes 0 to 4"),
        (Toy(), images_of(2), {"targets": "tulip"}, "class indices"),
        (Toy(), images_of(2), {"epsilon": 0.1}, "lattice does not take"),
        (Toy().half(), images_of(2), {}, "model.float"),
        (
            lambda images: images.flatten(1).argmax(1),
            images_of(2),
            {},
            "gives only labels. It takes transfer, decision, black_box",
        ),
        (lambda images: images, images_of(2), {}, "a row of scores"),
        (lambda images: {"a": images, "b": images}, images_of(2), {}, "the keys a, b"),
        (lambda images: Toy()(images.flip(3) if random.random() < 0.2 else images), images_of(2), {}, "between calls"),
        (Toy, images_of(2), {}, "Module or a function"),
        (Toy(), [images_of(2)], {}, "tensor or a NumPy array"),
        (Toy(), images_of(2), {"labels": ["a", "b"]}, "class index"),
        (Toy(), images_of(2), {"perturb_misclassified": True}, "no budget"),
        (Toy(), images_of(2), {"attack": "pgd", "epsilon": 0.0078}, "2/255"),
        (Detached(), images_of(2), {}, "gives scores but no gradients. It takes square"),
        (Noisy(), images_of(2), {"attack": "pgd", "epsilon": 0}, "changes between calls"),
    ],
)
def test_what_would_ruin_an_attack_is_named(model, images, options, words):
    random.seed(0)
    with pytest.raises(InvalidInput, match=words):
        attack(model, images, **options)


def test_a_model_is_checked_again_once_its_layers_change():
    model = Toy()
    assert attack(model, images_of(1), "fgsm").before.shape == (1, 5)
    model.layers[-1] = nn.Linear(64, 7).double()
    assert attack(model, images_of(1), "fgsm", targets=6).before.shape == (1, 7)


def test_images_of_any_shape_and_number_of_channels_are_attacked():
    torch.manual_seed(0)
    model, images = nn.Sequential(nn.Flatten(), nn.Linear(4 * 6 * 9, 3)), torch.rand(2, 4, 6, 9)
    found = attack(model, images)
    assert (model(found.images).argmax(1) != model(images).argmax(1)).all()


def test_verification_makes_a_pass_of_its_own():
    """This model is fooled by an image only the first time that it sees it."""
    model, seen = Toy(classes=2, hidden=False), set()
    attack(model, images_of(1), "fgsm")  # It passes the checks while it is still honest.
    clean = model(images_of(1)).detach()

    def forget(module, inputs, logits):
        key = inputs[0].detach().numpy().tobytes()
        return clean + 0 * logits if key in seen or seen.add(key) else logits

    model.register_forward_hook(forget)
    found = attack(model, images_of(1), "ddn", steps=20)
    assert found.norms["l0"] > 0
    assert not found.success


FORMS = {
    "tuple": lambda logits: (logits, logits.mean()),
    "dict": lambda logits: {"features": logits[:, :2], "logits": logits},
    "object": lambda logits: SimpleNamespace(logits=logits),
    "named tuple": lambda logits: namedtuple("Output", "loss logits")(None, logits),
    "softmax": lambda logits: logits.softmax(1),
    "log-softmax": lambda logits: logits.log_softmax(1),
    "log of softmax": lambda logits: logits.softmax(1).log(),
    "softmax by hand": lambda logits: logits.exp() / logits.exp().sum(1, keepdim=True),
    "squeezed": lambda logits: logits.squeeze(),
    "unflattened": lambda logits: logits[..., None, None],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("count", [1, 3])
def test_any_form_of_output_gives_the_same_example(form, count):
    model = Toy()
    found, plain = (
        attack(each, images_of(count), "pgd") for each in (lambda images: FORMS[form](model(images)), model)
    )
    assert torch.equal(found.images, plain.images)
    assert torch.allclose(found.after, plain.after)


@pytest.mark.parametrize(
    ("scale", "form"),
    [
        (0.1, lambda logit: logit + 0.5),
        (1, lambda logit: logit.squeeze()),
        (1, lambda logit: 1 / (1 + (-logit).exp())),
        (300, lambda logit: logit.sigmoid().flatten()),
    ],
    ids=["a logit that stays in [0, 1]", "squeezed", "sigmoid by hand", "saturated sigmoid"],
)
def test_one_output_stands_for_two_classes(scale, form):
    model, images = Toy(classes=1, hidden=False, scale=scale).float(), images_of(6).float()
    found = attack(lambda images: form(model(images)), images)
    before, after = ((model(each)[:, 0] + 0.5 * (scale < 1) > 0).long() for each in (images, found.images))
    assert torch.equal(found.before.argmax(1), before)
    assert found.success.all()
    assert torch.equal(after, 1 - before)


def test_a_saturated_softmax_in_the_model_hides_nothing():
    model = nn.Sequential(Toy(scale=1000).float(), nn.Softmax(1))
    assert (model(images_of(4).float()).amin(1) == 0).all()
    assert attack(model, images_of(4).float()).success.all()


def test_a_model_may_change_its_input_in_place():
    model = Toy()
    found = attack(lambda images: model(images.sub_(0.5).mul_(2)), images := images_of(2), "pgd", epsilon=0.1)
    assert torch.equal(images, images_of(2))
    assert (model(2 * found.images - 1).argmax(1) != model(2 * images - 1).argmax(1)).all()


def test_a_method_is_called_in_eval_mode():
    model = Awkward("view")
    attack(model.forward, torch.rand(2, 3, 21, 21), "fgsm")
    assert (model.training, model.norm.num_batches_tracked) == (True, 0)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 3, 1)], ids=["channels first", "channels last"])
def test_numpy_images_come_back_as_they_were_given(dtype, axes):
    def as_given(images):
        return (images.numpy() * 255).round().transpose(axes).astype(dtype) / (1 if dtype is np.uint8 else 255)

    found = attack(Toy(), as_given(images_of(2)).astype(dtype), labels=np.array([0, 1])).images
    assert found.dtype == dtype
    assert np.array_equal(found, as_given(attack(Toy(), images_of(2), labels=[0, 1]).images))


def test_for_training_misclassified_images_are_perturbed_too():
    model, images = Toy(), images_of(3)
    wrong = model(images).argmin(1)
    found = attack(model, images, "pgd", labels=wrong, perturb_misclassified=True)
    assert found.already_adversarial.all()
    loss_before, loss_after = (
        nn.functional.cross_entropy(model(x), wrong, reduction="none") for x in (images, found.images)
    )
    assert (loss_after > loss_before).all()
