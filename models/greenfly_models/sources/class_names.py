"""A model's class names: from the operator's list or file, from a checkpoint, or from the model's source."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from greenfly.errors import InvalidInput
from greenfly.schemas.builtin import IMAGENET_ALIASES, IMAGENET_CLASSES

Names = Sequence[Sequence[str]]
"""For each class, its name and then its aliases."""

IMAGENET: Names = [[name, *aliases] for name, aliases in zip(IMAGENET_CLASSES, IMAGENET_ALIASES, strict=True)]
_WITH_ID = re.compile(r"(n[0-9]{8}|[0-9]{1,9})\s*[\s:,;]\s*(\S.*)")


def read_class_file(path: Path) -> Names:
    """Reads JSON, or a line for each class, which may be `id name, synonym`."""
    text = path.read_text("utf-8-sig")
    if path.suffix.lower() == ".json":
        if names := in_index_order(json.loads(text)):
            return names
        raise InvalidInput(f"{path.name} should hold a list of names, or a mapping between names and indices")
    lines = [name for line in text.splitlines() if (name := line.strip())]
    matches = [match for line in lines if (match := _WITH_ID.fullmatch(line))]
    numbers = sorted(int(match[1]) for match in matches if match[1].isdigit())
    # Numbers that do not count the lines belong to the names, as in "50 km/h". So do those of "2 stars".
    counted = numbers in ([], list(range(len(lines))), list(range(1, len(lines) + 1)))
    if len(matches) < len(lines) or not counted or len({match[2] for match in matches}) < 0.9 * len(lines):
        return [[line] for line in lines]
    if numbers:
        matches.sort(key=lambda match: int(match[1]))
    return [
        [*(name.strip(" '\"") for name in match[2].rstrip(",").split(", ")), match[1], match[0]] for match in matches
    ]


def in_index_order(classes: object) -> Names:
    """Reads a list of names, or a mapping from names to indices or back. Returns none for anything else."""
    if isinstance(classes, dict):
        by_name = all(isinstance(index, int) for index in classes.values())
        by_index = (
            {str(index): name for name, index in classes.items()}
            if by_name
            else {str(k): v for k, v in classes.items()}
        )
        classes = [by_index.get(str(index)) for index in range(len(classes))]
    if not (isinstance(classes, list) and all(isinstance(name, str | int | list) and name != [] for name in classes)):
        return []
    return [[*map(str, name[::-1])] if isinstance(name, list) else [str(name).strip()] for name in classes]


def with_wordnet_ids(names: Names) -> Names:
    """Adds ImageNet's ids and synonyms to a model that has its classes, or as many with no names."""
    offset = len(names) - len(IMAGENET)  # TensorFlow's models put a background class first.
    if offset not in (0, 1):
        return names
    pairs = list(zip(names[offset:], IMAGENET, strict=True))
    unnamed = all(each[0] == str(index) for index, each in enumerate(names))
    agreeing = sum(bool(_words(own) & _words(known)) for own, known in pairs)
    if not (unnamed or agreeing > len(IMAGENET) / 2):
        return names
    return [*names[:offset], *([*own, *(name for name in known if name not in own)] for own, known in pairs)]


def _words(names: Sequence[str]) -> set[str]:
    return {part.lower().replace("_", " ") for name in names for part in name.split(", ")}
