"""Greenfly: adversarial examples as a service."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from greenfly.errors import GreenflyError

if TYPE_CHECKING:
    from greenfly.client.client import Client

__all__ = ["Client", "GreenflyError"]


def __getattr__(name: str) -> Any:
    """Imports the client on first use, which keeps `greenfly --help` quick."""
    if name == "Client":
        return import_module("greenfly.client.client").Client
    raise AttributeError(f"module 'greenfly' has no attribute {name!r}")
