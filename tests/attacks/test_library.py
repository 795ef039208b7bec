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
        (nn.Sequential(Toy(), nn.Softmax(1)), images_of(2), {}, "softmax"),
        (Detached(), images_of(2), {}, "No gradient"),
        (Noisy(), images_of(2), {"attack": "pgd", "epsilon": 0}, "changes between calls"),
    ],
)
def test_what_would_ruin_an_attack_is_named(model, images, options, words):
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
