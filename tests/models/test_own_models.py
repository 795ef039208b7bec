from argparse import Namespace
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

from greenfly.errors import GreenflyError
from greenfly.imaging.pixels import encode_png
from greenfly.imaging.preprocessing import preprocess
from greenfly.schemas.model_list import read_model_list
from greenfly.schemas.parameters import Fgsm
from greenfly.schemas.requests import AttackRequest
from greenfly.settings import Settings
from greenfly_attacks import attack
from greenfly_attacks.pipeline import run_attack
from greenfly_attacks.steps import run_to_end
from greenfly_models.architectures import plain_state_dict
from greenfly_models.cache import ModelCache
from greenfly_models.fast.plan import Plan
from greenfly_models.sources.builtin import stock_model
from tests.support.models import batch_for
from tests.support.photos import photo, tensor_of


def must_not_run():
    pytest.fail("a checkpoint's code was run")


class RunsCode:
    def __reduce__(self):
        return must_not_run, ()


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
        lambda state: {"model": state, "score": np.float64(0.9), "curve": np.ones(3), "args": Namespace(out=Path("x"))},
        lambda state: {"state_dict": state, "history": defaultdict(list, loss=[1.0]), "anything": RunsCode()},
    ],
    ids=["plain", "DataParallel", "checkpoint", "Lightning", "NumPy and Namespace", "other objects"],
)
def test_weights_load_however_they_were_saved(serve, stock, tmp_path, wrap):
    torch.save(wrap(stock("flower_cnn").state_dict()), tmp_path / "weights.pth")
    served, images = serve('Architecture = "Flower_CNN"\nweights = "weights.pth"'), batch_for("flower_cnn")
    assert served.classes[4] == "tulip"
    assert torch.allclose(served(images), stock("flower_cnn")(images), atol=1e-4)


def test_a_checkpoints_own_classes_are_used(serve, stock, tmp_path):
    order = {"5": 4, "1": 0, "10": 1, "2": 2, "3": 3}
    torch.save({"class_to_idx": order, "state_dict": stock("flower_cnn").state_dict()}, tmp_path / "best.pth")
    assert serve('architecture = "flower_cnn"\nweights = "best.pth"').classes == ["1", "10", "2", "3", "5"]


@pytest.mark.parametrize(
    ("source", "name", "more"),
    [
        pytest.param("torchvision", "maxvit_t", "", marks=pytest.mark.slow),
        pytest.param("torchvision", "googlenet", "size = 64", marks=pytest.mark.slow),
        ("torchvision", "squeezenet1_1", "size = 64"),
        ("timm", "test_vit", "size = 64"),
    ],
)
def test_a_fine_tuned_head_is_counted_rightly(serve, tmp_path, source, name, more):
    options = {"init_weights": False} if name == "googlenet" else {"img_size": 64} if source == "timm" else {}
    model = (timm.create_model if source == "timm" else torchvision.models.get_model)(name, num_classes=7, **options)
    save_file(model.state_dict(), tmp_path / "tuned.safetensors")
    assert len(serve(f'{source} = "{name}"\nweights = "tuned.safetensors"\n{more}').classes) == 7


@pytest.mark.parametrize(
    ("name", "text", "classes", "aliases"),
    [
        (
            "c.txt",
            "n02123045 tabby, tabby cat\nn01443537 goldfish\n",
            ["tabby", "goldfish"],
            ["n02123045", "Tabby Cat"],
        ),
        ("c.txt", "2 dog\n1 cat, puss\n", ["cat", "dog"], ["1", "puss"]),
        ("c.txt", "0: cat\n1: dog\n", ["cat", "dog"], ["0: cat"]),
        ("c.txt", "20 km/h\n50 km/h\n", ["20 km/h", "50 km/h"], ["0"]),
        ("c.txt", "1 euro\n2 euro\n", ["1 euro", "2 euro"], ["0"]),
        ("c.json", '{"dog": 1, "cat": 0}', ["cat", "dog"], ["cats"]),
        (
            "c.json",
            '{"0": ["n02123045", "tabby"], "1": ["n01443537", "goldfish"]}',
            ["tabby", "goldfish"],
            ["n02123045"],
        ),
    ],
)
def test_a_class_list_is_read_as_it_is_published(listed, tmp_path, name, text, classes, aliases):
    (tmp_path / name).write_text(text)
    model = listed(f'function = "{__name__}:two_classes"\nsize = 4\nclasses = "{name}"').describe("mine")
    assert (model.classes, {model.class_index(alias) for alias in aliases}) == (classes, {0})


def two_classes():
    return lambda images: images.mean((1, 2, 3)) - 0.5


def thousand_classes():
    return nn.Sequential(nn.Flatten(), nn.Linear(48, 1000))


