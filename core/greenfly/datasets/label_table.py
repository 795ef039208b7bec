"""Reads a table of labels as spreadsheets and scripts save it. Its separator and columns are found by their content."""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from greenfly.datasets.file_finder import FileFinder
from greenfly.datasets.files import is_image_name
from greenfly.errors import InvalidInput

_SEPARATORS = ",;\t| "
_LABEL_HEADINGS = ("label", "labels", "truelabel", "class", "classname", "classid", "classindex", "category", "species")
_FILE_HEADING = re.compile("file|image|img|path|photo|name|^id$")
_FLAGS = {"0": False, "false": False, "1": True, "true": True}
_END = "\ue000"  # An extra last line, which ends up inside a cell if a quote is never closed.

Row = tuple[int, list[str]]


class NoLabels(InvalidInput):
    """The table names none of the images."""


@dataclass
class LabelTable:
    rows: list[tuple[int, str, str]] = field(default_factory=list)  # The line, the file and the label as written.
    missing: list[str] = field(default_factory=list)  # Named in the table, but not in the dataset.
    other_heading: str = ""  # Of the labels' column, if it has one that is no usual word for labels.


def read_label_table(content: bytes, title: str, find: FileFinder, is_class: Callable[[str], bool]) -> LabelTable:
    """`title` names the table in errors, and `is_class` tells which headings are those of one-hot columns."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInput(f'{title} is not UTF-8. Save it as "CSV UTF-8".', "labels") from None
    rows, votes = _split(text, find, title)
    best = votes.most_common(1)[0][0]
    first = next(place for place, (_, cells) in enumerate(rows) if _names_a_file(_cell(cells, best), find))
    headings = next((cells for _, cells in reversed(rows[:first]) if len(cells) > 1 and any(cells[1:])), [])
    plain, body = [re.sub("[^a-z]", "", heading.lower()) for heading in headings], rows[first:]
    columns = {column for _, cells in body for column, cell in enumerate(cells) if cell}
    if len(columns) > 2 and plain[:1] in ([""], ["unnamed"]) and len(votes) + (0 not in votes) > 1:
        columns -= {0} if all(cells[0].isdigit() for _, cells in body) else set()  # pandas' row numbers.
    headed = [plain.index(heading) for heading in _LABEL_HEADINGS if heading in plain]
    file_column = _file_column({each: votes[each] for each in columns if each in votes}, plain, headed, body, title)
    others, table = sorted(columns - {file_column}), LabelTable()

    label_column = next((each for each in headed if each != file_column), others[0] if len(others) == 1 else None)
    if label_column is None:
        label_of = _one_hot(others, headings, body, is_class, title)
    elif label_column not in headed and (heading := _cell(headings, label_column)):
        table.other_heading = heading
    for line, cells in body:
        file = _cell(cells, file_column)
        label = label_of(line, cells) if label_column is None else _number(_cell(cells, label_column))
        if len(found := find(file)) > 1 and label:
            choices = " or ".join(sorted(found)[:3])
            raise InvalidInput(f"{title}, line {line}: {file!r} could be {choices}. Give its folder too.", "labels")
        if found and label:
            table.rows.append((line, found[0], label))
        elif not found and (is_image_name(file) or (file and label)):
            table.missing.append(file)
    return table


def _split(text: str, find: FileFinder, title: str) -> tuple[list[Row], Counter[int]]:
    """Returns the rows under the separator that names the most files in one column, and each column's score."""
    best: tuple[list[Row], Counter[int], str] = ([], Counter(), "")
    for separator in (each for each in _SEPARATORS if each in text):
        rows = [(line, [cell.strip() for cell in cells]) for line, cells in _rows(text, separator)]
        rows = [(line, cells) for line, cells in rows if any(cells) and cells != [_END]]
        named = {(column, cell) for _, cells in rows if len(cells) > 1 for column, cell in enumerate(cells)}
        # A whole file name outweighs a number that happens to be a file's stem.
        votes = Counter(column for column, cell in named if find(cell) for _ in range(1 + is_image_name(cell)))
        if max(votes.values(), default=0) > max(best[1].values(), default=0):
            best = rows, votes, separator
        _check_quotes(rows, separator, find, title)
    if not best[1]:
        raise NoLabels(f"{title} names none of the dataset's images. Give each row a file and a label.", "labels")
    return best[:2]


