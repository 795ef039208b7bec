import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from greenfly.errors import InvalidInput
from greenfly.schemas.model_list import read_model_list
from greenfly_models.sources.listed import load_listed
from greenfly_training.adversaries import adversary
from greenfly_training.train import train
from tests.support.opaque_models import digits


@pytest.fixture(scope="module")
def bars(tmp_path_factory):
    """Upright bars are class 0, and level ones class 1."""
    folder, noise = tmp_path_factory.mktemp("bars"), np.random.default_rng(0)
    for index in range(64):
        pixels = noise.integers(0, 40, (28, 28), np.uint8)
        pixels[:, 12:16] = 255
        (folder / ("Zero", "1")[index % 2]).mkdir(exist_ok=True)
        Image.fromarray(pixels.T if index % 2 else pixels).save(folder / ("Zero", "1")[index % 2] / f"{index}.png")
    (folder / "1" / "broken.png").write_text("words")
    return folder


def served(trained):
    return load_listed(trained.served_as, read_model_list(trained.model_list)[trained.served_as], torch.device("cpu"))[
        0
    ]


def images_in(folder):
    paths = [folder / ("Zero", "1")[index % 2] / f"{index}.png" for index in range(8)]
    return torch.from_numpy(np.stack([Image.open(path) for path in paths]))[:, None] / 255


@pytest.fixture(scope="module")
def plain(bars, tmp_path_factory):
    warnings = []
    return train("mnist_cnn", bars, tmp_path_factory.mktemp("plain"), epochs=40, warn=warnings.append), warnings


@pytest.mark.slow
def test_the_result_has_learnt_and_can_be_served(bars, plain):
    trained, warnings = plain
    assert served(trained)(images_in(bars)).argmax(1).tolist() == [0, 1] * 4
    assert ["broken.png" in line for line in warnings] == [True]
    with pytest.raises(InvalidInput, match="--overwrite"):
        train("mnist_cnn", bars, trained.weights.parent)


@pytest.mark.parametrize(("method", "budget", "order"), [("pgd", 0.4, torch.inf), ("ddn", 6, 2)])
def test_the_adversary_fools_a_network_within_a_budget_that_warms_up(stock, method, budget, order):
    network, images = stock("mnist_cnn"), torch.from_numpy(digits(16)[0])[:, None] / 255
    labels = network(images).argmax(1)
    early, late = (adversary(method, budget, 3)(network, images, labels, done) for done in (0.025, 0.5))
    for found, allowed in ((early, budget / 10), (late, budget)):
        assert allowed / 4 < (found - images).flatten(1).norm(order, 1).max() <= allowed + 1e-5
    assert (network(late).argmax(1) != labels).sum() >= 12


@pytest.mark.slow
def test_adversarial_training_learns_from_what_the_adversary_returns(bars, tmp_path, monkeypatch):
    """A run short enough for a test gains too little robustness to measure. The shipped models' tests do that."""

    def turning_the_bars(*attack):
        assert attack == ("ddn", 4, 2)
        return lambda network, images, labels, done: images.transpose(2, 3)

    monkeypatch.setattr("greenfly_training.train.adversary", turning_the_bars)
    trained = train("mnist_cnn", bars, tmp_path, method="ddn", budget=4, attack_steps=2, epochs=40)
    assert served(trained)(images_in(bars)).argmax(1).tolist() == [1, 0] * 4


@pytest.mark.slow
def test_an_interrupted_run_resumes_to_the_same_weights(bars, tmp_path):
    def interrupt(epochs_done, epochs, loss):
        if epochs_done > 2.5:
            raise KeyboardInterrupt

    straight, seen = train("mnist_cnn", bars, tmp_path / "straight", epochs=4), []
    with pytest.raises(KeyboardInterrupt):
        train("mnist_cnn", bars, tmp_path, epochs=4, report=interrupt)
    with pytest.raises(InvalidInput, match="other data or options"):
        train("mnist_cnn", bars, tmp_path, epochs=5)
    resumed = train("mnist_cnn", bars, tmp_path, epochs=4, report=lambda done, *_: seen.append(done))
    assert seen == [3, 4]
    torch.testing.assert_close(load_file(resumed.weights), load_file(straight.weights))
