"""What the API knows of a model: plain data, with no torch."""

from collections import defaultdict
from difflib import get_close_matches
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, Field

from greenfly.errors import InvalidInput


class Preprocessing(BaseModel, frozen=True):
    """How a photo becomes a model's input: its short side is scaled to `resize`, and the central `size` is cropped.

    `channels` is 1 for grey or 3 for RGB, and `interpolation` is Pillow's filter.
    """

    size: int
    resize: int
    channels: Literal[1, 3] = 3
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.size, self.size


class ModelDescription(BaseModel):
    name: str
    summary: str
    input: Preprocessing
    defaults: dict[str, dict[str, Any]] = Field(
        default={}, description="Parameters that replace an attack's own defaults, by `attack` or `attack:norm`."
    )
    classes: list[str]
    aliases: list[list[str]] = Field(default=[], description="Other names for each class, in the same order.")

    def class_index(self, name_or_index: str | int, field: str | None = None) -> int:
        """Returns the class that an index, a name, a plural or an alias stands for. An error names `field`."""
        text = str(name_or_index).strip()
        if text.isascii() and text.removeprefix("-").isdigit() and len(text) < 10:
            if not 0 <= int(text) < len(self.classes):
                raise InvalidInput(f"{self.name} has classes 0 to {len(self.classes) - 1}, not {text}.", field)
            return int(text)
        name = _plain(text)
        for spelling in (name, name.removesuffix("s"), name.removesuffix("es"), name.removesuffix("ies") + "y"):
            for index_by_name in self._indexes:
                if len(matches := index_by_name.get(spelling, [])) == 1:
                    return matches[0]
                if matches:
                    raise InvalidInput(
                        f"{text!r} names several classes of {self.name}: {self._list(matches)}. Give the index.", field
                    )
        raise InvalidInput(f"{self.name} has no class {text[:80]!r}. {self._suggest(name[:80])}", field)

    @cached_property
    def _indexes(self) -> list[dict[str, list[int]]]:
        """A class's own name wins over another's alias."""
        indexes = []
        for names_of_classes in ([[name] for name in self.classes], self.aliases):
            index_by_name = defaultdict(list)
            for index, names in enumerate(names_of_classes):
                for name in {_plain(name) for name in names}:
                    index_by_name[name].append(index)
            indexes.append(dict(index_by_name))
        return indexes

    def _suggest(self, name: str) -> str:
        known = self._indexes[1] | self._indexes[0]
        near = [other for other in known if name in other.split()] + get_close_matches(name, known, n=5)
        if matches := list(dict.fromkeys(index for other in near for index in known[other])):
            return f"Near matches: {self._list(matches[:8])}."
        if len(self.classes) <= 10:
            return f"Its classes are {self._list(list(range(len(self.classes))))}."
        return f"GET /models/{self.name} lists its classes."

    def _list(self, indices: list[int]) -> str:
        return ", ".join(f"{index} ({self.classes[index]})" for index in indices)


def _plain(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").replace("-", " ").split())
