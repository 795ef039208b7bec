"""A model from another library sees the same pixels, and gives the same logits, as in that library's own loop."""

import math
import re
import string
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import timm
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from greenfly.descriptions import Preprocessing
from greenfly.errors import GreenflyError
from greenfly.imaging.preprocessing import preprocess
from greenfly_attacks import attack
from greenfly_models.sources.timm_models import timm_preprocessing
from tests.support.photos import photo

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

sides = st.tuples(st.integers(12, 90), st.integers(12, 90))


def as_input(image, spec):
    return torch.from_numpy(preprocess(image, spec)).permute(2, 0, 1)[None] / 255


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
@given(photo_size=sides, size=sides | st.just((32, 32)), crop_pct=st.sampled_from([0.875, 0.95, 1.0, 1.15]))
def test_preprocessing_is_timms(crop_mode, photo_size, size, crop_pct):
    config = {"input_size": (3, *size), "crop_mode": crop_mode, "crop_pct": crop_pct, "interpolation": "bicubic"}
    config |= {"mean": (0.485, 0.456, 0.406), "std": (1, 1, 1)}
    image, spec = photo().resize(photo_size), Preprocessing(**timm_preprocessing(config), always_resize=True)
    expected = timm.data.create_transform(**config, normalize=False)(image)
    assert np.array_equal(preprocess(image, spec), expected.permute(1, 2, 0))


PROCESSORS = {
    "ViT": {"size": {"height": 32, "width": 40}},
    "ConvNext": {"size": {"shortest_edge": 32}, "crop_pct": 0.875},
    "CLIP": {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}},
    "DeiT": {"size": {"height": 39, "width": 39}, "crop_size": {"height": 32, "width": 32}},
    "Levit": {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}},
    "MobileViT": {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}},
    "EfficientNet": {"size": {"height": 32, "width": 32}, "rescale_offset": True, "rescale_factor": 1 / 127.5},
}


def small_resnet(kind=transformers.ResNetForImageClassification):
    torch.manual_seed(0)
    options = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "layer_type": "basic"}
    return kind(transformers.ResNetConfig(id2label=dict(enumerate(["cat", "dog, old", "newt"])), **options)).eval()


@pytest.mark.parametrize("name", PROCESSORS)
def test_a_hugging_face_folder_is_prepared_as_its_own_processor_does(serve, tmp_path, name):
    model = small_resnet()
    for part in (model, getattr(transformers, f"{name}ImageProcessor")(**PROCESSORS[name])):
        part.save_pretrained(tmp_path / "saved")
    served = serve('huggingface = "saved"')
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path / "saved", backend="pil")
    for size in ((451, 300), (61, 102), (50, 53)):
        image = photo().resize(size)
        expected = model(**processor(image, return_tensors="pt")).logits
        assert torch.allclose(served(as_input(image, served.preprocessing)), expected, atol=1e-5)
    assert served.classes == ["cat", "dog, old", "newt"]


def test_a_hugging_face_folder_with_no_head_or_no_processor_is_named(serve, tmp_path):
    small_resnet(transformers.ResNetModel).save_pretrained(tmp_path / "backbone")
    with pytest.raises(GreenflyError, match="backbone"):
        serve('huggingface = "backbone"')
    small_resnet().save_pretrained(tmp_path / "bare")
    with pytest.raises(GreenflyError, match="Give size, resize, mean and std"):
        serve('huggingface = "bare"')
    assert serve('huggingface = "bare"\nresize = [24, 32]\nmean = 0.5\nstd = 0.5').preprocessing.shape == (3, 24, 32)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_a_hugging_face_model_by_name_has_its_own_pixels_and_classes(listed, name):
    models = listed(f'huggingface = "{name}"')
    served, processor = models.get("mine"), transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    image = as_input(photo(), served.preprocessing)
    unscaled = processor(photo(), do_normalize=False, do_rescale=False, return_tensors="pt")["pixel_values"]
    assert torch.equal(image, unscaled / 255)
    reference = transformers.AutoModelForImageClassification.from_pretrained(name)
    assert torch.allclose(served(image), reference(**processor(photo(), return_tensors="pt")).logits, atol=2e-4)
    assert [models.describe("mine").class_index(each) for each in ("n02123045", "tabby cat")] == [281, 281]
    assert attack(served, image).success