def _rows(text: str, separator: str) -> Iterator[Row]:
    if separator == " ":  # As in ImageNet's val.txt. A name may hold spaces, and so may a label that follows one.
        for line, words in enumerate(text.splitlines(), 1):
            cells = words.split()
            last = next((place for place, cell in enumerate(cells) if is_image_name(cell)), 0)
            label_first = last == len(cells) - 1
            yield (
                line,
                [" ".join(cells[: 1 if label_first else last + 1]), " ".join(cells[1 if label_first else last + 1 :])],
            )
        return
    reader = csv.reader(io.StringIO(f"{text}\n{_END}", newline=""), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:  # The cell has grown past all reason.
        yield line, [f"{separator}\n{_END}"] if '"' in text else []


def _check_quotes(rows: list[Row], separator: str, find: FileFinder, title: str) -> None:
    """Raises if a cell has swallowed later rows. A note of several lines is no such cell."""
    for line, cells in rows:
        for swallowed in (later for cell in cells for later in cell.splitlines()[1:]):
            if swallowed == _END or (separator in swallowed and any(map(find, swallowed.split(separator)))):
                raise InvalidInput(
                    f'{title}, line {line}: a quote (") is never closed. Close it, or remove it.', "labels"
                )


def _file_column(votes: dict[int, int], plain: list[str], headed: list[int], body: list[Row], title: str) -> int:
    votes = {column: count for column, count in votes.items() if column not in headed} or votes
    tied = sorted(column for column, count in votes.items() if count == max(votes.values()))
    tied = [column for column in tied if _FILE_HEADING.search(_cell(plain, column))] or tied
    if any(len({_cell(cells, column) for column in tied}) > 1 and cells[tied[0]].isdigit() for _, cells in body):
        raise InvalidInput(f"{title} does not show which column holds the files. Head that one `file`.", "labels")
    return tied[0]


def _one_hot(
    others: list[int], headings: list[str], body: list[Row], is_class: Callable[[str], bool], title: str
) -> Callable[[int, list[str]], str]:
    """Returns a function from a row to the heading of its one column that is set."""
    flags = [each for each in others if all(_number(_cell(cells, each)).lower() in {*_FLAGS, ""} for _, cells in body)]
    if len(flags) < 2 or not all(_cell(headings, each) for each in flags):
        raise InvalidInput(f"{title} does not show which column holds the labels. Head that one `label`.", "labels")
    names = {each: headings[each] for each in flags}
    if not any(map(is_class, names.values())):  # pandas' `get_dummies` puts `label_` before each.
        prefix = os.path.commonprefix(list(names.values())).rpartition("_")  # noqa: RUF071
        names = {each: name.removeprefix(prefix[0] + prefix[1]) for each, name in names.items()}
    if sum(map(is_class, names.values())) > 1:
        names = {each: name for each, name in names.items() if is_class(name)}

    def label_of(line: int, cells: list[str]) -> str:
        chosen = [name for each, name in names.items() if _FLAGS.get(_number(_cell(cells, each)).lower())]
        if len(chosen) > 1:
            raise InvalidInput(
                f"{title}, line {line}: both {chosen[0]} and {chosen[1]} are set. Give one label.", "labels"
            )
        return "".join(chosen)

    return label_of


def _names_a_file(cell: str, find: FileFinder) -> bool:
    return is_image_name(cell) or bool(find(cell))


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _number(cell: str) -> str:
    return re.sub(r"^(-?[0-9]+)[.,]0{1,2}$", r"\1", cell)
