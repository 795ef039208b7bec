import subprocess
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
import timm
import torch
from torch import nn
from torch.nn.functional import cosine_similarity

from greenfly.imaging.photos import open_photo
from greenfly.imaging.pixels import encode_png
from greenfly.imaging.preprocessing import preprocess
from greenfly.schemas.builtin import FLOWER_CNN
from greenfly_attacks import attack
from greenfly_models import accelerate
from greenfly_models.fast import kernels
from greenfly_models.fast.plan import Plan
from greenfly_models.fast.redirect import Redirected
from greenfly_models.fast.rewrite import rewrite
from greenfly_models.fast.tune import speed_ups_of, tune
from tests.support.models import assert_alike, batch_for, logits_and_gradient
from tests.support.onednn import EMULATED_ONEDNN
from tests.support.photos import tensor_of
from tests.support.stack import GREENFLY
from tests.support.toys import Awkward


@pytest.mark.parametrize("backward_dtype", [None, torch.float32], ids=["as chosen", "float32"])
@pytest.mark.parametrize("name", ["inception_v3", "flower_cnn", "mnist_cnn"])
def test_the_tuned_model_has_the_stock_logits_and_gradient(stock, name, backward_dtype):
    images = batch_for(name, 2)
    tuned = tune(stock(name), images[:1], backward_dtype)
    assert isinstance(tuned, Plan) or not torch.backends.mkldnn.is_available()
    assert_alike(tuned, stock(name), images)


def test_a_fall_back_to_the_stock_model_shows():
    class Untraceable(nn.Module):
        def forward(self, images):
            return images.mean((2, 3)) if len(images) else images

    assert speed_ups_of(tune(Untraceable(), torch.rand(2, 3, 8, 8), torch.float32)) == []


@pytest.fixture
def bfloat16(monkeypatch):
    if not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        monkeypatch.setattr(kernels, "_onednn", EMULATED_ONEDNN)


def test_a_low_precision_pass_is_near_the_exact_one(stock, bfloat16):
    images = batch_for("flower_cnn")
    logits, gradient = logits_and_gradient(tune(stock("flower_cnn"), images[:1], torch.bfloat16).low_precision, images)
    expected, expected_gradient = logits_and_gradient(stock("flower_cnn"), images)
    assert 1e-3 < (logits - expected).abs().max() < 0.2
    assert cosine_similarity(gradient, expected_gradient).min() > 0.9


SMALL = {
    "test_efficientnet": Plan,
    "test_vit": Redirected,
    "test_convnext": Redirected,
    "mobilenetv3_small_050": Plan,
    "mobilenetv2_035": Plan,
}


@pytest.mark.parametrize("name", SMALL)
def test_todays_architectures_get_the_kernels_in_both_precisions(name, monkeypatch):
    monkeypatch.setattr(kernels, "_onednn", EMULATED_ONEDNN)  # So that it checks the same on every processor.
    torch.manual_seed(0)
    model, images = timm.create_model(name, num_classes=5), torch.rand(3, 3, 160, 160)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
    model(images)  # With their first statistics, the signal would fade to nothing.
    fast = tune(deepcopy(model.eval().requires_grad_(False)), images[:2], torch.bfloat16)
    assert type(fast) is SMALL[name]
    assert speed_ups_of(fast)[-2:] == ["CPU kernels", "bfloat16"]
    assert_alike(fast, model, images)
    expected = model(images)
    assert 0 < (fast.low_precision(images) - expected).norm() < 0.5 * expected.norm()


def test_weights_that_a_layer_computes_are_not_packed():
    class Computed(nn.Linear):
        def forward(self, images):
            return nn.functional.linear(images.flatten(1), self.weight * images.mean())

    model, images = Computed(192, 64).requires_grad_(False), torch.rand(2, 3, 8, 8)
    fast = Redirected(model, torch.float32)
    for batch in (images, images / 2, images / 3):
        assert torch.allclose(fast(batch), model(batch))