def test_zero_shot_clip_works_as_the_docs_print_it(serve, tmp_path):
    """On a tiny CLIP, whose own logits are the reference."""
    letters = [letter + ending for letter in string.ascii_lowercase for ending in ("", "</w>")]
    vocabulary = {token: index for index, token in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    tokenizer = transformers.CLIPTokenizer(vocab=vocabulary, merges=[])
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = small | {"vocab_size": len(vocabulary), "bos_token_id": 52, "eos_token_id": 53, "pad_token_id": 53}
    config = transformers.CLIPConfig(text_config=text, vision_config=small, logit_scale_init_value=math.log(100))
    clip = transformers.CLIPModel(config).eval()
    for part in (clip, tokenizer):
        part.save_pretrained(tmp_path / "clip")

    docs = (Path(__file__).parents[2] / "docs/models.md").read_text().partition("### Zero-shot CLIP")[2]
    code = re.search("```python\n(.*?)```", docs, re.S)[1]
    (tmp_path / "zero_shot.py").write_text(code.replace("openai/clip-vit-base-patch32", str(tmp_path / "clip")))
    served = serve(re.search(r"```toml\n\[.*?\n(.*?)```", docs, re.S)[1])
    image = photo().resize((336, 224))
    prompts = tokenizer([f"a photo of a {name}" for name in served.classes], padding=True, return_tensors="pt")
    expected = clip(**prompts, **transformers.CLIPImageProcessorPil()(image, return_tensors="pt")).logits_per_image
    assert torch.allclose(served(as_input(image, served.preprocessing)), expected, atol=1e-3)


def small_network(ending=nn.Identity):
    torch.manual_seed(0)
    layers = [
        nn.Conv2d(3, 4, 3),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.Conv2d(4, 4, 3),
        nn.Flatten(),
        nn.Linear(4 * 4 * 8, 3),
    ]
    return nn.Sequential(*layers, ending()).eval()


IMAGES = torch.rand(5, 3, 8, 12, generator=torch.Generator().manual_seed(0))


def assert_serves(served, network):
    assert served.preprocessing.shape == (3, 8, 12)
    for images in (IMAGES[:1], IMAGES):
        assert torch.allclose(served(images), network(images), atol=1e-4)
    assert attack(served, IMAGES).success.all()


@pytest.mark.parametrize("bounds", [None, {}, {"max": 4}, {"min": 3, "max": 4}], ids=str)
def test_an_export_keeps_its_width_and_takes_any_batch(serve, tmp_path, bounds):
    dynamic = None if bounds is None else [{0: torch.export.Dim("batch", **bounds)}]
    torch.export.save(torch.export.export(small_network(), (IMAGES[:3],), dynamic_shapes=dynamic), tmp_path / "m.pt2")
    assert_serves(serve('export = "m.pt2"'), small_network())


@pytest.mark.parametrize("compile", [torch.jit.script, lambda model: torch.jit.trace(model, IMAGES)])
def test_torchscript_gives_its_logits_even_behind_a_softmax(serve, tmp_path, compile):
    compile(small_network(lambda: nn.Softmax(1))).save(tmp_path / "m.pt")
    assert_serves(serve('export = "m.pt"\nsize = [8, 12]'), small_network())
    with pytest.raises(GreenflyError, match="needs size"):
        serve('export = "m.pt"')


class FromChannelsLast(nn.Module):
    def forward(self, images):
        return images.permute(0, 3, 1, 2)


@pytest.mark.parametrize(
    "options",
    [
        {"dynamo": False},
        {"dynamo": False, "input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}},
        pytest.param({"dynamic_shapes": [{0: "batch"}]}, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("channels_last", [False, True])
def test_onnx_gives_onnx_runtimes_answers_and_gradients(serve, tmp_path, options, channels_last):
    network = nn.Sequential(*[FromChannelsLast()] * channels_last, small_network(lambda: nn.Softmax(1))).eval()
    given = IMAGES[:2].permute(0, 2, 3, 1).contiguous() if channels_last else IMAGES[:2]
    torch.onnx.export(network, (given,), tmp_path / "m.onnx", **options)
    assert_serves(served := serve('export = "m.onnx"'), small_network())
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    [expected] = session.run(None, {session.get_inputs()[0].name: given.numpy()})
    assert served(IMAGES[:2]).softmax(1).numpy() == pytest.approx(expected, abs=1e-5)


def test_an_onnx_file_that_converts_wrongly_is_run_by_onnx_runtime(serve, tmp_path, monkeypatch):
    torch.onnx.export(small_network(), (IMAGES,), tmp_path / "m.onnx", dynamo=False)
    expected = small_network()(IMAGES).detach()
    monkeypatch.setattr(nn.ReLU, "forward", lambda self, values: values)
    assert (served := serve('export = "m.onnx"')).gives == "scores"
    assert torch.allclose(served(IMAGES), expected, atol=1e-5)
