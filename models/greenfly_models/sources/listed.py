"""Builds a model from the operator's list, with the description that the API knows it by."""

import pkgutil
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from greenfly.descriptions import ModelDescription, Preprocessing, as_pair
from greenfly.errors import InvalidInput
from greenfly.schemas.builtin import BUILTIN_MODELS
from greenfly.schemas.model_defaults import defaults_for, overridden
from greenfly.schemas.model_list import ModelEntry
from greenfly_models.adapter import Adapter, Batched, Contiguous, Normalised, find_form
from greenfly_models.checkpoints import Checkpoint, load_state, read_checkpoint
from greenfly_models.classifier import Assumptions, check, example_images, hash_weights
from greenfly_models.sources.builtin import build, builtin_weights
from greenfly_models.sources.class_names import Names, in_index_order, read_class_file, with_wordnet_ids
from greenfly_models.sources.exports import from_export
from greenfly_models.sources.foreign import as_callable, own_class_names
from greenfly_models.sources.huggingface import download_huggingface, from_huggingface
from greenfly_models.sources.module import owner_of
from greenfly_models.sources.source import Source
from greenfly_models.sources.timm_models import download_timm, from_timm
from greenfly_models.sources.torchvision_models import download_torchvision, from_torchvision

CPU = torch.device("cpu")


class Stock(NamedTuple):
    """A model before it is tuned. Its network is frozen, takes contiguous pixels in [0, 1] and returns logits."""

    network: nn.Module
    description: ModelDescription
    weights: str
    assumptions: Assumptions = Assumptions()
    device: torch.device = CPU


def download(name: str, entry: ModelEntry | None) -> None:
    """Fetches the weights of a built-in or listed model, unless they are here already."""
    if entry is None:
        builtin_weights(name)
    elif entry.huggingface:
        download_huggingface(entry.huggingface, entry)
    elif entry.timm and not entry.weights:
        download_timm(entry.timm)
    elif entry.torchvision and not entry.weights:
        download_torchvision(entry.torchvision)


def load_listed(name: str, entry: ModelEntry, device: torch.device) -> Stock:
    """Builds and checks the model that `entry` describes. One that gives no gradients may stay on the CPU."""
    try:
        return _load_on(name, entry, device)
    except (InvalidInput, RuntimeError):
        # NumPy and quantised networks cannot run on a GPU.
        if device.type == "cpu" or (stock := _load_on(name, entry, CPU)).description.gives == "gradients":
            raise
        return stock


def _load_on(name: str, entry: ModelEntry, device: torch.device) -> Stock:
    checkpoint = read_checkpoint(entry.locate(entry.weights)) if entry.weights else None
    source = _source(entry, checkpoint and checkpoint.state, device)
    fields = _preprocessing(entry, source)
    spec, mean, std = Preprocessing.model_validate(fields), fields.get("mean", [0]), fields.get("std", [1])
    owner_of(source.network).float().requires_grad_(False).to(device)
    inner = Normalised(source.network, mean, std).to(device) if any(mean) or set(std) != {1} else source.network

    least, most = source.batch_range or (2, 2)
    form = find_form(inner, example_images(spec.shape, device, min(max(least, 2), most)))
    if only_labels := form.holds == "labels":
        form = replace(form, width=_class_count(entry, checkpoint, source))
    network: nn.Module = Batched(Adapter(inner, form), least, most) if source.batch_range else Adapter(inner, form)
    checked = check(Contiguous(network), spec.shape, device, only_labels=only_labels)
    if checked.gives != "gradients":  # It is not tuned, so it runs as it was checked.
        network = cast(nn.Module, checked.network)

    names = _class_names(entry, checkpoint, source, len(checked.classes))
    description = ModelDescription(
        name=name,
        summary=entry.summary or source.summary,
        input=spec,
        gives=checked.gives,
        classes=[each[0] for each in names],
        aliases=[list(each[1:]) for each in names] if any(each[1:] for each in names) else [],
        defaults=overridden(defaults_for(spec) | source.defaults, entry.defaults),
    )
    guesses = {"resize", "interpolation", "mean", *["size"] * (not source.fixed_size)} if source.guessed else set()
    unstated = {key for key in (*guesses, "always_resize", "decoding") if getattr(entry, key) is None}
    claimed = source.guessed or entry.classes
    weights = hash_weights(owner_of(source.network), checked, example_images(spec.shape, device))
    assumptions = Assumptions(frozenset(unstated | ({"order"} if claimed else set())), mean, std)
    return Stock(network, description, weights, assumptions, device)


