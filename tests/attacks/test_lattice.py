"""`lattice` goes on where gradients mislead it, and only there."""

import pytest
import torch

from greenfly_attacks import attack

RANDOM = torch.Generator().manual_seed(0)
IMAGE = torch.randint(60, 200, (1, 3, 32, 32), generator=RANDOM).byte()
DIRECTIONS = torch.nn.functional.normalize(torch.randn(IMAGE.numel(), 17, generator=RANDOM), dim=0)


def rippled(amplitude):
    """A plane at an L2 of 1 from the image, under ripples whose slope is far steeper than its own."""

    def model(images):
        along = (images - IMAGE / 255).flatten(1) @ DIRECTIONS
        ripples = ((30 * along[:, 1:] + 1).sin() - torch.tensor(1).sin()).sum(1) / 4
        return 6 * (along[:, 0] - 1) + amplitude * ripples

    return model


def test_a_rough_model_gets_more_steps_and_a_close_example():
    found = attack(rippled(1), IMAGE)
    assert (found.success.item(), 8 < found.gradients.item() <= 32) == (True, True)
    assert found.norms["l2"].item() < 1.6


@pytest.mark.parametrize(("amplitude", "parameters"), [(0, {}), (1, {"max_steps": 8})])
def test_a_smooth_model_or_a_limit_keeps_it_to_its_steps(amplitude, parameters):
    assert attack(rippled(amplitude), IMAGE, **parameters).gradients.item() == 8


def test_a_model_that_is_flat_at_the_image_gets_more_steps():
    def model(images):
        along = (images - IMAGE / 255).flatten(1) @ DIRECTIONS[:, 0]
        return along + 7 * (along - 0.5).relu() - 2

    assert attack(model, IMAGE).gradients.item() > 8
