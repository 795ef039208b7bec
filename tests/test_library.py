import pytest
import torch
from torch import nn

from greenfly.errors import InvalidInput
from greenfly_attacks import attack
from tests.test_attack_properties import Toy, images_of
from tests.test_models import Awkward, batch_for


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
    ],
)
def test_what_would_ruin_an_attack_is_named(model, images, options, words):
    with pytest.raises(InvalidInput, match=words):
        attack(model, images, **options)
