"""No figure counts an image as robust that the run got misclassified, or never attacked."""

import base64
import json
import re
import zipfile
from itertools import count

import pytest
import torch

from greenfly import GreenflyError
from greenfly.datasets.files import Folder
from greenfly.schemas.threats import Scale
from greenfly_attacks import attack
from greenfly_evaluation import evaluate
from greenfly_evaluation.report import series_of
from tests.support.greys import Greys, grey
from tests.support.photos import tensor_of

# Odd classes are 3 levels short of the next one, and even classes are 9 short.
LABELS = torch.arange(1, 11)
IMAGES = torch.cat([tensor_of(grey(label, 7 if label % 2 else 1)) for label in LABELS.tolist()])


def run(*attacks, model=None, **fields):
    return evaluate(model or Greys(), (IMAGES, LABELS), list(attacks), progress=False, **fields)


def bim(levels, **more):
    return {"attack": "bim", "epsilon": f"{levels}/255"} | more


def test_each_threat_has_its_figure_and_a_minimal_attack_leaves_the_headline_alone():
    result = run(bim(2), bim(5), "lattice")
    assert [(255 * each.epsilon, each.robust_accuracy) for each in result.threats] == [(2, 1), (5, 0.5)]
    assert (result.worst_case.robust_accuracy, run("lattice").worst_case.robust_accuracy) == (0.5, 0)
    assert result.sentences()[1] == (
        "Of 10 images, 10 are classified rightly, and 5 (24–76%) stay so under any change found of up to 5/255."
    )
    assert [(each.label, each.robust_accuracy) for each in result.classes][:2] == [("1", 0), ("2", 1)]
    assert {(each.label, each.became) for each in result.confusions} == {(str(k), str(k + 1)) for k in range(1, 11)}
    assert [int(each.label) % 2 for each in result.weakest] == [1] * 5 + [0] * 5


def test_a_minimal_attack_counts_where_its_example_fits_the_budget():
    feeble = bim(5, steps=1, step_size="1/255")
    assert run(feeble).threats[0].robust_accuracy == 1
    assert run(feeble, {"norm": "linf"}).threats[0].robust_accuracy == 0.5


def test_a_third_class_under_a_target_is_not_robust():
    aimed = bim(5, target=11)
    alone, beside = run(aimed), run(aimed, bim(5, steps=1, step_size="1/255"))
    assert (alone.attacks[0].success_rate, alone.attacks[0].robust_accuracy) == (0, 0.5)
    assert (alone.threats[0].robust_accuracy, alone.worst_case.robust_accuracy) == (None, None)
    assert "not measured" in alone.sentences()[0]
    assert beside.threats[0].robust_accuracy == 0.5


def test_an_image_that_was_never_attacked_is_not_robust():
    assert run(bim(1, target=4)).attacks[0].robust_accuracy == 0.9


def test_a_flip_by_less_than_the_margin_is_not_robust():
    result = run(bim(5), model=lambda images: Greys()(images) / 1e5)
    assert (result.attacks[0].success_rate, result.threats[0].robust_accuracy) == (0, 0.5)


def test_a_png_that_fools_the_model_counts_though_its_jpeg_does_not():
    result = run(bim(5, survive="jpeg:1"), model=Chequered())
    assert (result.attacks[0].success_rate < 0.5, result.threats[0].robust_accuracy) == (True, 0)


class Chequered(Greys):
    """A faint chequerboard, which a coarse JPEG removes, turns any image into class 0."""

    def forward(self, images):
        board = (torch.arange(8)[:, None] + torch.arange(8)) % 2 * 2 - 1
        labels = super().forward(images.detach()).softmax(1)
        return 20 * labels + torch.eye(12)[0] * 3000 * (images * board).mean((1, 2, 3))[:, None]


class MisledByFewerBits(Greys):
    """Its gradient points the wrong way on the 16 levels that `bits:4` leaves."""

    def forward(self, images):
        coarse = (((images * 15).round() / 15 - images).abs().amax((1, 2, 3), keepdim=True) < 1e-5).float()
        return super().forward(images + 2 * coarse * (images.detach() - images))


def test_what_fools_the_model_for_an_unaware_attacker_counts():
    fgsm = {"attack": "fgsm", "epsilon": "12/255"}
    aware = run(fgsm, defence="bits:4", model=MisledByFewerBits())
    [summary], [threat] = aware.attacks, aware.threats
    assert summary.unaware_success_rate > summary.success_rate
    assert threat.robust <= round(threat.correct * (1 - summary.unaware_success_rate))
    assert run(fgsm | {"adaptive": False}, defence="bits:4").threats[0].robust_accuracy is None


def test_a_file_made_without_the_defence_counts_against_it_too():
    result = run(bim(5, steps=1, step_size="1/255"), bim(5, defence="none"), defence="blur:1")
    assert [(each.defence, each.robust_accuracy) for each in result.threats] == [("blur:1", 0.5), (None, 0.5)]


def test_full_size_and_model_size_norms_never_mix():
    result = run(bim(5, steps=1, step_size="1/255"), {"norm": "linf", "resolution": "original"})
    assert result.threats[0].robust_accuracy == 1
    assert result.worst_case.curves.keys() == {"linf", "linf:original"}


