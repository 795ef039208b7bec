"""`mask` and `region`: nothing outside changes by a single level."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

import greenfly
from greenfly.descriptions import Preprocessing
from greenfly.errors import InvalidInput
from greenfly.imaging.attachments import read_with_attachments
from greenfly.schemas.builtin import BUILTIN_MODELS, FLOWER_CNN
from greenfly.schemas.requests import resolve_attack
from greenfly.settings import Settings
from greenfly_attacks import attack
from greenfly_evaluation import compare, evaluate
from tests.support.photos import jpeg, photo, saved
from tests.support.service import assert_problem
from tests.support.toys import Toy, aids_for, every_attack, images_of, roomy


@every_attack
def test_every_attack_stays_inside_the_mask(variant, short_auto):
    model, images = Toy(), images_of(2)
    mask = torch.rand(2, 8, 8, generator=torch.Generator().manual_seed(0)) < 0.7
    room = {"epsilon": 2 * roomy(variant)["epsilon"]} if "epsilon" in roomy(variant) else {}
    found = attack(model, images, mask=mask, **roomy(variant) | room, **aids_for(variant["attack"], model, images))
    assert found.success.all()
    assert not ((found.images != images).any(1) & ~mask).any()


@pytest.mark.parametrize("survive", [None, "jpeg:75", "web"])
def test_at_full_size_no_block_reaches_outside_the_region(survive):
    images = torch.nn.functional.interpolate(images_of(1), (50, 61)).mul(255).round() / 255
    options = {"preprocessing": Preprocessing(size=8, resize=9), "region": (13, 7, 33, 31), "survive": survive}
    found = attack(Toy(), images, "pgd", epsilon=0.5, **options)
    _, down, across = (found.images != images)[0].nonzero().T
    assert found.success
    assert [across.min(), across.max(), down.min(), down.max()] == [15, 44, 10, 34]


def allowed(upload, mask=None, **fields):
    request = resolve_attack({"model": "flower_cnn"} | fields, BUILTIN_MODELS.get, 10**6)
    files = {"mask": io.BytesIO(mask)} if mask else {}
    return (
        read_with_attachments(io.BytesIO(upload), files, request, FLOWER_CNN.input, Settings())[1]["mask"][..., 0] > 0
    )


def test_a_mask_as_users_save_it_is_the_same_as_its_region():
    (exif := Image.Exif())[0x0112] = 6  # The upright photo is 256 wide and 512 high.
    upload = saved(photo().resize((512, 256)), "JPEG", exif=exif)
    expected = allowed(upload, region="64, 192, 128, 64")
    assert [(each.min(), each.max()) for each in expected.nonzero()] == [(33, 62), (33, 94)]
    for mode, blank, paint in (("1", 0, 1), ("L", 20, 240), ("RGBA", (255, 255, 255, 0), "white")):
        for scale in (1, 4):
            (mask := Image.new(mode, (256 // scale, 512 // scale), blank)).paste(
                paint, [each // scale for each in (64, 192, 192, 256)]
            )
            assert np.array_equal(allowed(upload, saved(mask)), expected)
    assert np.array_equal(allowed(upload, saved(Image.fromarray(expected))), expected)  # Of the model's input.


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"region": "1,2,3"}, "x,y,width,height"),
        ({"region": "0,0,40,300"}, "the model may crop it"),
        ({"region": "999999999,0,999999999,5", "resolution": "original"}, "allows no change"),
        ({"mask": saved(Image.new("L", (300, 451), 255))}, "The mask is 300×451, and the upright photo 451×300"),
    ],
)
def test_a_useless_mask_is_named(fields, words):
    with pytest.raises(InvalidInput, match=words):
        allowed(jpeg(), **fields)


def test_a_region_is_a_threat_of_its_own():
    attacks = [{"attack": "pgd", "epsilon": 0.2}, {"attack": "pgd", "epsilon": 0.2, "region": "0,0,1,1"}]
    result = evaluate(Toy().float(), images_of(4).float(), attacks, progress=False)
    assert [(each.region, each.robust_accuracy) for each in result.threats] == [(None, 0), ("0,0,1,1", 1)]
    assert [each.a for each in compare(result, result).threats] == [0, 1]
    assert "51/255 inside 0,0,1,1." in result.sentences()[1]


@pytest.mark.slow
def test_the_service_keeps_to_a_mask(service):
    (mask := Image.new("1", photo().size)).paste(1, (150, 50, 300, 250))
    client = greenfly.Client(service.url)
    for options in ({"mask": mask}, {"region": (150, 50, 150, 200)}):
        example = client.attack(photo(), model="flower_cnn", resolution="original", **options)
        assert example.success
        assert not example.perturbation[~np.asarray(mask)].any()
    reply = service.http.post("/attack", files={"image": jpeg(), "mask": b"words"})
    assert_problem(reply, 415, "mask: The file is not an image")
