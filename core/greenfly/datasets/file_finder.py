"""Finds the file that a cell of a table names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable


class FileFinder:
    """Goes by the end of the path, in any letter case, with or without the extension or leading zeros."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact, self._by_ending, self._by_number = set(names), defaultdict(list), defaultdict(list)
        for name in self._exact:
            parts = _plain_path(name).split("/")
            for start in range(len(parts)):
                ending = "/".join(parts[start:])
                self._by_ending[ending].append(name)
                self._by_ending[ending.rpartition(".")[0]].append(name)
            if (stem := parts[-1].rpartition(".")[0]).isdigit():
                self._by_number[stem.lstrip("0")].append(name)
        self._whole = {_plain_path(name): name for name in self._exact}

    def __call__(self, cell: str) -> list[str]:
        if cell in self._exact:
            return [cell]
        parts = _plain_path(cell).split("/")
        if found := self._by_ending.get("/".join(parts)):
            return found
        if number := re.fullmatch(r"([0-9]+)([.,]0)?", cell):  # A spreadsheet took the name for a number.
            return self._by_number.get(number[1].lstrip("0"), [])
        # A longer path, such as the one that the file had on its owner's computer.
        endings = ("/".join(parts[start:]) for start in range(1, len(parts)))
        return next(([self._whole[ending]] for ending in endings if ending in self._whole), [])


def _plain_path(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold().replace("\\", "/").removeprefix("./")
