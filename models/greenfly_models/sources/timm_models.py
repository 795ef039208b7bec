"""timm's classifiers, pretrained or with the operator's weights."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from greenfly.descriptions import as_pair
from greenfly.errors import InvalidInput
from greenfly.schemas.model_list import ModelEntry
from greenfly_models.checkpoints import fine_tuned
from greenfly_models.sources.class_names import IMAGENET
from greenfly_models.sources.hub import hub_weights
from greenfly_models.sources.source import Source


def download_timm(name: str) -> str | None:
    """Returns the path of the pretrained weights, if they are on the hub under the usual name."""
    import timm

    known = timm.get_pretrained_cfg(name)
    return str(hub_weights(known.hf_hub_id)) if known and known.hf_hub_id and not known.hf_hub_filename else None


def from_timm(name: str, entry: ModelEntry, state: Mapping[str, Tensor] | None) -> Source:
    import timm
    from timm.data import ImageNetInfo, infer_imagenet_subset  # type: ignore[attr-defined]

    known, options = timm.get_pretrained_cfg(name), dict[str, Any]()
    size = entry.size or (entry.resize if isinstance(entry.resize, tuple) else None)
    if known and known.fixed_input_size and entry.size:
        options["img_size"] = entry.size
    if state is None:
        if known and known.num_classes == 0:
            raise InvalidInput(f"timm's {name} is a backbone with no classifier head. Give fine-tuned weights")
        # Naming the file keeps timm from asking the network about weights that are already here.
        overlay = {"file": file} if (file := download_timm(name)) else None
        network: nn.Module = timm.create_model(name, True, pretrained_cfg_overlay=overlay, **options)
    else:
        first = next(
            (value for key, value in state.items() if known and key.endswith(f"{known.first_conv}.weight")), None
        )
        if first is not None and first.dim() == 4 and first.shape[1] == 1:
            options["in_chans"] = 1
        network = fine_tuned(lambda count: timm.create_model(name, num_classes=count, **options), state)
    if not network.num_classes:
        raise InvalidInput(f"timm's {name} is a backbone with no classifier head. Give fine-tuned weights")

    fixed = bool(known and known.fixed_input_size)
    config = timm.data.resolve_model_data_config(network)  # type: ignore[attr-defined, no-untyped-call]
    channels, *sides = config["input_size"]
    size = (entry.size if fixed else size) or (sides[0], sides[1])
    config["input_size"] = (options.get("in_chans", channels), *as_pair(size))
    classes = IMAGENET
    if state is None and network.num_classes != len(IMAGENET) and (subset := infer_imagenet_subset(network)):
        info = ImageNetInfo(subset)
        classes = [[info.label_name_to_description(each).split(", ")[0], each] for each in info.label_names()]
    return Source(network.eval(), f"timm's {name}.", timm_preprocessing(config), fixed, state is not None, classes)


def timm_preprocessing(config: Mapping[str, Any]) -> dict[str, Any]:
    """Translates a data config into what timm's own transform for evaluation does."""
    channels, height, width = config["input_size"]
    resize = int(height / config["crop_pct"]), int(width / config["crop_pct"])
    fields = {"size": (height, width), "resize": resize, "channels": channels, "interpolation": config["interpolation"]}
    fields |= {"mean": config["mean"][:channels], "std": config["std"][:channels]}
    if config["crop_mode"] == "border":
        return fields | {"fit": "inside", "fill": [round(255 * value) for value in (*config["mean"], 0, 0)[:3]]}
    if config["crop_mode"] == "squash":
        return fields
    return fields | ({"resize": resize[0]} if height == width else {"fit": "cover"})
