"""survive=web."""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from skimage.transform import rescale

import greenfly
from greenfly_attacks import attack
from greenfly_evaluation import evaluate
from tests.support.photos import jpeg, saved
from tests.support.toys import Toy, aids_for, images_of, roomy


def reshared_elsewhere(image, draw):
    """With scikit-image's resize, which the search has never seen."""
    pixels = rescale(np.asarray(image), draw.uniform(0.5, 1), draw.choice([1, 3]), channel_axis=2, preserve_range=True)
    return saved(Image.fromarray(pixels.round().astype(np.uint8)), "JPEG", quality=draw.randint(60, 90))


@pytest.mark.slow
@pytest.mark.parametrize("resolution", ["model", "original"])
def test_it_holds_through_another_librarys_resize_where_a_plain_example_does_not(local, resolution):
    client, draw, held = greenfly.Client(local.url), random.Random(0), []
    for survive in ("web", None):
        example = client.attack(jpeg("coffee"), model="flower_cnn", resolution=resolution, survive=survive)
        answers = (client.predict(reshared_elsewhere(example.adversarial, draw), model="flower_cnn") for _ in range(12))
        held.append(sum(tops[0].index != example.result.before[0].index for tops in answers))
        if survive:
            low, high = example.result.survival_interval
            assert (example.success, example.result.psnr > 33) == (True, True)
            assert 0.8 <= low <= example.result.survival <= high + 1e-9
    assert held[0] >= 11 > 6 >= held[1]


@pytest.mark.parametrize("name", ["lattice", "pgd", "ddn", "square", "transfer", "decision"])
def test_success_needs_the_png_and_most_draws(name):
    model, images = (
        Toy().float(),
        torch.nn.functional.interpolate(images_of(2)[..., :2, :2], 8, mode="bilinear").float(),
    )
    options = roomy({"attack": name, "norm": "l2"}) | {"steps": 30} | aids_for(name, model, images)
    found = attack(model, images, survive="web", **options)
    fooled = model(found.images).argmax(1) != found.before.argmax(1)
    assert torch.equal(found.success, fooled & (found.survival >= 0.8))
    assert found.success.all() or name not in ("lattice", "pgd")


def test_an_example_that_is_lost_in_resharing_counts_only_against_the_plain_threat():
    def fragile(images):
        """It looks only at a pattern that no resize keeps."""
        checks = images.new_tensor([[1, -1], [-1, 1]]).repeat(16, 16)
        return torch.nn.functional.pad((images * checks).mean((1, 2, 3))[:, None] * 100 - 3, [1, 0])

    attacks = [{"attack": "bim", "survive": "web"}, {"attack": "bim"}]
    result = evaluate(fragile, torch.full((2, 3, 32, 32), 0.5), attacks, epsilon="9/255", progress=False)
    assert [(each.web, each.robust_accuracy) for each in result.threats] == [(True, 1), (False, 0)]
    assert result.attacks[0].survival < 0.2
