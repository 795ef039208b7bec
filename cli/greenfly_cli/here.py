"""Models for commands that run without a server."""

from functools import cached_property
from typing import TYPE_CHECKING

from greenfly.builtin import BUILTIN_MODELS
from greenfly.descriptions import ModelDescription
from greenfly.settings import Settings

if TYPE_CHECKING:
    from greenfly_worker.shelf import Shelf


class LazyShelf:
    """Lets a mistyped option be refused before the seconds that torch takes to import."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @cached_property
    def shelf(self) -> "Shelf":
        from greenfly_worker.shelf import Shelf

        return Shelf(self._settings)

    def describe(self, name: str) -> ModelDescription:
        return BUILTIN_MODELS.get(name) or self.shelf.get(name).description