def _source(entry: ModelEntry, state: Mapping[str, Tensor] | None, device: torch.device) -> Source:
    if entry.export:
        size = entry.size or (entry.resize if isinstance(entry.resize, tuple) else None)
        return from_export(entry.locate(entry.export), as_pair(size) if size else None, device)
    if entry.timm:
        return from_timm(entry.timm, entry, state)
    if entry.torchvision:
        return from_torchvision(entry.torchvision, state)
    if entry.huggingface:
        return from_huggingface(entry.huggingface, entry, state)
    if entry.architecture:
        like = BUILTIN_MODELS[entry.architecture]
        aliases = like.aliases or [[]] * len(like.classes)
        names = [[name, *others] for name, others in zip(like.classes, aliases, strict=True)]
        summary = f"{like.name} with the operator's weights."
        return Source(build(like.name, state or {}), summary, like.input.model_dump(), True, True, names, like.defaults)
    if (folder := str(entry.locate(Path()))) not in sys.path:
        sys.path.append(folder)
    network = as_callable(model := pkgutil.resolve_name(str(entry.function))())
    if not callable(network):
        raise InvalidInput(f"{entry.function} returns {type(network).__name__}, not a torch.nn.Module or a function")
    if state:
        load_state(owner_of(network), state)
    owner_of(network).eval()
    return Source(
        network, f"The operator's {entry.function}.", guessed=True, classes=[[each] for each in own_class_names(model)]
    )


def _preprocessing(entry: ModelEntry, source: Source) -> dict[str, Any]:
    """Returns the source's preprocessing, changed by whatever the entry states."""
    stated = entry.model_dump(include={*Preprocessing.model_fields, "mean", "std"}, exclude_none=True)
    own: dict[str, Any] = {"decoding": "upright"} | source.preprocessing  # The usual loaders apply no colour profile.
    if entry.resize:
        own |= {"fit": "stretch", "fill": (0, 0, 0)}
    if isinstance(entry.resize, tuple):  # As torchvision's Resize((h, w)).
        own |= {"interpolation": "bilinear"} | ({} if source.fixed_size and "size" in own else {"size": entry.resize})
    if "size" not in (fields := own | stated):
        raise InvalidInput("it needs size, the side of its input in pixels or [height, width]")
    size = height, width = as_pair(fields["size"])
    if entry.resize:
        least = size if isinstance(entry.resize, tuple) else as_pair(min(size))
        if any(side < needed for side, needed in zip(as_pair(entry.resize), least, strict=True)):
            raise InvalidInput(f"resize ({entry.resize}) must be at least size ({fields['size']})")
    elif "resize" not in own or as_pair(own["size"]) != size:  # Keep the share of the photo that the source crops.
        scale = as_pair(own["resize"])[0] / as_pair(own["size"])[0] if "resize" in own else 1
        if isinstance(own.get("resize"), tuple):
            fields["resize"] = round(height * scale), round(width * scale)
        else:
            fields["resize"] = round(height * scale) if height == width else size
    return fields


def _listed_names(entry: ModelEntry) -> Names:
    listed = entry.classes
    return read_class_file(entry.locate(listed)) if isinstance(listed, Path) else in_index_order(listed)


def _class_count(entry: ModelEntry, checkpoint: Checkpoint | None, source: Source) -> int:
    names = _listed_names(entry) or in_index_order(checkpoint and checkpoint.classes) or source.classes
    if len(names) < 2:
        raise InvalidInput("it gives only labels, so it needs classes: their names, in the order of those labels")
    return len(names)


def _class_names(entry: ModelEntry, checkpoint: Checkpoint | None, source: Source, count: int) -> Names:
    if entry.classes is not None:
        names = _listed_names(entry)
        if len(names) != count:
            raise InvalidInput(f"classes lists {len(names)} names, but the model returns {count} logits")
        return with_wordnet_ids(names)
    known = (in_index_order(checkpoint and checkpoint.classes), source.classes)
    return with_wordnet_ids(next((each for each in known if len(each) == count), in_index_order(list(range(count)))))
