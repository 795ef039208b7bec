"""Reads and writes weights."""

import zipfile
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from greenfly.errors import InvalidInput

WEIGHTS_FORMAT_VERSION = 1
_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net", "weights")
_CLASS_KEYS = ("class_to_idx", "idx_to_class", "class_names", "classes")
_WRAPPER_PREFIXES = ("module.", "_orig_mod.", "model.")
_MARKED_COUNT = 1009  # No network has a layer this wide by itself, so it marks the head.
# The format before PyTorch 1.6 cannot be searched for the objects in it, so these are the usual ones.
_USUAL_OBJECTS = ["argparse.Namespace", "numpy.dtype", "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar"]


class Checkpoint(NamedTuple):
    state: dict[str, Tensor]
    classes: object = None  # A list of names, or a mapping between names and indices.


class _Ignored(list[object]):
    """Stands in for any object in a checkpoint, so that none of the checkpoint's own code is run."""

    def __init__(self, *arguments: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


class _IgnoredMapping:
    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


def read_checkpoint(path: Path) -> Checkpoint:
    """Returns the `state_dict` in a file of weights, and the class names that were saved beside it."""
    if not path.is_file():
        raise InvalidInput(f"there is no file {path.name} at the path that weights gives")
    try:
        state = load_file(path) if path.suffix.lower() == ".safetensors" else _unpickled(path)
    except Exception as error:
        raise InvalidInput(
            f"{path.name} is damaged, or is no checkpoint ({type(error).__name__}). Pickled code is never run: save "
            "the weights with torch.save(model.state_dict(), path). A TorchScript file goes in `export`"
        ) from None
    classes = None
    while isinstance(state, dict):
        classes = next((state.pop(key) for key in _CLASS_KEYS if isinstance(state.get(key), dict | list)), classes)
        if not (key := next((key for key in _CHECKPOINT_KEYS if isinstance(state.get(key), dict)), None)):
            break
        state = state[key]
    if not (isinstance(state, dict) and state and all(isinstance(value, Tensor) for value in state.values())):
        raise InvalidInput(
            f"{path.name} holds no state_dict, at its top or under {', '.join(_CHECKPOINT_KEYS)}. A whole pickled "
            "model is not loaded: save it with torch.save(model.state_dict(), path)"
        )
    return Checkpoint(dict(state), classes)


def _unpickled(path: Path) -> Any:
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else _USUAL_OBJECTS
    mappings = ("dict", "config", "cfg", "cfgnode")  # The unpickler fills only real ones.
    stand_ins = [(_IgnoredMapping if name.lower().endswith(mappings) else _Ignored, name) for name in names]
    with torch.serialization.safe_globals(list(stand_ins)):
        return torch.load(path, map_location="cpu", weights_only=True)


def without_prefixes(network: nn.Module, state: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """Takes off the prefixes that DataParallel, `torch.compile` and Lightning add to the names in `state`."""
    wanted = network.state_dict().keys()
    while not wanted & state.keys():
        prefix = next((each for each in _WRAPPER_PREFIXES if all(name.startswith(each) for name in state)), None)
        if prefix is None or not state:
            break
        state = {name.removeprefix(prefix): value for name, value in state.items()}
    return state


def fine_tuned(build: Callable[[int], nn.Module], state: Mapping[str, Tensor]) -> nn.Module:
    """Returns what `build` makes for the number of classes that `state` has, with those weights loaded."""
    marked = build(_MARKED_COUNT)
    state = without_prefixes(marked, state)
    heads = [name for name, value in marked.state_dict().items() if value.shape[:1] == (_MARKED_COUNT,)]
    if not (count := next((len(state[name]) for name in heads if name in state), 0)):
        raise InvalidInput(
            f"the weights have no {heads[0] if heads else 'classifier'}, so they are a backbone's, or the head was "
            "replaced by other layers. Build such a model in a `function`"
        )
    del marked
    load_state(network := build(count), state)
    return network


def load_state(network: nn.Module, state: Mapping[str, Tensor]) -> None:
    try:
        network.load_state_dict(without_prefixes(network, state), assign=True)
    except RuntimeError as error:
        raise InvalidInput(f"the weights do not fit the architecture: {' '.join(str(error).split())[:400]}") from None
    network.float()


def save_weights(network: nn.Module, path: Path) -> None:
    state = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
    save_file(state, path, {"greenfly_format": str(WEIGHTS_FORMAT_VERSION)})
