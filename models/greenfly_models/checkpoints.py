"""Reads and writes weights."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from greenfly.errors import InvalidInput

WEIGHTS_FORMAT_VERSION = 1
_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net", "weights")
_WRAPPER_PREFIXES = ("module.", "_orig_mod.", "model.")


def read_state(path: Path) -> dict[str, Tensor]:
    """A `state_dict`, out of the checkpoint that it was saved in."""
    if not path.is_file():
        raise InvalidInput(f"there is no file {path.name} at the path that weights gives")
    try:
        safe = path.suffix.lower() == ".safetensors"
        state = load_file(path) if safe else torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise InvalidInput(
            f"{path.name} is damaged or holds more than tensors ({type(error).__name__}). Pickled objects are not "
            "loaded: save it with torch.save(model.state_dict(), path)"
        ) from None
    while isinstance(state, dict) and (
        key := next((k for k in _CHECKPOINT_KEYS if isinstance(state.get(k), dict)), None)
    ):
        state = state[key]
    if not (isinstance(state, dict) and state and all(isinstance(value, Tensor) for value in state.values())):
        raise InvalidInput(f"{path.name} holds no state_dict, at its top or under {', '.join(_CHECKPOINT_KEYS)}")
    return dict(state)


def load_state(network: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Takes off the prefixes that DataParallel, `torch.compile` and Lightning add."""
    wanted = network.state_dict().keys()
    while not wanted & state.keys():
        prefix = next((each for each in _WRAPPER_PREFIXES if all(name.startswith(each) for name in state)), None)
        if prefix is None or not state:
            break
        state = {name.removeprefix(prefix): value for name, value in state.items()}
    try:
        network.load_state_dict(state, assign=True)
    except RuntimeError as error:
        raise InvalidInput(f"the weights do not fit the architecture: {' '.join(str(error).split())[:400]}") from None
    network.float()


def save_weights(network: nn.Module, path: Path) -> None:
    state = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
    save_file(state, path, {"greenfly_format": str(WEIGHTS_FORMAT_VERSION)})