def test_any_imagenet_model_knows_wordnet_ids_unless_its_classes_are_others(listed, tmp_path):
    entry = f'function = "{__name__}:thousand_classes"\nsize = 4\n'
    assert listed(entry).describe("mine").class_index("n01443537") == 1
    (tmp_path / "classes.txt").write_text("\n".join(f"moth {number}" for number in range(1000)))
    with pytest.raises(GreenflyError, match="no class"):
        listed(f'{entry}classes = "classes.txt"').describe("mine").class_index("n01443537")


class GreyWithView(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.last = nn.Conv2d(1, 4, 3), nn.Conv2d(4, 4, 3), nn.Linear(4 * 4 * 6, 3)

    def forward(self, images):
        features = self.second(self.first(images).relu()).relu()
        return self.last(features.view(features.size(0), -1))


@pytest.mark.parametrize("count", [1, 3])
def test_a_grey_network_that_uses_view_takes_what_attacks_give_it(serve, count):
    served = serve(f'function = "{__name__}:GreyWithView"\nsize = [8, 10]\nchannels = 1')
    request, pixels = AttackRequest(model="mine", parameters=Fgsm()), np.zeros((count, 8, 10, 1), np.uint8)
    assert len(run_to_end(run_attack(served, [request] * count, list(pixels)))) == count
    assert attack(GreyWithView(), pixels, "fgsm").images.shape == pixels.shape


def test_a_final_softmax_costs_neither_the_logits_nor_the_fast_path(serve, stock):
    served, images = serve(f'function = "{__name__}:with_softmax"\nsize = 32'), batch_for("cifar10_cnn")
    assert torch.allclose(served(images), stock("cifar10_cnn")(images), atol=1e-4)
    assert isinstance(served.network, Plan)


@pytest.mark.slow
def test_dense_flower_weights_load(serve, stock, tmp_path):
    save_file(plain_state_dict(stock("flower_cnn")), tmp_path / "dense.safetensors")
    served, images = (
        serve('architecture = "flower_cnn"\nweights = "dense.safetensors"'),
        batch_for("flower_cnn"),
    )
    assert torch.allclose(served(images), stock("flower_cnn")(images), atol=1e-4)


@pytest.mark.slow
def test_a_timm_model_comes_with_its_own_preprocessing(serve):
    served, reference = (
        serve('timm = "resnet18.a1_in1k"'),
        timm.create_model("resnet18.a1_in1k", pretrained=True).eval(),
    )
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(reference))
    image = tensor_of(encode_png(preprocess(photo(), served.preprocessing)))
    assert torch.allclose(served(image), reference(transform(photo())[None]), atol=1e-4)
    assert served.classes[281] == "tabby"
    assert attack(served, image).success


@pytest.mark.slow
def test_a_fine_tuned_torchvision_model_comes_with_its_own_preprocessing(serve, tmp_path):
    reference = torchvision.models.resnet18(num_classes=3).eval()
    save_file(reference.state_dict(), tmp_path / "tuned.safetensors")
    (tmp_path / "classes.txt").write_bytes(b"\xef\xbb\xbfcat\r\ndog\r\n\r\nnewt \r\n\r\n")
    served = serve('torchvision = "resnet18"\nweights = "tuned.safetensors"\nclasses = "classes.txt"')
    transform = torchvision.models.ResNet18_Weights.DEFAULT.transforms()
    image = tensor_of(encode_png(preprocess(photo(), served.preprocessing)))
    assert torch.allclose(served(image), reference(transform(photo())[None]), atol=1e-4)
    assert served.classes == ["cat", "dog", "newt"]


def in_train_mode():
    return nn.Sequential(nn.Dropout(), stock_model("cifar10_cnn")).train()


def with_softmax():
    return nn.Sequential(stock_model("cifar10_cnn"), nn.Softmax(1))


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
        ('architecture = "flower_cnn"\nweights = "pickled.pth"', "A whole pickled model is not loaded"),
        ('architecture = "flower_cnn"\nweights = "mnist.pth"', "do not fit"),
        ('timm = "vit_small_patch14_dinov2.lvd142m"', "backbone with no classifier head"),
        ('timm = "test_resnet"\nweights = "mnist.pth"', "backbone's"),
        ('export = "mnist.pth"', "Give it as weights"),
        ('export = "models.toml"', "no .pt2, TorchScript or ONNX"),
        ('huggingface = "./missing"', "no folder"),
        ('timm = "a"\ntorchvision = "b"', "exactly one of"),
        ('tim = "a"', "does not take 'tim'"),
        ("timm = resnet18", "line 2"),
        ('timm = "a"\n[models.flower_cnn]\ntimm = "a"', "name is taken"),
    ],
)
def test_a_wrong_entry_is_named(serve, stock, tmp_path, entry, words):
    torch.save(stock("mnist_cnn"), tmp_path / "pickled.pth")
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
