"""`resolution=original` and `survive`: the files hold when a user's own code opens, resizes and crops them."""

import io
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from torch import nn
from torchvision import transforms

import greenfly
from greenfly.descriptions import Preprocessing
from greenfly.errors import TooLarge
from greenfly.imaging.photos import read_original
from greenfly.schemas.parameters import ATTACKS
from greenfly.settings import Settings
from greenfly_attacks import attack
from greenfly_attacks.transforms.jpeg import JpegGradient
from greenfly_attacks.transforms.photo import PhotoPipeline
from tests.support.photos import jpeg, photo, pixels_of, saved, tensor_of
from tests.support.service import assert_problem, evaluate, table_of
from tests.support.toys import PHYSICAL, Toy, aids_for, every_attack, roomy

pytestmark = pytest.mark.usefixtures("short_auto")

SIZES = {"flower_cnn": (128, 128), "inception_v3": (342, 299), "mnist_cnn": (28, 28)}


def logits_of(model, file, resize, size):
    image = Image.open(io.BytesIO(file))
    if image.size != (size, size):
        image = transforms.CenterCrop(size)(transforms.Resize(resize)(image))
    return model(transforms.functional.to_tensor(image)[None])[0]


def fetch(stack, job):
    return {name: stack.http.get(link).content for name, link in job["result"]["files"].items()}


def assert_top(predictions, logits):
    assert predictions[0]["index"] == logits.argmax()
    assert predictions[0]["probability"] == pytest.approx(float(logits.softmax(0).max()), abs=1e-4)


@pytest.mark.parametrize(
    ("model", "size", "fields"),
    [
        ("inception_v3", (451, 300), {}),
        ("flower_cnn", (1203, 901), {"attack": "pgd"}),
        ("flower_cnn", (400, 700), {"attack": "pgd", "norm": "l2", "epsilon": 12}),
        ("flower_cnn", (90, 61), {"target": "least_likely"}),
        ("mnist_cnn", (100, 140), {}),
    ],
)
def test_a_photo_comes_back_upright_at_its_own_size_and_fools_the_model(local, stock, model, size, fields):
    upright, exif = photo().resize(size), Image.Exif()
    exif[274] = 6
    upload = saved(upright.transpose(Image.Transpose.ROTATE_90), exif=exif, compress_level=1)
    job = local.attack(upload, model=model, resolution=" Original", **fields).json()
    result, files = job["result"], fetch(local, job)
    original, adversarial = pixels_of(files["original.png"]), pixels_of(files["adversarial.png"])
    assert np.array_equal(original, pixels_of(saved(upright.convert("L" if model == "mnist_cnn" else "RGB"))))
    assert np.array_equal(original + np.load(io.BytesIO(files["perturbation.npy"])), adversarial)

    before, after = (
        logits_of(stock(model), files[name], *SIZES[model]) for name in ("original.png", "adversarial.png")
    )
    assert result["success"]
    assert before.argmax() != after.argmax() == job["request"].get("target", after.argmax())
    assert_top(result["before"], before)
    assert_top(result["after"], after)
    change = (adversarial.astype(int) - original).ravel() / 255
    assert result["norms"]["l2"] == pytest.approx(np.linalg.norm(change))
    assert result["norms"][job["request"]["norm"]] <= job["request"].get("epsilon", np.inf)
    assert result["ssim"] == pytest.approx(structural_similarity(original, adversarial, channel_axis=2), abs=1e-4)
    assert Image.open(io.BytesIO(files["figure.png"])).width < 2100
    again = local.http.post("/predict", files={"image": files["adversarial.png"]}, data={"model": model}).json()
    assert_top(again["predictions"], after)