def test_a_sweep_reuses_what_fell_and_draws_only_what_was_measured(tmp_path):
    result = run("bim", epsilon="12/255, 2/255,5/255")
    assert [each.robust_accuracy for each in result.threats] == [1, 0.5, 0]
    assert [each.gradients for each in result.attacks] == [10, 10, 5]
    assert [[255 * point.epsilon for point in each.curve] for each in result.attacks] == [[0, 2], [0, 5], [0, 12]]
    own, together = series_of(result, Scale("linf"))
    assert [(255 * epsilon, share) for epsilon, share in own.points] == [(2, 1), (5, 0.5), (12, 0)]
    assert (own.continuous, together.continuous) == (False, False)
    result.save(tmp_path)
    archive = zipfile.ZipFile(tmp_path / "adversarial.zip")
    assert archive.read("3-bim/000000.png.png") == archive.read("2-bim/000000.png.png")
    with pytest.raises(GreenflyError, match="a decimal such as"):
        run({"attack": "pgd", "norm": "l2", "epsilon": "0,5"})


def test_a_missed_confidence_is_said():
    found = attack(Greys(), IMAGES[:1], confidence=900)
    assert (found.success.item(), found.confidence_reached.item()) == (True, False)
    assert attack(Greys(), IMAGES[:1], confidence=3).confidence_reached
    assert "missed its confidence in 10" in run({"confidence": 900, "max_steps": 10}).warnings[0]


def twelve(here):
    here.write({f"set/{label}/a.png": grey(label, 1) for label in range(12)})


@pytest.mark.parametrize(
    "options",
    [
        {"target": "least_likely"},
        {"survive": "jpeg:75"},
        {"adaptive": False, "defence": "bits:8"},
        {"steps": 1, "step_size": 0.004},
    ],
    ids=str,
)
def test_a_gate_runs_auto_at_its_threat_whatever_else_is_asked(here, options):
    twelve(here)
    result = here.evaluate(["pgd"], gate=True, epsilon="16/255", **options)
    added = result.attacks[-1].request
    assert (added["attack"], added["epsilon"], added.keys() & {"target", "survive"}) == ("auto", 16 / 255, set())
    assert result.worst_case.robust_accuracy < 0.1


def test_a_gate_on_a_minimal_attack_gets_a_threat(here):
    here.write({"set/3/a.png": grey(3, 1), "set/4/a.png": grey(4, 1)})
    result = here.evaluate(["lattice"], gate=True, epsilon="12/255")
    assert [each.request["attack"] for each in result.attacks] == ["lattice", "auto"]


def test_a_gate_stops_on_skipped_images_but_not_on_a_licence(here):
    twelve(here)
    here.write({"set/LICENSE.txt": "words"})
    assert here.evaluate(gate=True, epsilon="16/255").skipped_count == 1
    here.write({"set/3/pointer.png": "version 1", "set/stray.png": grey(1)})
    for allowed in (None, 1):
        with pytest.raises(GreenflyError, match="--max-skipped"):
            here.evaluate(gate=True, epsilon="16/255", max_skipped=allowed)
    result = here.evaluate(gate=True, epsilon="16/255", max_skipped=2)
    assert (result.skipped_images, "2 of 14 images were skipped" in result.warnings[0]) == (2, True)


def test_a_limit_counts_readable_images(here):
    twelve(here)
    here.write({f"set/{label}/0.png": grey(label)[:50] for label in range(12)})
    result = here.evaluate(limit=5)
    assert (result.images, result.skipped_images) == (5, 12)


def test_a_passing_fault_of_the_disk_skips_nothing(here, monkeypatch):
    def flaky(self, name):
        if next(reads) % 2:
            raise OSError(5, "Input/output error")
        return self.paths[name].open("rb")

    twelve(here)
    reads = count()
    monkeypatch.setattr(Folder, "_open", flaky)
    monkeypatch.setattr("greenfly.datasets.files._PAUSES_SECONDS", [0])
    assert here.evaluate().images == 12


@pytest.mark.slow
def test_an_interrupted_run_resumes_unless_something_has_changed(here, monkeypatch, capsys):
    def interrupted(**fields):
        with pytest.raises(KeyboardInterrupt):
            here.evaluate(watch=lambda done, total: done > 8 and interrupt(), **fields)

    def interrupt():
        raise KeyboardInterrupt

    twelve(here)
    monkeypatch.setenv("GREENFLY_BATCH_SIZE", "4")
    straight = here.evaluate(output="straight", epsilon="12/255")
    interrupted(epsilon="12/255")
    resumed = here.evaluate(epsilon="12/255")
    assert "Resuming: 8 of 12" in capsys.readouterr().err
    assert (resumed.threats, resumed.weakest) == (straight.threats, straight.weakest)
    assert {path.name for path in (here.path / "out").iterdir()} == {*resumed.files, "result.json"}

    interrupted(epsilon="12/255")
    assert here.evaluate(epsilon="2/255").threats[0].robust_accuracy == 1
    interrupted(epsilon="2/255")
    here.write({"set/0/a.png": grey(5)})
    assert here.evaluate(epsilon="2/255").clean_accuracy == 11 / 12
    assert "Resuming: 4 of 12" in capsys.readouterr().err


def test_the_report_opens_with_the_verdict_and_what_was_tested(here):
    twelve(here)
    result = here.evaluate(["bim", "lattice"], epsilon="0.03")
    report = (here.path / "out/report.html").read_text()
    opening = report.partition("<h2>")[0]
    for words in (result.sentences()[0], "set <small>", result.provenance.weights[:12], "short side to 8", "0 skipped"):
        assert words in opening
    charts = [base64.b64decode(each).decode() for each in re.findall('svg\\+xml;base64,([^"]*)', report)]
    assert len(charts) == 2
    assert "7/255" in opening
    assert "0.027" not in re.sub('src="[^"]*"', "", report)
    assert json.loads((here.path / "out/result.json").read_text())["threats"][0]["epsilon"] == 7 / 255
