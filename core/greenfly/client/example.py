"""A finished attack with its files, as the client and the command line hand it over."""

import io
from collections.abc import Mapping
from html import escape
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from greenfly.errors import InvalidInput
from greenfly.imaging.artifacts import Artifacts, data_uri
from greenfly.schemas.formatting import settings
from greenfly.schemas.replies import ADVERSARIAL, ADVERSARIAL_JPEG, ATTACK_FILES, ORIGINAL, AttackResult, Job

JOB_FILE = "job.json"


def refuse_to_overwrite(folder: Path, names: tuple[str, ...]) -> None:
    if existing := next((folder / name for name in names if (folder / name).exists()), None):
        raise InvalidInput(f"{existing} exists. Choose another folder, or ask to overwrite (--overwrite).")


class Example:
    """A finished attack: its `job`, that job's `result`, and its images."""

    def __init__(self, job: Job, stored: Mapping[str, bytes]) -> None:
        assert isinstance(job.result, AttackResult)
        self.result = job.result.model_copy(update={"images": None})
        self.job = job.model_copy(update={"result": self.result})
        self._artifacts = Artifacts(self.result, dict(stored).__getitem__)

    @property
    def success(self) -> bool:
        return self.result.success

    @property
    def original(self) -> Image.Image:
        """The photo as the model saw it or, with resolution="original", upright and at its own size."""
        return Image.open(io.BytesIO(self.file(ORIGINAL)))

    @property
    def adversarial(self) -> Image.Image:
        return Image.open(io.BytesIO(self.file(ADVERSARIAL)))

    @property
    def perturbation(self) -> NDArray[np.int16]:
        """The adversarial image minus the original: H×W×C, in levels."""
        return self._artifacts.perturbation

    def file(self, name: str) -> bytes:
        """Returns the file of that `name`, such as "figure.png"."""
        return self._artifacts.file(name)

    def save(self, folder: str | Path, overwrite: bool = False) -> Job:
        """Writes the files and job.json to `folder`, and returns that job. It replaces none unless `overwrite`."""
        folder = Path(folder)
        if not overwrite:
            refuse_to_overwrite(folder, (*ATTACK_FILES, JOB_FILE))
        folder.mkdir(parents=True, exist_ok=True)
        (folder / JOB_FILE).unlink(missing_ok=True)  # It must never describe other files than those beside it.
        (folder / ADVERSARIAL_JPEG).unlink(missing_ok=True)
        for name in (names := self.result.file_names):
            (folder / name).write_bytes(self.file(name))
        result = self.result.model_copy(update={"files": {name: name for name in names}})
        job = self.job.model_copy(update={"result": result})
        (folder / JOB_FILE).write_text(job.model_dump_json(indent=2), "utf-8")
        return job

    def __str__(self) -> str:
        result = self.result
        change = f"{result.before[0].label} → {result.after[0].label}"
        attack = ", ".join([self.job.request["attack"], *settings(self.job.request, ["epsilon"])])
        return f"{attack}: {result.outcome}, {change}, L2 {result.norms.l2:.3g}"

    def __repr__(self) -> str:
        return f"<Example {self}>"

    def _repr_html_(self) -> str:
        picture = f'<img src="{data_uri(self.file("figure.png"))}" alt="Original, perturbation and result">'
        return f"<figure>{picture}<figcaption>{escape(str(self))}</figcaption></figure>"
