"""Reads a labels CSV as spreadsheets save it. Its separator and file column are found by what they hold."""

import csv
import io
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from greenfly.datasets.files import is_image_name
from greenfly.descriptions import ModelDescription
from greenfly.errors import InvalidInput

_SEPARATORS = ",;\t|"
_LABEL_HEADINGS = ("label", "labels", "truelabel", "class", "classname", "classid", "classindex", "category", "species")

Row = tuple[int, list[str]]


@dataclass
class LabelTable:
    labels: dict[str, int] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)  # Named in the table, but not in the dataset.


class _FileFinder:
    """Finds a file by the end of its path, in any letter case, with or without its extension."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact, self._by_ending = set(names), defaultdict(list)
        for name in self._exact:
            parts = _plain_path(name).split("/")
            for start in range(len(parts)):
                ending = "/".join(parts[start:])
                self._by_ending[ending].append(name)
                self._by_ending[ending.rpartition(".")[0]].append(name)
        self._whole = {_plain_path(name): name for name in self._exact}

    def __call__(self, cell: str) -> list[str]:
        if cell in self._exact:
            return [cell]
        parts = _plain_path(cell).split("/")
        if found := self._by_ending.get("/".join(parts)):
            return found
        # A longer path, such as the one that the file had on its owner's computer.
        endings = ("/".join(parts[start:]) for start in range(1, len(parts)))
        return next(([self._whole[ending]] for ending in endings if ending in self._whole), [])


def read_label_table(content: bytes, title: str, names: Iterable[str], model: ModelDescription) -> LabelTable:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInput(f'{title} is not UTF-8. Save it as "CSV UTF-8".', "labels") from None
    find = _FileFinder(names)
    rows, file_column = _split(text, find, title)
    first = next(index for index, (_, cells) in enumerate(rows) if _names_a_file(_cell(cells, file_column), find))
    label_column = _label_column(rows[:first], rows[first:], file_column, title)

    table = LabelTable()
    for line, cells in rows[first:]:
        file, label = _cell(cells, file_column), _cell(cells, label_column)
        found = find(file)
        if not found and (is_image_name(file) or (file and label)):
            table.missing.append(file)
        if not (found and label):
            continue
        try:
            if len(found) > 1:
                raise InvalidInput(f"{file!r} could be {' or '.join(sorted(found)[:3])}. Give its folder too.")
            index = model.class_index(re.sub(r"^([0-9]+)[.,]0{1,2}$", r"\1", label))
            if table.labels.setdefault(found[0], index) != index:
                raise InvalidInput(f"{file!r} has another label on an earlier line.")
        except InvalidInput as error:
            raise InvalidInput(f"{title}, line {line}: {error.detail}", "labels") from None
    return table


def _split(text: str, find: _FileFinder, title: str) -> tuple[list[Row], int]:
    """The rows under the separator that names the most files in one column, and that column."""
    best: tuple[int, list[Row], int] = (0, [], 0)
    for separator in (each for each in _SEPARATORS if each in text):
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader if "".join(cells).strip()]
        except csv.Error:
            continue
        files = {
            (column, cell) for _, cells in rows if len(cells) > 1 for column, cell in enumerate(cells) if find(cell)
        }
        # A whole file name outweighs a number that happens to be a file's stem.
        votes = Counter(column for column, cell in files for _ in range(1 + is_image_name(cell)))
        for column, count in sorted(votes.items()):
            best = (count, rows, column) if count > best[0] else best
    if not best[0]:
        raise InvalidInput(f"{title} names none of the dataset's images. Give each row a file and a label.", "labels")
    return best[1], best[2]


def _label_column(above: list[Row], rows: list[Row], file_column: int, title: str) -> int:
    for _, cells in reversed(above):
        headings = [re.sub("[^a-z]", "", cell.lower()) for cell in cells]
        if len(list(filter(None, cells))) > 1:
            for heading in _LABEL_HEADINGS:
                if heading in headings and headings.index(heading) != file_column:
                    return headings.index(heading)
    filled = {column for _, cells in rows for column, cell in enumerate(cells) if cell} - {file_column}
    if len(filled) != 1:
        raise InvalidInput(f"{title} does not show which column holds the labels. Head that one `label`.", "labels")
    return filled.pop()


def _names_a_file(cell: str, find: _FileFinder) -> bool:
    return is_image_name(cell) or bool(find(cell))


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _plain_path(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold().replace("\\", "/").removeprefix("./")
