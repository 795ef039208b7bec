"""The shipped weights are as good as their model cards say."""

import numpy as np
import pytest
import torch

from benchmarks.photos import cifar10_test_set, mnist_test_set
from greenfly_attacks import attack


def accuracy(model, images, labels):
    return (torch.cat([model(batch).argmax(1) for batch in images.split(100)]) == labels).double().mean()


@pytest.fixture(scope="module")
def mnist(data):
    images, labels = mnist_test_set(data)
    return torch.from_numpy(images.copy()).permute(0, 3, 1, 2) / 255, torch.from_numpy(labels.copy())


@pytest.mark.slow
def test_mnist_cnn_is_accurate(stock, mnist):
    assert accuracy(stock("mnist_cnn"), *mnist) >= 0.993


@pytest.mark.slow
def test_ddn_training_raised_the_minimal_l2(stock, mnist):
    plain, robust = (attack(stock(name), mnist[0][:50], "ddn") for name in ("mnist_cnn", "mnist_cnn_robust"))
    assert robust.norms["l2"].median() >= 1.5 * plain.norms["l2"].median()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "clean", "robust"), [("cifar10_cnn", 0.82, 0), ("cifar10_cnn_robust", 0.7, 0.25)])
def test_the_cifar10_models_are_accurate(stock, data, name, clean, robust):
    images, labels = zip(*cifar10_test_set(data), strict=True)
    assert len(labels) == 10_000
    images = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255
    assert accuracy(stock(name), images, torch.tensor(labels)) >= clean
    assert 1 - attack(stock(name), images[:200], "pgd", labels=labels[:200]).success.double().mean() >= robust