@pytest.mark.slow
def test_the_library_takes_the_fast_path_once_the_work_repays_it(stock, monkeypatch):
    model, images, passes = deepcopy(stock("flower_cnn")), batch_for("flower_cnn", 2), []
    forward = type(model).forward  # A hook would keep the stock model in use.
    monkeypatch.setattr(type(model), "forward", lambda own, batch: passes.append(own is model) or forward(own, batch))
    attack(model, images, "fgsm")
    counts = []
    for steps in (20, 110):
        passes.clear()
        found = attack(model, images, "bim", steps=steps)
        counts.append(sum(passes))
        assert torch.allclose(found.after, model(found.images).softmax(1), atol=1e-4)
    assert counts[0] > 20
    assert counts[1] < 100


def test_tracing_leaves_other_threads_models_alone():
    other, answers = nn.Linear(2, 1), []

    class Interrupted(nn.Module):
        def forward(self, images):
            with ThreadPoolExecutor(1) as thread:
                answers.append(thread.submit(other, torch.ones(2)).result())
            return images

    rewrite(Interrupted())
    assert answers == [other(torch.ones(2))]


def test_a_rewritten_network_stays_on_its_device(stock):
    rewritten = rewrite(deepcopy(stock("inception_v3")).to("meta"))
    assert {weight.device.type for weight in rewritten.parameters()} == {"meta"}


def test_a_large_dense_layer_is_planned_too():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 8, 3), nn.Flatten(), nn.Linear(8 * 16 * 16, 512), nn.ReLU()]
    model, images = nn.Sequential(*layers, nn.Linear(512, 3)), torch.rand(3, 3, 20, 20)
    fast = accelerate(model, images)
    assert isinstance(fast.network, Plan)
    assert_alike(fast, model, images)


def test_inception_is_timms_port_of_torchvisions(stock):
    images = batch_for("inception_v3", 1)
    port = timm.create_model("inception_v3.tv_in1k", pretrained=True).eval()
    assert torch.allclose(stock("inception_v3")(images), port(2 * images - 1), atol=1e-4)


@pytest.mark.parametrize("ending", ["flatten", "view", "branch"])
def test_any_model_can_be_accelerated(ending):
    torch.manual_seed(0)
    model, images = Awkward(ending), torch.rand(3, 3, 21, 21)
    fast = accelerate(model, images)
    assert model.training
    assert_alike(
        fast,
        model.eval(),
        images.contiguous(memory_format=torch.channels_last) if ending != "view" else images,
    )
    assert isinstance(fast.network, Plan) == (ending == "flatten")


@pytest.mark.slow
def test_export_writes_the_dense_state_dict_and_never_overwrites(stock, tmp_path):
    command = [GREENFLY, "export", "flower_cnn", tmp_path / "flower_cnn.pth"]
    subprocess.run(command, check=True)
    dense = nn.ModuleDict({"features": nn.Sequential(), "classifier": nn.Sequential()})
    for inputs, outputs in ((3, 64), (64, 128), (128, 256)):
        dense.features.extend([nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)])
    dense.classifier.extend([nn.Linear(65536, 512), nn.ReLU(), nn.Linear(512, 5)])
    dense.load_state_dict(torch.load(tmp_path / "flower_cnn.pth"))
    images = batch_for("flower_cnn")
    assert torch.allclose(dense.classifier(dense.features(images).flatten(1)), stock("flower_cnn")(images), atol=1e-4)
    assert "--overwrite" in subprocess.run(command, capture_output=True, text=True).stderr


@pytest.mark.slow
def test_flower_cnn_is_accurate(data, stock):
    correct = []
    for path in sorted(data.glob("flowers/test/*/*")):
        with path.open("rb") as file:
            image = tensor_of(encode_png(preprocess(open_photo(file), FLOWER_CNN.input)))
        correct.append(int(stock("flower_cnn")(image).argmax()) == FLOWER_CNN.class_index(path.parent.name))
    assert len(correct) == 362
    assert np.mean(correct) >= 0.82
