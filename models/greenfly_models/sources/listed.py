"""Builds a model from the operator's list, with the description that the API knows it by."""

import pkgutil
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from greenfly.descriptions import ModelDescription, Preprocessing
from greenfly.errors import InvalidInput
from greenfly.schemas.builtin import BUILTIN_MODELS, IMAGENET_ALIASES, IMAGENET_CLASSES
from greenfly.schemas.model_list import ModelEntry
from greenfly.schemas.parameters import ATTACKS, budget_defaults
from greenfly.schemas.requests import resolve_parameters
from greenfly_models.checkpoints import load_state, read_state
from greenfly_models.classifier import check
from greenfly_models.sources.builtin import Normalised, build, builtin_weights
from greenfly_models.sources.hub import hub_weights


@dataclass
class _Built:
    """A network, and what its source says of it. The operator's entry overrides that."""

    network: nn.Module
    summary: str
    facts: dict[str, Any] = field(default_factory=dict)
    classes: list[str] | None = None
    aliases: list[list[str]] = field(default_factory=list)
    defaults: dict[str, dict[str, Any]] = field(default_factory=dict)


def download(name: str, entry: ModelEntry | None) -> None:
    """Fetches the weights of a built-in or listed model, unless they are here already."""
    if entry is None:
        builtin_weights(name)
    elif entry.timm and not entry.weights:
        import timm

        config = timm.get_pretrained_cfg(entry.timm)
        if config and config.hf_hub_id and not config.hf_hub_filename:
            hub_weights(config.hf_hub_id)
    elif entry.torchvision and not entry.weights:
        from torchvision.models import get_model_weights

        get_model_weights(entry.torchvision).DEFAULT.get_state_dict()


def load_listed(name: str, entry: ModelEntry, device: torch.device) -> tuple[nn.Module, ModelDescription]:
    built = _build(entry, device)
    facts = built.facts | entry.model_dump(include={*Preprocessing.model_fields, "mean", "std"}, exclude_none=True)
    if entry.size and not entry.resize:  # Keep the share of the photo that the source crops.
        facts["resize"] = round(entry.size * built.facts.get("resize", 1) / built.facts.get("size", 1))
    spec = Preprocessing.model_validate(facts)
    if spec.resize < spec.size:
        raise InvalidInput(f"resize ({spec.resize}) must be at least size ({spec.size})")
    network = Normalised(built.network, facts["mean"], facts["std"]) if "mean" in facts else built.network
    network = network.requires_grad_(False).to(device)

    (checked := check(network, spec.shape, device)).require("gradients")
    count = len(checked.classes)
    classes = _listed_classes(entry)
    aliases: list[list[str]] = []
    if classes is None:
        known = built.classes is not None and len(built.classes) == count
        classes, aliases = (built.classes or [], built.aliases) if known else (checked.classes, [])
    if len(classes) != count:
        raise InvalidInput(f"classes lists {len(classes)} names, but the model returns {count} logits")
    # Inception's, scaled: larger images have larger L2 budgets and need smaller changes in each value.
    scaled = budget_defaults(l2=spec.size / 100) | {"cw": {"learning_rate": round(1.3 / spec.size, 4)}}
    defaults = scaled | built.defaults | entry.defaults
    for key, values in entry.defaults.items():
        attack, _, norm = key.partition(":")
        resolve_parameters(attack, values | ({"norm": norm} if norm and attack in ATTACKS else {}), False, {})
    return network, ModelDescription(
        name=name,
        summary=entry.summary or built.summary,
        input=spec,
        classes=classes,
        aliases=aliases,
        defaults=defaults,
    )


def _build(entry: ModelEntry, device: torch.device) -> _Built:
    state = read_state(entry.locate(entry.weights)) if entry.weights else None
    if entry.export:
        return _from_export(entry.locate(entry.export), device)
    if entry.architecture:
        like = BUILTIN_MODELS[entry.architecture]
        summary = f"{like.name} with the operator's weights."
        network = build(like.name, state or {})
        return _Built(network, summary, like.input.model_dump(), like.classes, like.aliases, like.defaults)
    # A fine-tuned classifier ends in a layer with one row for each class.
    count = len(_last_bias(state)) if state and not entry.function else None
    if entry.timm:
        built = _from_timm(entry.timm, count)
    elif entry.torchvision:
        built = _from_torchvision(entry.torchvision, count, state)
    else:
        built = _from_function(entry)
    if state:
        load_state(built.network, state)
    built.network.eval().float()
    return built


