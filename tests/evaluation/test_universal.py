"""One sticker, or one perturbation, for many images."""

import io
import json
import random
import re
import subprocess

import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect

import greenfly
from greenfly.datasets.files import Archive
from greenfly.datasets.manifest import make_manifest
from greenfly.errors import InvalidInput
from greenfly.file_store import FileStore
from greenfly.schemas.builtin import BUILTIN_MODELS, CIFAR10_CNN
from greenfly.schemas.parameters import Patch
from greenfly.schemas.universal import resolve_universal
from greenfly.settings import Settings
from greenfly_attacks.steps import run_to_end
from greenfly_evaluation.rows import Evaluation
from greenfly_evaluation.universal import checkpoints
from greenfly_evaluation.universal.changes import Sticker
from greenfly_evaluation.universal.run import run_universal
from greenfly_models.classifier import Classifier
from tests.page.steps import choose, run
from tests.support.datasets import zipped
from tests.support.service import unlabelled
from tests.support.stack import GREENFLY

FILES = unlabelled(24, 32)


@pytest.fixture
def fit(stock, tmp_path):
    def fit(files=FILES, network=None, **fields):
        request = resolve_universal({"model": "cifar10_cnn"} | fields, BUILTIN_MODELS.get, 10**6)
        dataset = Archive(io.BytesIO(zipped(files)), Settings())
        manifest = make_manifest(dataset, CIFAR10_CNN, request.as_evaluation())
        classifier = Classifier(network or stock("cifar10_cnn"), CIFAR10_CNN.classes, torch.device("cpu"))
        data = Evaluation(request.as_evaluation(), CIFAR10_CNN, dataset, manifest)
        return run_universal(request, data, classifier, FileStore(str(tmp_path)), "job")

    return fit


def test_a_sticker_beats_its_control_on_unseen_images_and_prints_at_its_size(fit):
    result, files = run_to_end(fit(area=0.25, target="automobile", steps=80, print_size=12.7))
    sticker = np.asarray(Image.open(io.BytesIO(files["patch.png"])))
    assert result.success_rate >= 0.75 > 0.25 >= result.control_rate
    assert (sticker.shape[2], (sticker[..., 3] > 0).sum() / 32**2) == (4, pytest.approx(0.25, abs=0.01))
    assert files["patch.pdf"].startswith(b"%PDF")
    assert "no print was photographed" in result.sentences()[-1]


def test_the_fitted_sticker_lies_where_the_scored_one_does():
    sticker, image = Sticker(Patch(area=0.2), (3, 120, 160), 10), np.full((120, 160, 3), 100, np.uint8)
    values = sticker.start() + torch.linspace(-100, 80, sticker.start().shape[1])
    file = sticker.files(values, image, random.Random(0))[1]
    for seed in range(5):
        fitted = sticker.applied(values, torch.tensor(image).permute(2, 0, 1)[None].float(), random.Random(seed))
        scored = sticker.applied_from_file(file, image, random.Random(seed))
        assert np.abs(fitted[0].permute(1, 2, 0).numpy() - scored).mean() < 0.8


@pytest.mark.parametrize(("norm", "epsilon", "order"), [("linf", 12 / 255, np.inf), ("l2", 2, 2)])
def test_a_perturbation_keeps_its_budget_and_never_meets_a_scored_image(fit, stock, norm, epsilon, order):
    seen = {True: [], False: []}

    def network(images):
        seen[images.requires_grad] += list(images.detach())
        return stock("cifar10_cnn")(images)

    copies = FILES | {f"copy-{name}": png for name, png in FILES.items()}
    result, files = run_to_end(fit(copies, network, attack="pgd", norm=norm, epsilon=epsilon, steps=30, held_out=0.25))
    perturbation = np.load(io.BytesIO(files["perturbation.npy"]))
    assert 0.9 * epsilon < np.linalg.norm(perturbation.ravel() / 255, order) <= epsilon
    assert (result.fitted, result.scored, result.success_rate > result.control_rate) == (18, 6, True)
    scored = torch.stack(seen[False][-18::3])  # Each is classified clean, perturbed and with the control.
    assert torch.cdist(scored.flatten(1), torch.stack(seen[True]).flatten(1), order).min() > epsilon


def test_a_resumed_fit_ends_as_an_unbroken_one(fit, tmp_path, monkeypatch):
    straight = run_to_end(fit(steps=12))
    monkeypatch.setattr(checkpoints, "SAVE_SECONDS", 0)
    next(done for done, _ in fit(steps=12) if done == 7)
    (path := tmp_path / "job" / "checkpoint-0.npz").write_bytes(path.read_bytes()[:300])  # It was cut short.
    steps = []
    assert run_to_end(fit(steps=12), lambda done, _: steps.append(done)) == straight
    assert min(filter(None, steps)) == 7


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"attack": "fgsm"}, "is patch, for a sticker"),
        ({"region": "1,1,2,2"}, "not take 'region'"),
        ({"area": 0.9}, "too large"),
    ],
)
def test_what_it_cannot_do_is_named(fit, fields, words):
    with pytest.raises(InvalidInput, match=words):
        run_to_end(fit(**fields))


@pytest.mark.slow
def test_the_command_and_the_server_give_the_same_sticker(distributed, tmp_path):
    (dataset := tmp_path / "set.zip").write_bytes(zipped(FILES))
    options = ["--model", "cifar10_cnn", "--target", "ship", "--steps", "10", "-o", tmp_path / "out"]
    subprocess.run([GREENFLY, "universal", dataset, *options], check=True)
    result = greenfly.Client(distributed.url).universal(dataset, model="cifar10_cnn", target="ship", steps=10)
    assert json.loads((tmp_path / "out" / "result.json").read_text())["success_rate"] == result.success_rate
    assert distributed.http.get(result.files["patch.png"]).content == (tmp_path / "out" / "patch.png").read_bytes()


@pytest.mark.slow
def test_the_page_fits_a_sticker(page, local):
    page.goto(f"{local.url}/#/dataset")
    page.get_by_label("Can a sticker fool it?").check()
    page.select_option("#dataset-model", "cifar10_cnn")
    choose(page, "set.zip", zipped(FILES), "#dataset")
    page.fill("#universal-steps", "5")
    run(page, "Evaluate")
    expect(page.locator("#output h2")).to_have_text(re.compile("It works on"), timeout=30_000)
    expect(page.get_by_role("button", name="Download patch.pdf")).to_be_visible()
    page.click("text=Past jobs")
    expect(page.locator(".history li").first).to_contain_text("universal patch on cifar10_cnn")
