"""What the API knows of a model: plain data, with no torch."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from difflib import get_close_matches
from functools import cached_property
from typing import Annotated, Any, Literal, Protocol

from pydantic import AfterValidator, BaseModel, Field, PositiveInt

from greenfly.access import Access
from greenfly.errors import InvalidInput

Sides = PositiveInt | tuple[PositiveInt, PositiveInt]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos"]
Decoding = Literal["displayed", "upright", "stored"]


def as_pair(sides: int | tuple[int, int]) -> tuple[int, int]:
    return (sides, sides) if isinstance(sides, int) else sides


def as_number(text: str) -> int | None:
    return int(text) if re.fullmatch("[+-]?[0-9]{1,9}", text) else None


class Preprocessing(BaseModel, frozen=True):
    """How a photo becomes a model's input: it is resized, and then its centre is cropped.

    Args:
        size: The input's side, or its height and width.
        resize: The short side before the crop, or a height and width.
        channels: 1 for grey, or 3 for RGB.
        interpolation: Pillow's filter.
        fit: What a height and width in `resize` mean. The photo is stretched to them, or keeps its shape and just
            covers them, or keeps its shape and just fits inside them.
        fill: The colour of whatever the crop takes from beyond the photo.
        crop_rounding: Where a crop starts that cannot be centred. torchvision rounds to even, and transformers down.
        always_resize: Whether a photo that has the input's size already is resized and cropped too.
        decoding: How a file is read. As `displayed`, it is upright, in sRGB and over white. `upright` leaves its colour
            profile unapplied. As `stored`, it is what Pillow's `open` and `convert` give.
    """

    size: Annotated[Sides, AfterValidator(lambda size: as_pair(size)[0] if len({*as_pair(size)}) == 1 else size)]
    resize: Sides
    channels: Literal[1, 3] = 3
    interpolation: Interpolation = "bilinear"
    fit: Literal["stretch", "cover", "inside"] = "stretch"
    fill: tuple[int, int, int] = (0, 0, 0)
    crop_rounding: Literal["even", "down"] = "even"
    always_resize: bool = False
    decoding: Decoding = "displayed"

    @property
    def shape(self) -> tuple[int, int, int]:
        """Channels, height and width."""
        return self.channels, *as_pair(self.size)

    def changes(self, width: int, height: int) -> bool:
        """Whether a photo of this size is resized or cropped at all."""
        return self.always_resize or (height, width) != as_pair(self.size)


class ModelDescription(BaseModel):
    name: str
    summary: str
    input: Preprocessing
    gives: Access = Field(default="gradients", description="What an attacker gets from it.")
    defaults: dict[str, dict[str, Any]] = Field(
        default={}, description="Parameters that replace an attack's own defaults, by `attack` or `attack:norm`."
    )
    classes: list[str]
    aliases: list[list[str]] = Field(default=[], description="Other names for each class, in the same order.")
    fingerprint: str | None = Field(default=None, description="Of its weights, preprocessing and classes.")

    def class_index(self, name_or_index: str | int, field: str | None = None, first: int = 0) -> int:
        """Returns the class that a name, a plural, an alias, an index or `index:N` stands for.

        A class's own name beats an index. Bare indices start at `first`, and an error names `field`.
        """
        text = str(name_or_index).strip()
        if explicit := re.fullmatch("index *: *([0-9]{1,9})", text, re.IGNORECASE):
            return self._in_range(int(explicit[1]), 0, field)
        if (number := as_number(text)) is not None:
            named = self._named(str(number), text, field)
            if named is not None and (named != number or self.numbers_mislead):
                return named
            if self.numbers_mislead and len(self._numbered) >= len(self.classes):
                raise InvalidInput(
                    f"{self.name}'s classes are named by numbers, and none is {number}. For an index, write "
                    f"index:{number}.",
                    field,
                )
            return self._in_range(number, first, field)
        name = _plain(text)
        for spelling in (name, name.removesuffix("s"), name.removesuffix("es"), name.removesuffix("ies") + "y"):
            if (named := self._named(spelling, text, field)) is not None:
                return named
        raise InvalidInput(f"{self.name} has no class {text[:80]!r}. {self._suggest(name[:80])}", field)

    @cached_property
    def numbers_mislead(self) -> bool:
        """Whether some class is named by a number that is another's index."""
        return any(0 <= number < len(self.classes) and found != [number] for number, found in self._numbered.items())

    @cached_property
    def unique_names(self) -> dict[int, str]:
        """For the classes that share a name, as ImageNet's two cranes do: a synonym that only one of them has."""
        names, aliases = self._indexes
        return {
            index: alias
            for shared in names.values()
            for index in (shared if len(shared) > 1 and self.aliases else ())
            for alias in reversed(self.aliases[index])
            if _plain(alias) not in names and aliases[_plain(alias)] == [index] and not re.search("[0-9]", alias)
        }

    @cached_property
    def _numbered(self) -> dict[int, list[int]]:
        known = self._indexes[1] | self._indexes[0]
        return {int(name): found for name, found in known.items() if as_number(name) is not None}

    @cached_property
    def _indexes(self) -> list[dict[str, list[int]]]:
        """Classes by their own names, and then by their aliases."""
        indexes = []
        for names_of_classes in ([[name] for name in self.classes], self.aliases):
            index_by_name = defaultdict(list)
            for index, names in enumerate(names_of_classes):
                for name in {_plain(name) for name in names}:
                    index_by_name[name].append(index)
            indexes.append(dict(index_by_name))
        return indexes

    def _named(self, name: str, typed: str, field: str | None) -> int | None:
        matches = self._indexes[0].get(name) or self._indexes[1].get(name, [])
        if len(matches) > 1:
            several = f"{typed!r} names several classes of {self.name}: {self._list(matches)}"
            raise InvalidInput(f"{several}. Give the index, as in index:{matches[0]}.", field)
        return matches[0] if matches else None

    def _in_range(self, number: int, first: int, field: str | None) -> int:
        if not 0 <= number - first < len(self.classes):
            raise InvalidInput(
                f"{self.name} has classes {first} to {len(self.classes) - 1 + first}, not {number}.", field
            )
        return number - first

    def _suggest(self, name: str) -> str:
        known = self._indexes[1] | self._indexes[0]
        within = [other for other in self._indexes[0] | known if f" {name}" in f" {other}"]
        near = sorted(within, key=lambda other: name not in other.split()) or get_close_matches(name, known, n=5)
        if matches := list(dict.fromkeys(index for other in near for index in known[other])):
            return f"Near matches: {self._list(matches[:8])}."
        if len(self.classes) <= 10:
            return f"Its classes are {self._list(list(range(len(self.classes))))}."
        return "No class has a name like that."

    def _list(self, indices: list[int]) -> str:
        return ", ".join(f"{index} ({self.unique_names.get(index, self.classes[index])})" for index in indices)


class Named(Protocol):
    @property
    def classes(self) -> Sequence[str]: ...
    @property
    def aliases(self) -> Sequence[Sequence[str]]: ...


def matching_classes(ours: Named, theirs: Named) -> dict[int, int]:
    """Maps our classes to those of another model that have the same name or, failing that, share an alias."""
    found: dict[int, int] = {}
    for with_aliases in (False, True):
        own, other = (_by_sole_name(model, with_aliases) for model in (ours, theirs))
        found = {index: other[name] for name, index in own.items() if name in other} | found
    return found


def _by_sole_name(model: Named, with_aliases: bool) -> dict[str, int]:
    """Leaves out the names that several classes have. A plural counts as its singular."""
    bearers = defaultdict(set)
    for index, name in enumerate(model.classes):
        for each in (name, *(model.aliases[index] if with_aliases and model.aliases else ())):
            bearers[re.sub("(?:ie|e)?s$|[ey]$", "", _plain(each)) if len(each) > 2 else _plain(each)].add(index)
    return {name: min(indices) for name, indices in bearers.items() if len(indices) == 1}


def _plain(name: str) -> str:
    if (number := as_number(name.strip())) is not None:  # Spreadsheets drop leading zeros.
        return str(number)
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").replace("-", " ").split())
