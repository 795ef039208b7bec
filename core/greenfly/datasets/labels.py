"""Finds where a dataset keeps its labels, and which class each one means."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from greenfly.datasets.file_finder import FileFinder
from greenfly.datasets.files import TABLE_ENDINGS, Dataset
from greenfly.datasets.label_table import NoLabels, read_label_table
from greenfly.descriptions import ModelDescription, as_number
from greenfly.errors import InvalidInput, TooLarge
from greenfly.schemas.evaluation_results import LabelSource

_MOST_TABLES = 20  # More than this are one for each image, such as captions.
_MOST_NAMES_SHOWN = 40
_PROSE = re.compile("readme|licen[cs]e|credit|copyright|attribution|notice", re.IGNORECASE)
_LOOKS_LIKE_LABELS = re.compile(
    r"\.(csv|tsv|xlsx?|ods|parquet|jsonl|mat)$"
    r"|(label|annot|truth|target|solution|(\b|_)(gt|val|valid|test|train)(\b|_)).*\.(txt|json|xml|np[yz]|pkl|pt|ya?ml)$",
    re.IGNORECASE,
)


@dataclass
class Labels:
    source: LabelSource
    texts: dict[str, str] = field(default_factory=dict)  # Each file's label, as it is written.
    classes: dict[str, int] = field(default_factory=dict)  # The class that each such text means.
    table: str | None = None
    missing: list[str] = field(default_factory=list)  # Named in the table, but not in the dataset.
    other_heading: str = ""

    def by_file(self) -> dict[str, int]:
        return {file: self.classes[text] for file, text in self.texts.items()}


def classes_line(names: list[str]) -> str:
    """Returns the line of a model list that gives these class `names`, shortened if they are many."""
    line = json.dumps(names[:_MOST_NAMES_SHOWN], ensure_ascii=False)
    return f"classes = {line if len(names) <= _MOST_NAMES_SHOWN else line[:-1] + ', …]'}"


@dataclass
class LabelFinder:
    dataset: Dataset
    enclosing: str  # The folders around all the images, which `names` leave out.
    names: list[str]
    model: ModelDescription
    first_label: int | None
    unlabelled: bool  # Whether the model's own predictions may stand in for labels that cannot be used.

    def find(self, given: bytes | None) -> Labels:
        """Returns the labels from the `given` table, or else from the dataset's own table or its folders."""
        if given is not None:
            return self._from_table(given, "The labels file")
        try:
            folders: Labels | InvalidInput = self._from_folders()
        except InvalidInput as error:
            folders = error
        in_folders = folders.by_file() if isinstance(folders, Labels) else {}
        tables = [labels for name in self._tables() if (labels := self._try_table(name, in_folders))]
        if len(tables) > 1 and any(each.by_file() != tables[0].by_file() for each in tables):
            both = f"Both {tables[0].table} and {tables[1].table} could hold the labels"
            raise InvalidInput(f"{both}. Call one labels.csv, or give it as labels (--labels).", "dataset")
        if tables:
            return tables[0]
        if self.unlabelled and not in_folders:
            return Labels("model")
        suspects = (name for name in self.dataset.names if _LOOKS_LIKE_LABELS.search(name) and not _PROSE.search(name))
        if not in_folders and (suspect := next(suspects, None)) and not self._folders_look_like_classes():
            raise InvalidInput(
                f"{suspect} looks like labels, but Greenfly found none to use. Give a table of files and labels as "
                "labels.csv or with --labels, or use the model's own predictions with --unlabelled.",
                "dataset",
            )
        if isinstance(folders, InvalidInput):
            raise folders
        return folders

    def _tables(self) -> list[str]:
        """Returns the tables beside or above the images. If some are called labels, it returns only those."""
        tables = [
            name for name in self.dataset.names if name.lower().endswith(TABLE_ENDINGS) and not _PROSE.search(name)
        ]
        tables = [name for name in tables if self.enclosing.startswith("".join(name.rpartition("/")[:2]))]
        if named := [name for name in tables if _is_called_labels(name) and not name.lower().endswith(".txt")]:
            return named
        return tables if len(tables) <= _MOST_TABLES else list(filter(_is_called_labels, tables))

    def _try_table(self, name: str, in_folders: dict[str, int]) -> Labels | None:
        """Returns None for a table that is about something else, or that the class folders make needless."""
        plain_text = name.lower().endswith(".txt")
        certain = _is_called_labels(name) and not plain_text
        try:
            labels = self._from_table(self.dataset.read(name), name)
        except (InvalidInput, TooLarge) as error:
            unrelated = isinstance(error, NoLabels) or (plain_text and not _LOOKS_LIKE_LABELS.search(name))
            if certain or not (in_folders or unrelated):
                raise
            return None
        labels.table = name
        if in_folders and not certain and (plain_text or labels.other_heading):
            if not labels.by_file().items() <= in_folders.items():
                raise InvalidInput(
                    f"{name} and the class folders give different labels. If the table is right, give it as labels "
                    "(--labels). If it is about something else, move it away.",
                    "dataset",
                )
            return None
        return labels

    def _from_table(self, content: bytes, title: str) -> Labels:
        table = read_label_table(content, title, self._find_file, self._is_class)
        labels = Labels("csv", missing=table.missing, other_heading=table.other_heading)
        for line, file, text in table.rows:
            try:
                if text not in labels.classes:
                    labels.classes[text] = self._class_of(text)
                if labels.classes[labels.texts.setdefault(file, text)] != labels.classes[text]:
                    raise InvalidInput(f"{file!r} has another label on an earlier line.")
            except InvalidInput as error:
                hint = self._hint({text for *_, text in table.rows})
                raise InvalidInput(f"{title}, line {line}: {error.detail}{hint}", "labels") from None
        return labels

    def _from_folders(self) -> Labels:
        folders = sorted({name.rpartition("/")[0] for name in self.names} - {""})
        if folders:
            parts = {folder: self._class_part(folder, folders) for folder in folders}
            texts = {name: parts[name.rpartition("/")[0]] for name in self.names if "/" in name}
            return Labels("folders", texts, {part: self._class_of(part) for part in parts.values()})
        # A lone folder may be one class or just a wrapping. A bare number is too likely to be a year or a batch.
        only = self.enclosing.rstrip("/").rpartition("/")[2] or self.dataset.own_name
        if (not only.isdigit() or only in self.model.classes) and self._is_class(only):
            return Labels("folders", dict.fromkeys(self.names, only), {only: self._class_of(only)})
        return Labels("model")

    def _class_part(self, folder: str, folders: list[str]) -> str:
        """Returns the level of the path that names the class, as in `test/roses` or `roses/red`."""
        parts, cause = {}, "names more than one class."
        for part in folder.split("/"):
            try:
                parts[self._class_of(part)] = part
            except InvalidInput as error:
                refusal = error.detail
        if not parts:
            cause = f"matches no class: {refusal}{self._hint({each.rpartition('/')[2] for each in folders})}"
        if len(parts) != 1:
            raise InvalidInput(f"The folder {folder[:200]!r} {cause}", "dataset")
        return parts.popitem()[1]

    def _folders_look_like_classes(self) -> bool:
        return len({name.rpartition("/")[0] for name in self.names}) == len(self.model.classes)

    def _hint(self, texts: set[str]) -> str:
        """Says what would make all these labels fit the model, if something plainly would."""
        count, numbers = len(self.model.classes), [as_number(text) for text in texts]
        if self.first_label is None and all(number is not None and 1 <= number <= count for number in numbers):
            return " If the labels start at 1, set first_label to 1 (--first-label 1)."
        if len(texts) == count and self.model.classes == list(map(str, range(count))):
            line = classes_line(sorted(texts))
            return f" If the model learnt these classes in alphabetical order, add this to its entry:\n{line}"
        return ""

    def _class_of(self, text: str) -> int:
        return self.model.class_index(text, first=self.first_label or 0)

    def _is_class(self, text: str) -> bool:
        with suppress(InvalidInput):
            return self._class_of(text) >= 0
        return False

    @cached_property
    def _find_file(self) -> FileFinder:
        return FileFinder(self.names)


def _is_called_labels(name: str) -> bool:
    return name.lower().rpartition("/")[2].rpartition(".")[0] == "labels"