def _last_bias(state: Mapping[str, Tensor]) -> Tensor:
    """Found by name first, as safetensors does not keep the order of the layers."""
    heads = [name for name in state if re.search(r"(?<!AuxLogits\.)\b(fc|classifier|heads?)\b.*bias$", name)]
    heads = [name for name in heads if "norm" not in name and not name.startswith("aux")]
    return state[max(heads, default=next(reversed(list(state))))]


def _from_timm(name: str, classes: int | None) -> _Built:
    import timm

    known = timm.get_pretrained_cfg(name)
    cached = classes is None and known and known.hf_hub_id and not known.hf_hub_filename
    # Naming the file keeps timm from asking the network about weights that are already here.
    overlay = {"file": str(hub_weights(known.hf_hub_id))} if cached else None  # type: ignore[union-attr, arg-type]
    network = timm.create_model(name, classes is None, pretrained_cfg_overlay=overlay, num_classes=classes)
    config = timm.data.resolve_model_data_config(network)  # type: ignore[attr-defined, no-untyped-call]
    channels, size, _ = config["input_size"]
    facts = {key: config[key] for key in ("mean", "std", "interpolation")}
    facts |= {"size": size, "resize": max(size, int(size / config["crop_pct"])), "channels": channels}
    return _Built(network, f"timm's {name}.", facts, IMAGENET_CLASSES, IMAGENET_ALIASES)


def _from_torchvision(name: str, classes: int | None, state: Mapping[str, Tensor] | None) -> _Built:
    from torchvision.models import get_model, get_model_weights

    weights = get_model_weights(name).DEFAULT
    if state is None:
        network = get_model(name, weights=weights)
    else:  # These two transform their input only when built with torchvision's weights, as fine-tuned ones were.
        auxiliary = any(key.lower().startswith("aux") for key in state)
        options = {"transform_input": True, "init_weights": False, "aux_logits": auxiliary}
        network = get_model(name, num_classes=classes, **(options if name in ("inception_v3", "googlenet") else {}))
    steps = weights.transforms()
    facts = {"size": steps.crop_size[0], "resize": steps.resize_size[0], "interpolation": steps.interpolation.value}
    facts |= {"mean": steps.mean, "std": steps.std}
    return _Built(network, f"torchvision's {name}.", facts, IMAGENET_CLASSES, IMAGENET_ALIASES)


def _from_function(entry: ModelEntry) -> _Built:
    if (folder := str(entry.locate(Path()))) not in sys.path:
        sys.path.append(folder)
    network = pkgutil.resolve_name(str(entry.function))()
    if not isinstance(network, nn.Module):
        raise InvalidInput(f"{entry.function} returns {type(network).__name__}, not a torch.nn.Module")
    return _Built(network, f"The operator's {entry.function}.")


class _FixedBatch(nn.Module):
    """Feeds any batch to a program that was exported for one batch size."""

    def __init__(self, program: nn.Module, batch_size: int) -> None:
        super().__init__()
        self.program, self.batch_size = program, batch_size

    def forward(self, images: Tensor) -> Tensor:
        padded = torch.cat([images, images.new_zeros(-len(images) % self.batch_size, *images.shape[1:])])
        return torch.cat([self.program(part) for part in padded.split(self.batch_size)])[: len(images)]


def _from_export(path: Path, device: torch.device) -> _Built:
    from torch.export.passes import move_to_device_pass

    with path.open("rb") as file:
        program = move_to_device_pass(torch.export.load(file), device)
    [images] = program.graph_signature.user_inputs
    batch, channels, height, _ = next(node for node in program.graph.nodes if node.name == images).meta["val"].shape
    network = _FixedBatch(program.module(), batch) if isinstance(batch, int) else program.module()
    return _Built(
        network, f"The operator's {path.name}.", {"size": int(height), "resize": int(height), "channels": int(channels)}
    )


def _listed_classes(entry: ModelEntry) -> list[str] | None:
    if isinstance(entry.classes, Path):
        return [
            name for line in entry.locate(entry.classes).read_text("utf-8-sig").splitlines() if (name := line.strip())
        ]
    return entry.classes and [name.strip() for name in entry.classes]
