"""A finished evaluation, read back from its result and its table of images."""

import csv
import io
import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from greenfly.errors import InvalidInput
from greenfly.schemas.evaluation_results import RESULT_JSON, EvaluationResult
from greenfly.schemas.formatting import MEASURES

_BESIDE_THE_POINT = ("model", "seed", "transfer_to")


class ImageEntry(NamedTuple):
    file: str
    label: str
    png: str = ""  # Of its first success.


def attack_key(request: Mapping[str, Any]) -> str:
    """Returns what two evaluations' attacks have in common if they are the same attack."""
    return json.dumps({name: value for name, value in request.items() if name not in _BESIDE_THE_POINT}, sort_keys=True)


class SavedRun:
    def __init__(self, title: str, result: EvaluationResult, open_file: Callable[[str], IO[bytes]]) -> None:
        """`title` names the evaluation in errors, and `open_file` opens one of its files."""
        if result.provenance is None:
            raise InvalidInput(f"{title} is from release 0.1.0, which did not record its dataset. Run it again.")
        self.result, self.provenance, self.open_file = result, result.provenance, open_file
        self._keys = [attack_key(attack.request) for attack in result.attacks]
        self.requests = dict(zip(self._keys, (attack.request for attack in result.attacks), strict=True))
        try:
            with io.TextIOWrapper(open_file("images.csv"), "utf-8-sig", newline="") as file:
                self._read(csv.DictReader(file))
        except (KeyError, IndexError, TypeError, ValueError, csv.Error):
            raise InvalidInput(f"The images.csv of {title} has been changed. Run the evaluation again.") from None

    @classmethod
    def in_folder(cls, folder: Path) -> Self:
        """Reads the output `folder` of `greenfly evaluate`, or the one that holds this file of it."""
        folder = folder.parent if folder.is_file() else folder
        try:
            result = EvaluationResult.model_validate_json((folder / RESULT_JSON).read_bytes())
            return cls(str(folder), result, lambda name: (folder / name).open("rb"))
        except (FileNotFoundError, ValidationError):
            raise InvalidInput(f"{folder} holds no evaluation: that needs its {RESULT_JSON} and images.csv.") from None

    def distances(self, keys: Iterable[str], norm: str) -> NDArray[np.float64]:
        """Returns each image's smallest misclassified change by these attacks: 0 if it needs none, or infinity."""
        numbers = [number for number, key in enumerate(self._keys) if key in set(keys)]
        return np.asarray(self._distances[numbers, :, list(MEASURES).index(norm)].min(0))

    def _read(self, lines: Iterable[dict[str, str]]) -> None:
        """Images are put in the order of their contents, so that renamed or shuffled ones still pair up."""
        distances = np.full((len(self._keys), self.result.images, len(MEASURES)), math.inf)
        places, entries, contents, copies = dict[str, int](), list[ImageEntry](), [], Counter[str]()
        for line in (line for line in lines if not line["skipped"]):
            if (place := places.setdefault(line["file"], len(places))) == len(entries):
                entries.append(ImageEntry(line["file"], line["label"]))
                copies[line["sha256"]] += 1
                contents.append((line["sha256"], copies[line["sha256"]]))
            entries[place] = entries[place]._replace(png=entries[place].png or line["png"])
            own = distances[int(line["attack_number"]) - 1, place]
            np.minimum(own, [float(line[f"distance_{norm}"] or math.inf) for norm in MEASURES], out=own)
        order = sorted(range(self.result.images), key=contents.__getitem__)
        self.images, self._distances = [entries[place] for place in order], distances[:, order]
