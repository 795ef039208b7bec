"""Image classifiers of the transformers library, by name or from a folder."""

from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any

import huggingface_hub  # Its functions load on first use, which the shipped models are spared.
import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from greenfly.descriptions import Preprocessing
from greenfly.errors import InvalidInput
from greenfly.imaging.preprocessing import preprocess
from greenfly.schemas.model_list import ModelEntry
from greenfly_models.checkpoints import fine_tuned
from greenfly_models.sources.class_names import IMAGENET
from greenfly_models.sources.source import Source, import_extra
from greenfly_models.sources.timm_models import timm_preprocessing


class _InBgr(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Any:
        return self.network(images.flip(1))


def download_huggingface(name: str, entry: ModelEntry) -> str:
    """Returns the model's folder or, once its files are in the cache, its name."""
    if (folder := entry.locate(Path(name))).is_dir():
        return str(folder)
    if name.count("/") > 1 or name.startswith((".", "/", "~")):
        raise InvalidInput(f"there is no folder {name}")
    if not isinstance(huggingface_hub.try_to_load_from_cache(name, "model.safetensors"), str):
        huggingface_hub.snapshot_download(name, allow_patterns=["*config.json", "model*.safetensors*"])
    return name


def from_huggingface(name: str, entry: ModelEntry, state: Mapping[str, Tensor] | None) -> Source:
    transformers, place = import_extra("transformers", "huggingface"), download_huggingface(name, entry)
    auto = transformers.AutoModelForImageClassification
    options = {"trust_remote_code": False}
    if state is None:
        network, loaded = auto.from_pretrained(place, dtype=torch.float32, output_loading_info=True, **options)
        if missing := sorted(key for key in loaded["missing_keys"] if not key.endswith("num_batches_tracked")):
            raise InvalidInput(f"{name} has no weights for {missing[0]}, so it is a backbone and not a classifier")
    else:
        config = transformers.AutoConfig.from_pretrained
        network = fine_tuned(lambda count: auto.from_config(config(place, num_labels=count, **options)), state)

    names = [str(network.config.id2label[index]) for index in range(network.config.num_labels)]
    if all(name.startswith("LABEL_") for name in names):
        classes = [[str(index), name] for index, name in enumerate(names)]
    else:
        classes = [[*name.split(", "), name] if len(names) == len(IMAGENET) else [name] for name in names]
    source = Source(network.eval(), f"{Path(name).name}, through transformers.", {}, True, state is not None, classes)
    stated = entry.mean and entry.resize and (entry.size or isinstance(entry.resize, tuple))
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(place, backend="pil", **options)
        source.preprocessing, in_bgr = _preprocessing_of(processor)
        source.network = _InBgr(network) if in_bgr else network
    except (OSError, ValueError) as error:
        if not stated:
            reason = str(error).partition(". ")[0]
            raise InvalidInput(
                f"its image processor cannot be used ({reason}). Give size, resize, mean and std"
            ) from None
    return source


def _preprocessing_of(processor: Any) -> tuple[dict[str, Any], bool]:
    """Returns the steps that give the processor's own output, and whether that is BGR.

    Processors read the same settings in different ways, so each usual reading is tried on photos of noise.
    """

    def run(pixels: Any) -> Any:
        return processor(Image.fromarray(pixels), return_tensors="pt")["pixel_values"][0].permute(1, 2, 0).numpy()

    black, white, red = (run(np.full((64, 64, 3), colour, np.uint8)) for colour in (0, 255, (255, 0, 0)))
    height, width, _ = black.shape
    black, white, red = (each[height // 2, width // 2].astype(float) for each in (black, white, red))
    order = slice(None, None, -1 if red[0] == black[0] else 1)
    normalisation = {"mean": (-black / (white - black))[order].tolist(), "std": (1 / (white - black))[order].tolist()}
    noise = [
        np.random.default_rng(0).integers(256, size=(*sides, 3), dtype=np.uint8) for sides in ((97, 150), (131, 90))
    ]
    wanted = [((run(each) - black) / (white - black) * 255).round()[..., order] for each in noise]
    for fields in _readings(processor, (height, width)):
        spec = Preprocessing.model_validate(fields)
        found = [preprocess(Image.fromarray(each), spec) for each in noise]
        if all(a.shape == b.shape and np.abs(a - b).max() <= 1 for a, b in zip(wanted, found, strict=True)):
            return fields | normalisation, order.step == -1
    raise ValueError("it is more than a resize and a crop")


def _readings(processor: Any, size: tuple[int, int]) -> Iterator[dict[str, Any]]:
    if config := getattr(processor, "data_config", None):  # A timm model behind transformers' interface.
        yield timm_preprocessing({"crop_mode": "center"} | config)
        return
    given = dict(processor.size)
    pair = (given.get("height") or size[0], given.get("width") or size[1])
    side = given.get("shortest_edge") or pair[0]
    enlarged = [int(side / share) for share in (getattr(processor, "crop_pct", None) or 1, 0.875)]
    interpolation = Image.Resampling(processor.resample).name.lower()
    for resize, rounding in product([pair, side, *enlarged, (enlarged[0], enlarged[0])], ("down", "even")):
        yield {"size": size, "resize": resize, "interpolation": interpolation, "crop_rounding": rounding}
