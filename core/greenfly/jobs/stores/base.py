"""The few operations that a store has to provide."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

from greenfly.errors import Unavailable
from greenfly.jobs.record import FORMAT_VERSION, Record

Edit = Callable[[Record | None], Record | None]


class Store(ABC):
    """Records with sorted indexes, counters and notes. Each method raises `Unavailable` if the store is."""

    @abstractmethod
    def now(self) -> float:
        """The one clock that all machines share."""

    @abstractmethod
    def get_many(self, job_ids: Sequence[str]) -> list[Record]:
        """Those that exist, in order."""

    @abstractmethod
    def transact(self, job_id: str, edit: Edit, reading: Sequence[str] = ()) -> Record | None:
        """Atomically replaces a record with what `edit` makes of it, None standing for no record.

        `edit` must not change its argument, may run more than once, and may read the indexes in `reading`.
        """

    @abstractmethod
    def remove(self, job_id: str) -> None:
        """Removes a record, even if the store is too full for any other change."""

    @abstractmethod
    def scan_ids(self, index: str, below: float, offset: int, limit: int, descending: bool) -> list[str]: ...

    @abstractmethod
    def count(self, index: str) -> int: ...

    @abstractmethod
    def counters(self) -> dict[str, float]: ...

    @abstractmethod
    def put_note(self, topic: str, name: str, text: str | None) -> None:
        """None removes the note."""

    @abstractmethod
    def notes(self, topic: str) -> Mapping[str, str]: ...

    def get(self, job_id: str) -> Record | None:
        return next(iter(self.get_many([job_id])), None)

    def scan(
        self, index: str, below: float = math.inf, offset: int = 0, limit: int = 1000, descending: bool = False
    ) -> list[Record]:
        return self.get_many(self.scan_ids(index, below, offset, limit, descending))


def parse_record(text: str | bytes) -> Record:
    record = Record.model_validate_json(text)
    if record.version > FORMAT_VERSION:
        raise Unavailable(f"The jobs were stored by a newer Greenfly (format {record.version}). Upgrade this one.")
    return record


def index_changes(old: Record | None, new: Record | None) -> tuple[list[str], dict[str, float]]:
    """The indexes to leave, and the scores to write."""
    before, after = (record.indexes() if record else {} for record in (old, new))
    return [index for index in before if index not in after], dict(after.items() - before.items())
