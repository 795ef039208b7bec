import argparse

import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

from greenfly.errors import GreenflyError
from greenfly.imaging.pixels import encode_png, preprocess
from greenfly.schemas.model_list import read_model_list
from greenfly.settings import Settings
from greenfly_attacks import attack
from greenfly_models.architectures import plain_state_dict
from greenfly_models.cache import ModelCache
from greenfly_models.sources.builtin import stock_model
from tests.support.models import batch_for
from tests.support.photos import photo, tensor_of


@pytest.fixture
def serve(tmp_path):
    def serve(entry, **settings):
        (tmp_path / "models.toml").write_text(f"[models.Mine]\n{entry}", encoding="utf-8-sig")
        return ModelCache(Settings(models=tmp_path / "models.toml", device="cpu", **settings)).get("mine")

    return serve


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: prefixed("module.", state),
        lambda state: {
            "epoch": 3,
            "model_state_dict": prefixed("_orig_mod.module.", state),
            "optimizer": {"lr": 0.1},
        },
        lambda state: {"state_dict": prefixed("model.", {name: tensor.double() for name, tensor in state.items()})},
    ],
    ids=["plain", "DataParallel", "checkpoint", "Lightning"],
)
def test_weights_load_however_they_were_saved(serve, stock, tmp_path, wrap):
    torch.save(wrap(stock("flower_cnn").state_dict()), tmp_path / "weights.pth")
    served, images = serve('Architecture = "Flower_CNN"\nweights = "weights.pth"'), batch_for("flower_cnn")
    assert served.classes[4] == "tulip"
    assert torch.allclose(served(images), stock("flower_cnn")(images), atol=1e-4)


def test_dense_flower_weights_load(serve, stock, tmp_path):
    save_file(plain_state_dict(stock("flower_cnn")), tmp_path / "dense.safetensors")
    served, images = (
        serve('architecture = "flower_cnn"\nweights = "dense.safetensors"'),
        batch_for("flower_cnn"),
    )
    assert torch.allclose(served(images), stock("flower_cnn")(images), atol=1e-4)


def test_a_timm_model_comes_with_its_own_preprocessing(serve):
    served, reference = (
        serve('timm = "resnet18.a1_in1k"'),
        timm.create_model("resnet18.a1_in1k", pretrained=True).eval(),
    )
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(reference))
    image = tensor_of(encode_png(preprocess(photo(), served.preprocessing)))
    assert torch.allclose(served(image), reference(transform(photo())[None]), atol=1e-4)
    assert served.classes[281] == "tabby"
    assert attack(served.network, image).success


def test_a_fine_tuned_torchvision_model_comes_with_its_own_preprocessing(serve, tmp_path):
    reference = torchvision.models.resnet18(num_classes=3).eval()
    save_file(reference.state_dict(), tmp_path / "tuned.safetensors")
    (tmp_path / "classes.txt").write_bytes(b"\xef\xbb\xbfcat\r\ndog\r\n\r\nnewt \r\n\r\n")
    served = serve('torchvision = "resnet18"\nweights = "tuned.safetensors"\nclasses = "classes.txt"')
    transform = torchvision.models.ResNet18_Weights.DEFAULT.transforms()
    image = tensor_of(encode_png(preprocess(photo(), served.preprocessing)))
    assert torch.allclose(served(image), reference(transform(photo())[None]), atol=1e-4)
    assert served.classes == ["cat", "dog", "newt"]


@pytest.mark.parametrize("dynamic", [None, [{0: torch.export.Dim.DYNAMIC}]], ids=["fixed batch", "any batch"])
def test_an_export_takes_any_batch(serve, stock, tmp_path, dynamic):
    images = batch_for("mnist_cnn")
    torch.export.save(
        torch.export.export(stock("mnist_cnn"), (images[:2],), dynamic_shapes=dynamic), tmp_path / "m.pt2"
    )
    served = serve('export = "m.pt2"')
    assert (served.preprocessing.size, served.preprocessing.channels) == (28, 1)
    assert torch.allclose(served(images), stock("mnist_cnn")(images), atol=1e-4)
    assert attack(served.network, images).success.all()


def in_train_mode():
    return nn.Sequential(nn.Dropout(), stock_model("cifar10_cnn")).train()


def with_softmax():
    return nn.Sequential(stock_model("cifar10_cnn"), nn.Softmax(1))


class WithoutGradient(nn.Module):
    def forward(self, images):
        return images.detach().mean((2, 3))


def test_train_mode_is_fixed_or_named(serve, stock, tmp_path):
    images = batch_for("cifar10_cnn")
    served = serve(f'function = "{__name__}:in_train_mode"\nsize = 32')
    assert torch.allclose(served(images), stock("cifar10_cnn")(images), atol=1e-4)
    torch.export.save(torch.export.export(in_train_mode(), (images,)), tmp_path / "m.pt2")
    with pytest.raises(GreenflyError, match="train mode"):
        serve('export = "m.pt2"')


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        (f'function = "{__name__}:with_softmax"\nsize = 32', "softmax"),
        (f'function = "{__name__}:WithoutGradient"\nsize = 32', "No gradient"),
        (f'function = "{__name__}:in_train_mode"\nsize = 32\nclasses = ["a", "b"]', "2 names.*10 logits"),
        (f'function = "{__name__}:in_train_mode"\nsize = 64', "Check size"),
        (
            f'function = "{__name__}:in_train_mode"\nsize = 32\ndefaults.pgd.stepz = 1',
            "does not take 'stepz'",
        ),
        (f'function = "{__name__}:in_train_mode"', "needs size"),
        ('function = "nowhere:nothing"\nsize = 32', "No module named 'nowhere'"),
        ('architecture = "flower_cnn"', "random ones are never served"),
        ('architecture = "flower_cnn"\nweights = "missing.pth"', "no file missing.pth"),
        ('architecture = "flower_cnn"\nweights = "pickled.pth"', "Pickled objects are not loaded"),
        ('architecture = "flower_cnn"\nweights = "mnist.pth"', "do not fit"),
        ('timm = "a"\ntorchvision = "b"', "exactly one of"),
        ('tim = "a"', "does not take 'tim'"),
        ("timm = resnet18", "line 2"),
        ('timm = "a"\n[models.flower_cnn]\ntimm = "a"', "name is taken"),
    ],
)
def test_a_wrong_entry_is_named(serve, stock, tmp_path, entry, words):
    torch.save({"arguments": argparse.Namespace()}, tmp_path / "pickled.pth")
    torch.save(stock("mnist_cnn").state_dict(), tmp_path / "mnist.pth")
    with pytest.raises(GreenflyError, match=words):
        serve(entry)


def test_a_model_list_from_a_newer_release_is_not_misread(tmp_path):
    (tmp_path / "models.toml").write_text("version = 2")
    with pytest.raises(GreenflyError, match="reads version 1"):
        read_model_list(tmp_path / "models.toml")


@pytest.mark.parametrize(("budget", "kept"), [(100, True), (10, False)])
def test_models_stay_loaded_within_the_memory_budget(budget, kept):
    models = ModelCache(Settings(model_memory_mb=budget, device="cpu"))
    first = models.get("flower_cnn")
    models.get("cifar10_cnn")
    assert (models.get("flower_cnn") is first) == kept
