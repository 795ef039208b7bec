"""What each kind of source gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from torch import Tensor

from greenfly.errors import InvalidInput


@dataclass
class Source:
    """A network in eval mode, and what its source says of it. The operator's entry overrides that."""

    network: Callable[[Tensor], Any]
    summary: str
    preprocessing: dict[str, Any] = field(default_factory=dict)  # Fields of `Preprocessing`, and `mean` and `std`.
    fixed_size: bool = False
    guessed: bool = False  # Whether the weights may have been trained on other preprocessing than the source gives.
    classes: Sequence[Sequence[str]] = ()  # Each class's name, and then its aliases.
    defaults: dict[str, dict[str, Any]] = field(default_factory=dict)
    batch_range: tuple[int, int] | None = None


def import_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError:
        raise InvalidInput(f"it needs Greenfly's `{extra}` extra: run pip install '.[{extra}]' in the clone") from None
