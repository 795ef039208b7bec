"""Builds the models that ship with Greenfly, or that it downloads."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from greenfly.errors import InvalidInput
from greenfly.schemas.builtin import BUILTIN_MODELS, INCEPTION_V3
from greenfly.schemas.model_list import ModelEntry
from greenfly_models.adapter import Normalised
from greenfly_models.architectures import ARCHITECTURES, ConvNet, flower_cnn, plain_state_dict
from greenfly_models.checkpoints import load_state, read_checkpoint
from greenfly_models.sources.hub import hub_weights

INCEPTION_REPOSITORY = "timm/inception_v3.tv_in1k"
_SHIPPED = Path(__file__).parents[1] / "weights"


def builtin_weights(name: str) -> Path:
    return hub_weights(INCEPTION_REPOSITORY) if name == INCEPTION_V3.name else _SHIPPED / f"{name}.safetensors"


def stock_model(name: str) -> nn.Module:
    """Returns a built-in model as any PyTorch user would run it: eager and float32, frozen and in eval mode."""
    return build(name.removesuffix("_robust"), load_file(builtin_weights(name)))


def build(architecture: str, state: Mapping[str, Tensor]) -> nn.Module:
    if architecture == INCEPTION_V3.name:
        from torchvision.models import Inception3  # Slow to import, and the small models do without it.

        with torch.device("meta"):
            network: nn.Module = Inception3(aux_logits=False, init_weights=False)
        load_state(network, {name: value for name, value in state.items() if "AuxLogits." not in name})
        # This is torchvision's usual normalisation followed by its `transform_input`.
        network = Normalised(network, mean=[0.5] * 3, std=[0.5] * 3)
    else:
        dense = architecture == "flower_cnn" and not any(value.shape == (512, 256) for value in state.values())
        with torch.device("meta"):
            network = flower_cnn(pooled=False) if dense else ARCHITECTURES[architecture]()
        load_state(network, state)
    return network.eval().requires_grad_(False)


def exported_state(name: str, own_models: Mapping[str, ModelEntry]) -> dict[str, Tensor]:
    """Returns the plain `state_dict`: dense for FlowerCNN, and torchvision's for Inception v3."""
    entry = own_models.get(name)
    if name in BUILTIN_MODELS:
        architecture, state = name.removesuffix("_robust"), load_file(builtin_weights(name))
    elif entry and entry.architecture and entry.weights:
        architecture, state = entry.architecture, read_checkpoint(entry.locate(entry.weights)).state
    else:
        names = [*BUILTIN_MODELS, *(other for other in own_models if own_models[other].architecture)]
        raise InvalidInput(f"{name!r} cannot be exported. Choose from {', '.join(names)}.")
    model = build(architecture, state)
    return plain_state_dict(model) if isinstance(model, ConvNet) else state
