"""Lets a fit go on after a crash."""

import io
import time
from contextlib import suppress
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
import torch
from torch import Tensor

from greenfly.errors import NotFound
from greenfly.file_store import FileStore

SAVE_SECONDS = 5
_VERSION = 1


class State(NamedTuple):
    step: int
    values: Tensor
    velocity: Tensor


class Checkpoints:
    """Writes two files by turns, so that a crash in mid-write leaves the other whole."""

    def __init__(self, files: FileStore, folder: str, run: str) -> None:
        """Only a checkpoint of the same `run` is read."""
        self._files, self._run, self._saved_at = files, f"{_VERSION} {run}", time.monotonic()
        self._paths = [f"{folder}/checkpoint-{turn}.npz" for turn in (0, 1)]

    def latest(self, start: State) -> State:
        for path in self._paths.copy():
            with (
                suppress(NotFound, BadZipFile, EOFError, ValueError),
                np.load(io.BytesIO(self._files.read(path))) as saved,
            ):
                if saved["run"] == self._run and saved["step"] > start.step:
                    start = State(
                        int(saved["step"]), *(torch.tensor(saved[name]).to(start.values) for name in State._fields[1:])
                    )
                    self._paths.sort(key=path.__eq__)
        return start

    def save_if_due(self, state: State) -> None:
        if time.monotonic() - self._saved_at >= SAVE_SECONDS:
            np.savez(
                file := io.BytesIO(),
                run=self._run,
                step=state.step,
                values=state.values.cpu(),
                velocity=state.velocity.cpu(),
            )
            self._files.write(self._paths[0], file.getvalue())
            self._paths.reverse()
            self._saved_at = time.monotonic()
