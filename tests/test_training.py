import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from greenfly.errors import InvalidInput
from greenfly.model_list import read_model_list
from greenfly_models.own import load_own
from greenfly_worker.training.train import train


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


@pytest.mark.parametrize("method", [None, "pgd", "ddn"])
def test_the_result_has_learnt_and_can_be_served(bars, tmp_path, method):
    warnings = []
    trained = train(
        "mnist_cnn", bars, tmp_path, method=method, attack_steps=method and 2, epochs=40, warn=warnings.append
    )
    model, _ = load_own(trained.served_as, read_model_list(trained.model_list)[trained.served_as], torch.device("cpu"))
    images = torch.from_numpy(np.stack([Image.open(bars / name) for name in ("Zero/0.png", "1/1.png")]))[:, None] / 255
    assert model(images).argmax(1).tolist() == [0, 1]
    assert ["broken.png" in line for line in warnings] == [True]
    with pytest.raises(InvalidInput, match="--overwrite"):
        train("mnist_cnn", bars, tmp_path, method=method)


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
