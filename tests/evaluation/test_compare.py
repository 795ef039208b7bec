import json
import sys

import numpy as np
import pytest
import torch
from scipy.stats import binomtest

import greenfly
from greenfly.comparison.statistics import compare_distances, compare_shares, holm
from greenfly_cli.main import main
from greenfly_evaluation import compare, evaluate
from tests.support.datasets import zipped
from tests.support.greys import Greys, grey
from tests.support.photos import jpeg, tensor_of
from tests.support.service import unlabelled

LABELS = torch.arange(1, 11)
IMAGES = torch.cat([tensor_of(grey(label, 1)) for label in LABELS.tolist()])
BIM = {"attack": "bim", "epsilon": "5/255"}


def shifted(levels):
    """Each image is 9 levels from its boundary, less these."""
    return lambda images: Greys()(images + levels / 255)


def run(model, attacks=(BIM, "lattice"), data=(IMAGES, LABELS)):
    return evaluate(model, data, attacks, progress=False)


@pytest.fixture(scope="module")
def strong():
    return run(shifted(0))


def test_the_more_robust_model_wins_from_either_side(strong, tmp_path):
    weak = run(shifted(6))
    forward, backward = compare(strong, weak), compare(weak, strong)
    [threat], [distance] = forward.threats, forward.distances
    assert (forward.verdict, backward.verdict) == ("a", "b")
    assert (threat.a, threat.b, threat.difference, threat.epsilon) == (1, 0, -1, 5 / 255)
    assert binomtest(0, 10).pvalue <= threat.p <= 2 * binomtest(0, 10).pvalue
    assert distance.interval[0] - 1e-9 <= distance.difference <= distance.interval[1] + 1e-9 < 0
    forward.save(tmp_path)
    page = (tmp_path / "comparison.html").read_text()
    assert ("A does better on 10 images" in page, page.count("image/png"), page.count("image/svg")) == (True, 10, 2)
    assert page.count("A: held at 5/255") == 10


def test_a_model_never_loses_to_itself(strong):
    order = torch.randperm(10, generator=torch.Generator().manual_seed(0))
    more = run(shifted(0), [BIM | {"epsilon": "5/255,16/255"}, "lattice", "ddn"], (IMAGES[order], LABELS[order]))
    comparison = compare(strong, more)
    assert (comparison.verdict, [each.difference for each in comparison.differences]) == ("undecided", [0, 0])


def test_a_misclassified_image_is_at_distance_zero(strong):
    def right_only_on_the_darkest(images):
        return (
            Greys()(images)
            + 1000 * torch.eye(12)[11] * (images.mean((1, 2, 3)) > 45 / 255)[:, None]
            + 5 * torch.eye(12)[1]
        )

    narrow = run(right_only_on_the_darkest)
    assert narrow.attacks[1].median_l2 > strong.attacks[1].median_l2
    assert compare(strong, narrow).verdict == "a"


@pytest.mark.parametrize(
    ("attacks", "data", "words"),
    [
        ([BIM], (IMAGES[:9], LABELS[:9]), "different datasets"),
        ([BIM], (IMAGES, LABELS.clamp(max=9)), "different datasets"),
        ([BIM | {"epsilon": "4/255"}], (IMAGES, LABELS), "share no untargeted attack"),
    ],
)
def test_what_cannot_be_paired_is_refused(strong, attacks, data, words):
    with pytest.raises(greenfly.GreenflyError, match=words):
        compare(strong, run(shifted(0), attacks, data))


@pytest.mark.parametrize("runs", [200, pytest.param(3000, marks=pytest.mark.slow)])
def test_equal_models_are_told_apart_at_most_once_in_twenty(monkeypatch, runs):
    """Their distances share each image's difficulty, and differ by noise and by which images they get wrong."""
    monkeypatch.setattr("greenfly.comparison.statistics._DRAWS", 499)
    random, verdicts = np.random.default_rng(0), {0: 0, 0.3: 0}
    for shift in [0] * runs + [0.3] * 20:
        difficulty = random.normal(size=100)
        a, b = (np.exp(difficulty + random.normal(each, 0.3, 100)) * (random.random(100) > 0.1) for each in (0, shift))
        tests = [compare_shares(a > budget, b > budget) for budget in (0.5, 1, 2)] + [compare_distances(a, b)]
        verdicts[shift] += min(holm([test["p"] for test in tests])) < 0.05
    assert verdicts[0] <= 0.05 * runs
    assert verdicts[0.3] >= 10


def test_holms_correction():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


@pytest.mark.slow
def test_the_commands_compare_and_gate_on_a_baseline(here, monkeypatch, capfd):
    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["greenfly", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capfd.readouterr()

    monkeypatch.chdir(here.path)
    for name, value in {"steps": 5, "candidates": 3, "queries": 10}.items():
        monkeypatch.setattr(f"greenfly.schemas.parameters.Auto.{name}", value)
    here.write({f"set/{label}/a.png": grey(label, 1) for label in range(11)})
    evaluating = ["evaluate", "set", "--model", "mine"]
    assert command(*evaluating, "--attack", "bim", "--epsilon", "5/255", "-o", "a")[0] == 0
    assert command(*evaluating, "--baseline", "a", "-o", "same")[0] == 0
    assert command(*evaluating, "--baseline", "a", "--attack", "fgsm", "-o", "other")[0] == 1
    here.model(f"mean = {-6 / 255}\nstd = 1")
    status, _, errors = command(*evaluating, "--baseline", "a", "-o", "b")
    assert (status, "fell from the baseline's 100.0% to 0.0%" in errors) == (3, True)

    before = set(here.path.rglob("*"))
    assert json.loads(command("compare", "a", "b", "--json")[1])["verdict"] == "a"
    assert set(here.path.rglob("*")) == before
    assert "is more robust" in command("compare", "a", "b", "-o", "page")[1]
    assert (here.path / "page/comparison.html").exists()
    assert "holds no evaluation" in command("compare", "a", "set")[2]


@pytest.mark.slow
def test_the_service_compares_two_jobs(local, tmp_path):
    (dataset := tmp_path / "<b>crops.zip").write_bytes(zipped(unlabelled(10)))
    with greenfly.Client(local.url) as client:
        plain, robust = (
            client.evaluate(dataset, ["lattice"], model=name) for name in ("flower_cnn", "flower_cnn_robust")
        )
        assert client.compare(plain, robust).verdict == "b"
        a, b = (each.files["report.html"].split("/")[2] for each in (plain, robust))
        page = local.http.get("/comparisons/comparison.html", params={"a": a, "b": b}).text
        assert "&lt;b&gt;crops.zip" in page
        for other, status in ((client.attack(jpeg(), model="mnist_cnn").job.id, 422), ("0" * 32, 404)):
            assert local.http.get("/comparisons", params={"a": a, "b": other}).status_code == status
