"""`patch`, `spatial` and `corrupt`."""

import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import InterpolationMode, functional

from greenfly.errors import InvalidInput
from greenfly.schemas.builtin import FLOWER_CNN
from greenfly.schemas.evaluation_requests import resolve_evaluation
from greenfly_attacks import attack
from greenfly_attacks.batch import Batch
from greenfly_attacks.threats.corruptions import STRENGTHS, corrupted
from greenfly_evaluation import compare, evaluate
from tests.support.photos import jpeg, photo, saved, tensor_of
from tests.support.toys import PHYSICAL, Toy, images_of


def small(name, size=(32, 32)):
    return tensor_of(saved(photo(name).resize(size)))


def brighter_than(level):
    return lambda images: 100 * (images.mean((1, 2, 3)) - level)


@pytest.mark.parametrize("name", PHYSICAL)
def test_batch_mates_change_nothing_and_the_result_is_true(name):
    model, images, options = Toy(), images_of(3), {"area": 0.4, "steps": 40} if name == "patch" else {}
    together = attack(model, images, name, **options)
    assert together.success.any()
    assert (model(together.images).argmax(1) != model(images).argmax(1))[together.success].all()
    for row, image in enumerate(images):
        assert torch.equal(attack(model, image[None], name, **options).images[0], together.images[row])
    with pytest.raises(InvalidInput, match="does not take survive=web"):
        attack(model, images, name, survive="web")


def test_a_sticker_fools_the_model_wherever_it_is_moved(stock):
    model, image = stock("cifar10_cnn"), small("chelsea")
    found = attack(model, image, "patch", area=0.2, targets=1)
    left, top, side = (int(found.details[name]) for name in ("left", "top", "side"))
    moved = image.repeat(19, 19, 1, 1, 1)
    for down, across in np.ndindex(19, 19):
        moved[down, across, :, down : down + side, across : across + side] = found.images[
            0, :, top : top + side, left : left + side
        ]
    assert (found.success, side, torch.equal(moved[top, left], found.images[0])) == (True, 14, True)
    assert (model(moved.flatten(0, 1)).argmax(1) == 1).float().mean() == pytest.approx(float(found.survival), abs=0.1)


def test_a_sticker_stays_inside_its_region_or_says_that_it_cannot():
    images = images_of(3)
    found = attack(Toy(), images, "patch", area=0.15, region="4,1,4,3", steps=5)
    changed = (found.images != images).any((0, 1)).nonzero()
    assert [*changed.amin(0).tolist(), *changed.amax(0).tolist()] == [
        1,
        pytest.approx(4.5, abs=0.5),
        3,
        pytest.approx(6.5, abs=0.5),
    ]
    with pytest.raises(InvalidInput, match="3×3 of the model's 8×8 pixels, and fits nowhere"):
        attack(Toy(), images, "patch", area=0.15, region="4,1,4,2")


def test_the_pose_in_the_reply_is_the_one_in_the_image_and_has_no_border():
    image = small("coffee", (96, 64)).clamp(min=0.2).mul(255).round() / 255
    found = attack(brighter_than(0), image, "spatial", max_rotation=20, max_shift=0.1, steps=12)
    angle, right, down = (float(found.details[name]) for name in ("rotation", "shift_right", "shift_down"))
    expected = functional.affine(image, angle, [96 * right, 64 * down], 1, [0], InterpolationMode.BILINEAR)
    assert (expected - found.images)[..., 22:42, 33:63].abs().max() < 1 / 255
    assert (0 < abs(angle) <= 20, max(abs(right), abs(down)) <= 0.1001) == (True, True)
    assert found.images.min() >= image.min()


@pytest.mark.parametrize("corruption", STRENGTHS)
def test_each_severity_changes_more_than_the_last(corruption):
    batch = Batch(255 * small("chelsea", (128, 96)).permute(0, 2, 3, 1), [0])
    sizes = [(corrupted(batch, corruption, severity) - batch.originals).norm() for severity in range(1, 6)]
    assert 0 < sizes[0] < sizes[1] < sizes[2] < sizes[3] < sizes[4]


def test_an_evaluation_maps_the_corruptions_and_keeps_each_threat_apart(tmp_path):
    images = torch.tensor([0.2, 0.28, 0.36, 0.44]).view(4, 1, 1, 1).expand(4, 3, 16, 16)
    attacks = [
        {"attack": "corrupt", "corruption": "brightness", "severity": 3},
        {"attack": "spatial", "max_rotation": 0},
    ]
    result = evaluate(
        brighter_than(0.5), images, [*attacks, {"attack": "patch", "area": 0.3, "steps": 20}], progress=False
    )
    assert result.attacks[0].corruptions == {"brightness": [0.75, 0.5, 0.25]}
    assert result.attacks[0].mean_norm == 2
    figures = [("severity", 3, 0.25), ("rotation", 0, 1), ("area", 0.3, 0.5)]
    assert [(each.norm, each.epsilon, each.robust_accuracy) for each in result.threats] == figures
    assert [(each.norm, each.epsilon, each.b) for each in compare(result, result).threats] == figures
    assert "up to severity 3 of brightness." in result.sentences()[0]
    result.save(tmp_path)
    compare(result, result).save(tmp_path / "comparison")
    assert "Accuracy under corruptions" in (tmp_path / "report.html").read_text()


def test_a_gate_measures_a_physical_threat_without_its_target():
    fields = {"model": "flower_cnn", "gate": True, "attacks": "patch", "target": "rose"}
    attacks = resolve_evaluation(fields, lambda _: FLOWER_CNN, 10**6).attacks
    assert {("patch", None), ("auto", None)} <= {(each.parameters.name, each.target) for each in attacks}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"attack": "corrupt"}, " of severity "),
        ({"attack": "spatial"}, "after a turn of"),
        ({"attack": "patch"}, "now sees"),
    ],
)
def test_the_service_says_what_fooled_the_model(local, stock, fields, words):
    job = local.attack(jpeg(), model="cifar10_cnn", **fields).json()
    png = local.http.get(job["result"]["files"]["adversarial.png"]).content
    assert (job["outcome"], words in job["explanation"]) == ("fooled", True)
    assert stock("cifar10_cnn")(tensor_of(png)).argmax() == job["result"]["after"][0]["index"]
