"""The shipped weights are as good as their model cards say."""

import tarfile

import pytest
import torch

from benchmarks.photos import mnist_test_set
from greenfly.schemas.builtin import CIFAR10_CNN
from greenfly_attacks import attack
from tests.support.photos import tensor_of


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
def test_cifar10_cnn_is_accurate(stock, data):
    with tarfile.open(data / "cifar10-jpeg.tar.gz", "r|gz") as archive:
        pairs = [
            (tensor_of(archive.extractfile(entry).read()), CIFAR10_CNN.class_index(entry.name.split("/")[1]))
            for entry in archive
            if entry.isfile() and entry.name.startswith("test/")
        ]
    images, labels = zip(*pairs, strict=True)
    assert len(labels) == 10_000
    assert accuracy(stock("cifar10_cnn"), torch.cat(images), torch.tensor(labels)) >= 0.82
