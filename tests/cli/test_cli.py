import json
import subprocess
import sys
import zipfile

import pytest

from greenfly_attacks import attack
from greenfly_cli.main import main
from greenfly_models import accelerate
from tests.support.datasets import crops
from tests.support.photos import jpeg, pixels_of, tensor_of
from tests.support.stack import GREENFLY, clean_environment


@pytest.fixture
def greenfly(monkeypatch, capfd, tmp_path):
    """Runs the command in this process, which has torch imported already."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["greenfly", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capfd.readouterr()

    monkeypatch.chdir(tmp_path)
    for name, content in {"a/cat.jpg": jpeg(), "a/deep/Cat.png": crops(1)[0], "[b]cup.jpg": jpeg("coffee")}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    return run


@pytest.fixture(params=["here", "server"])
def where(request):
    return ["--server", request.getfixturevalue("local").url] if request.param == "server" else []


def test_attack_writes_each_photos_files_and_never_overwrites(greenfly, where, tmp_path, stock):
    command = [
        "attack",
        "a",
        "[b]cup.jpg",
        "-o",
        "out",
        "--model",
        "flower_cnn",
        "--attack",
        "pgd",
        "--step-size",
        "2/255",
        *where,
    ]
    status, table, _ = greenfly(*command)
    assert (status, table.count(" fooled "), "[b]cup.jpg" in table) == (0, 3, True)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["Cat-2", "[b]cup", "cat"]
    for folder in (tmp_path / "out").iterdir():
        job = json.loads((folder / "job.json").read_text())
        assert {path.name for path in folder.iterdir()} == {*job["result"]["files"], "job.json"}
        assert (
            stock("flower_cnn")(tensor_of((folder / "adversarial.png").read_bytes())).argmax()
            == job["result"]["after"][0]["index"]
        )

    status, _, errors = greenfly(*command)
    assert (status, "--overwrite" in errors) == (1, True)
    status, printed, _ = greenfly(*command, "--overwrite", "--json")
    assert (status, [job["request"]["step_size"] for job in json.loads(printed)]) == (0, [2 / 255] * 3)


def test_a_bad_photo_is_named_and_the_rest_are_attacked(greenfly, where, tmp_path):
    (tmp_path / "a/broken.jpg").write_text("words")
    status, table, errors = greenfly("attack", "a", "--model", "flower_cnn", *where)
    assert (status, table.count(" fooled "), "broken.jpg: The file is not an image" in errors) == (1, 2, True)


def test_a_wrong_option_is_an_error_and_writes_nothing(greenfly, where, tmp_path):
    status, _, errors = greenfly("attack", "a", "--attack", "fgsm", "--steps", "3", "-o", "out", *where)
    assert (status, errors.count("does not take 'steps'"), (tmp_path / "out").exists()) == (1, 1, False)


def test_evaluate_gates_on_robust_accuracy(greenfly, where, tmp_path):
    command = ["evaluate", "a/deep", "--model", "flower_cnn", "--min-robust-accuracy", "0.5", *where]
    status, _, errors = greenfly(*command)
    assert (status, "--unlabelled" in errors) == (1, True)
    command += ["--unlabelled"]
    status, printed, _ = greenfly(*command, "--epsilon", "0", "-o", "kind", "--json")
    assert (status, json.loads(printed)["worst_case"]["robust_accuracy"]) == (0, 1)
    assert {path.name for path in (tmp_path / "kind").iterdir()} == {
        "report.html",
        "images.csv",
        "adversarial.zip",
        "result.json",
    }
    status, table, errors = greenfly(
        *command, "--attack", "pgd", "--attack", "lattice", "--epsilon", "0.1", "-o", "harsh"
    )
    assert (status, "worst case" in table, "below 50.0%" in errors) == (3, True, True)
    assert greenfly(*command, "-o", "harsh")[0] == 1


def test_help_loads_nothing_heavy():
    environment = clean_environment(PYTHONPROFILEIMPORTTIME=1)
    ran = subprocess.run([GREENFLY, "attack", "--help"], env=environment, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "--step-size" in ran.stdout
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "fastapi", "PIL", "httpx", "matplotlib"}


@pytest.mark.slow
def test_attack_and_evaluate_keep_the_size_and_write_jpegs(greenfly, where, tmp_path):
    options = ["--model", "flower_cnn", "--resolution", "original", "--survive", "jpeg:75", *where]
    assert not greenfly("attack", "a", "-o", "out", *options)[0]
    shapes = {pixels_of(path.read_bytes()).shape for path in tmp_path.glob("out/*/adversarial.jpg")}
    assert shapes == {(300, 451, 3), (128, 128, 3)}
    assert not greenfly("evaluate", "a/deep", "-o", "report", "--attack", "pgd", *options)[0]
    [summary] = json.loads((tmp_path / "report/result.json").read_text())["attacks"]
    assert (summary["request"]["resolution"], summary["request"]["survive"]) == ("original", "jpeg:75")


@pytest.mark.parametrize("fields", [{"attack": "lattice"}, {"attack": "pgd", "defence": "noise:0.02"}])
def test_every_interface_gives_the_same_pixels_for_the_same_seed(greenfly, local, stock, tmp_path, fields):
    fields, png = fields | {"seed": 7}, crops(1, side=32)[0]
    (tmp_path / "set").mkdir()
    (tmp_path / "set/one.png").write_bytes(png)
    options = [word for name, value in fields.items() for word in (f"--{name}", value)] + ["--model", "cifar10_cnn"]
    for command in ("attack", "evaluate"):
        assert not greenfly(command, "set", "-o", command, *options)[0]
    with zipfile.ZipFile(tmp_path / "evaluate/adversarial.zip") as archive:
        evaluated = archive.read(archive.namelist()[0])
    served = local.http.get(
        local.attack(png, model="cifar10_cnn", **fields).json()["result"]["files"]["adversarial.png"]
    )
    assert (tmp_path / "attack/one/adversarial.png").read_bytes() == evaluated == served.content
    found = attack(accelerate(stock("cifar10_cnn"), tensor_of(png)), tensor_of(png), **fields)
    assert found.images.equal(tensor_of(evaluated))