@pytest.mark.parametrize(
    ("model", "resolution", "quality"),
    [("inception_v3", "model", 75), ("flower_cnn", "original", 40), ("mnist_cnn", "model", 90)],
)
@pytest.mark.slow
def test_the_jpeg_is_the_png_at_that_quality_and_fools_the_model_too(local, stock, model, resolution, quality):
    job = local.attack(jpeg(), model=model, resolution=resolution, survive=f"JPG: {quality}").json()
    result, files = job["result"], fetch(local, job)
    assert (job["request"]["survive"], result["success"], result["jpeg"]["fooled"]) == (f"jpeg:{quality}", True, True)
    assert local.http.get(result["files"]["adversarial.jpg"]).headers["content-type"] == "image/jpeg"
    original_jpeg, expected = (
        saved(Image.open(io.BytesIO(files[name])), "JPEG", quality=quality)
        for name in ("original.png", "adversarial.png")
    )
    assert files["adversarial.jpg"] == expected
    for name, top in (("adversarial.png", result["after"]), ("adversarial.jpg", result["jpeg"]["after"])):
        assert_top(top, logits_of(stock(model), files[name], *SIZES[model]))
        assert top[0]["index"] != result["before"][0]["index"]
    psnr = peak_signal_noise_ratio(pixels_of(original_jpeg), pixels_of(expected))
    assert result["jpeg"]["psnr"] == pytest.approx(psnr)
    assert psnr > 40 or model != "inception_v3"


def test_it_is_no_success_if_only_the_png_fools_the_model():
    """This model looks only at a chequerboard, which a coarse JPEG removes."""
    board = (torch.arange(16)[:, None] + torch.arange(16)) % 2 * 2.0 - 1
    model = nn.Sequential(nn.Flatten(), nn.Linear(256, 2))
    model[1].weight.data, model[1].bias.data = torch.stack([0 * board, board]).flatten(1), torch.tensor([1.5, 0])
    found = attack(model, torch.full((1, 1, 16, 16), 0.5), "pgd", survive="jpeg:10", epsilon="4/255")
    assert (found.after.argmax(), model(tensor_of(found.jpegs[0])).argmax(), found.success) == (1, 0, False)


@every_attack
@pytest.mark.parametrize("size", [pytest.param((11, 13), marks=pytest.mark.slow), (27, 40)], ids=["pixels", "blocks"])
def test_every_attack_works_at_full_size_and_as_a_jpeg(variant, size):
    model, images = Toy().float(), tensor_of(saved(photo("coffee").resize(size)))
    fields = roomy(variant) | ({"epsilon": 8} if "epsilon" in roomy(variant) and variant["norm"] == "l2" else {})
    fields |= aids_for(variant["attack"], model, images)
    found = attack(model, images, preprocessing=Preprocessing(size=8, resize=9), survive="jpeg:90", **fields)
    png = saved(transforms.functional.to_pil_image((found.images[0] * 255).round().byte()))
    assert found.images.shape == images.shape
    assert found.success
    assert found.norms[variant["norm"]] <= fields.get("epsilon", np.inf)
    for file in (png, *found.jpegs):
        assert logits_of(model, file, 9, 8).argmax() != found.before.argmax()


@pytest.mark.parametrize("name", [name for name in ATTACKS if name not in PHYSICAL])
@pytest.mark.parametrize("size", [(1, 1), (2, 300)])
def test_a_tiny_or_thin_photo_gets_a_true_answer(name, size):
    model, images = Toy().float(), tensor_of(saved(photo().resize(size)))
    short = {"steps": 5} if "steps" in ATTACKS[name].model_fields else {}
    found = attack(
        model, images, name, preprocessing=Preprocessing(size=8, resize=9), **short, **aids_for(name, model, images)
    )
    assert found.images.shape == images.shape
    assert found.success == (found.after.argmax() != found.before.argmax())


@given(
    height=st.integers(5, 150),
    width=st.integers(5, 150),
    interpolation=st.sampled_from(["nearest", "bilinear", "bicubic", "lanczos"]),
    steps=st.sampled_from(
        [{"size": 14, "resize": 16}, {"size": (9, 14), "resize": 12}]
        + [{"size": (10, 14), "resize": (12, 14), "fit": fit} for fit in ("stretch", "cover", "inside")]
    ),
)
@example(height=5, width=5, interpolation="lanczos", steps={"size": (9, 14), "resize": 12})
def test_the_differentiable_resize_follows_pillow(height, width, interpolation, steps):
    spec = Preprocessing(interpolation=interpolation, **steps | {"fill": (128,) * 3})
    photos = PhotoPipeline([np.full((height, width, 3), 128, np.uint8)], spec, None)
    grid = torch.from_numpy(photos.grid).permute(0, 3, 1, 2).float()
    change = torch.randint(-40, 41, grid.shape, generator=torch.Generator().manual_seed(0))
    real = photos.differentiable_inputs(grid + change, [0]) - 128
    linear = (photos.differentiable_inputs(grid + change / 100, [0]) - 128) * 100
    # Nearest picks the neighbouring pixel where a centre falls on an edge.
    assert (real - linear).abs().median() < 1 if interpolation == "nearest" else (real - linear).abs().mean() < 1


def test_a_stretched_photo_fools_a_model_that_is_not_square_at_its_own_size():
    torch.manual_seed(0)
    model, images = nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 12, 4)), tensor_of(jpeg())
    found = attack(model, images, preprocessing=Preprocessing(size=(8, 12), resize=(8, 12)))
    seen = transforms.Resize((8, 12))(transforms.functional.to_pil_image((found.images[0] * 255).round().byte()))
    assert (found.images.shape, found.success) == (images.shape, True)
    assert model(transforms.functional.to_tensor(seen)[None]).argmax() != found.before.argmax()


@pytest.mark.parametrize("corner", [(0, 0), (5, 11)])
def test_the_jpeg_gradient_keeps_brightness_and_drops_fine_detail(corner):
    slope, flat = JpegGradient(75, corner), torch.ones(1, 3, 48, 48)
    board = flat * ((torch.arange(48)[:, None] + torch.arange(48)) % 2 * 2 - 1)
    assert slope(flat)[..., 16:32, 16:32].mean() > 0.8
    assert slope(board)[..., 16:32, 16:32].abs().mean() < 0.2


def test_they_combine_with_a_random_defence_and_a_transfer(local):
    fields = {"resolution": "original", "survive": "jpeg", "defence": "noise", "transfer_to": "cifar10_cnn"}
    result = local.attack(jpeg(), model="mnist_cnn", attack="pgd", **fields).json()["result"]
    assert (result["success"], result["jpeg"]["quality"], len(result["transfers"])) == (True, 75, 1)
    assert result["success_rate"] >= 0.5


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"survive": "png"}, "as in jpeg:75"),
        ({"survive": "jpeg:0"}, "from 1 to 100"),
        ({"survive": "jpeg:0.75"}, "whole number"),
        ({"resolution": "full"}, "'model' or 'original'"),
    ],
)
def test_a_wrong_value_is_explained(local, fields, words):
    assert_problem(local.attack(jpeg(), **fields), 422, words)


def test_full_size_has_a_limit_of_its_own():
    spec, settings = Preprocessing(size=8, resize=8), Settings(max_original_megapixels=0.1)
    assert read_original(io.BytesIO(jpeg()), spec, settings).shape == (8, 8, 3)
    with pytest.raises(TooLarge, match="megapixels for resolution=original"):
        read_original(io.BytesIO(jpeg()), spec, settings, full_size=True)


def test_the_client_keeps_a_pil_images_size_and_never_leaves_a_stale_jpeg(local, tmp_path):
    with greenfly.Client(local.url) as client:
        example = client.attack(photo(), model="flower_cnn", resolution="original", survive="jpeg:80")
        assert "adversarial.jpg" in example.save(tmp_path).result.files
        assert example.adversarial.size == Image.open(tmp_path / "adversarial.jpg").size == photo().size
        client.attack(photo(), model="flower_cnn", attack="fgsm").save(tmp_path, overwrite=True)
    assert not (tmp_path / "adversarial.jpg").exists()


@pytest.mark.slow
def test_an_evaluation_takes_both_for_all_its_attacks_or_for_one(local, stock):
    files = {"cat.jpg": jpeg(), "cup.jpg": jpeg("coffee")}
    result = evaluate(local, files, [{"resolution": "original"}, {"attack": "pgd"}], survive="jpeg:75").json()["result"]
    archive = zipfile.ZipFile(io.BytesIO(local.http.get(result["files"]["adversarial.zip"]).content))
    assert [each["success_rate"] for each in result["attacks"]] == [1, 1]
    for row in table_of(local, result):
        size = Image.open(io.BytesIO(files[row["file"]])).size if row["attack"] == "lattice" else (128, 128)
        for file in map(archive.read, (row["png"], row["png"].removesuffix("png") + "jpg")):
            assert Image.open(io.BytesIO(file)).size == size
            clean, attacked = (logits_of(stock("flower_cnn"), each, 128, 128) for each in (files[row["file"]], file))
            assert clean.argmax() != attacked.argmax()
