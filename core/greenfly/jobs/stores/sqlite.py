"""The store for one machine."""

import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from greenfly.errors import StorageFull, Unavailable
from greenfly.jobs.record import Record
from greenfly.jobs.stores.base import Edit, Store, index_changes, parse_record

_RESERVED_BYTES = 2**21
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS records (id TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS entries (id TEXT, name TEXT, score REAL NOT NULL, PRIMARY KEY (id, name)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS entries_by_score ON entries (name, score);
CREATE TABLE IF NOT EXISTS counters (name TEXT PRIMARY KEY, value REAL NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS notes (topic TEXT, name TEXT, body TEXT NOT NULL, PRIMARY KEY (topic, name));
"""


class SqliteStore(Store):
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = threading.RLock()
        self._connection = sqlite3.connect(path, timeout=5, isolation_level=None, check_same_thread=False)
        with self._database() as database:
            database.executescript(_SCHEMA)
        self._reserve = path.with_suffix(".reserve")
        self._fill_reserve()

    def _fill_reserve(self) -> None:
        """Keeps some of the disk for the day when it is full, as even a deletion has to be written to the log."""
        with suppress(OSError), self._reserve.open("ab") as file:
            file.write(bytes(max(_RESERVED_BYTES - file.tell(), 0)))

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                yield self._connection
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode == sqlite3.SQLITE_FULL:
                    raise StorageFull() from error
                raise Unavailable(f"The job database cannot be used: {error}.") from error

    def now(self) -> float:
        return time.time()

    def get_many(self, job_ids: Sequence[str]) -> list[Record]:
        with self._database() as database:
            rows = [database.execute("SELECT body FROM records WHERE id = ?", [id]).fetchone() for id in job_ids]
        return [parse_record(row[0]) for row in rows if row]

    def transact(self, job_id: str, edit: Edit, reading: Sequence[str] = ()) -> Record | None:
        with self._database() as database, database:
            database.execute("BEGIN IMMEDIATE")
            old = self.get(job_id)
            new = edit(old)
            if new is old:
                return new
            left, scores = index_changes(old, new)
            database.executemany("DELETE FROM entries WHERE id = ? AND name = ?", [(job_id, name) for name in left])
            database.executemany("REPLACE INTO entries VALUES (?, ?, ?)", [(job_id, *s) for s in scores.items()])
            if new is None:
                database.execute("DELETE FROM records WHERE id = ?", [job_id])
            else:
                database.execute("REPLACE INTO records VALUES (?, ?)", [job_id, new.model_dump_json()])
                database.executemany(
                    "INSERT INTO counters VALUES (?, ?) ON CONFLICT(name) DO UPDATE SET value = value + excluded.value",
                    new.tallies_since(old).items(),
                )
            return new

    def remove(self, job_id: str) -> None:
        try:
            self.transact(job_id, lambda _: None)
        except StorageFull:
            self._reserve.unlink(missing_ok=True)
            self.transact(job_id, lambda _: None)
            with self._database() as database:
                database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        self._fill_reserve()

    def scan_ids(self, index: str, below: float, offset: int, limit: int, descending: bool) -> list[str]:
        order = "DESC" if descending else "ASC"
        query = f"SELECT id FROM entries WHERE name = ? AND score < ? ORDER BY score {order} LIMIT ? OFFSET ?"
        with self._database() as database:
            return [job_id for (job_id,) in database.execute(query, [index, below, limit, offset])]

    def count(self, index: str) -> int:
        with self._database() as database:
            return int(database.execute("SELECT count(*) FROM entries WHERE name = ?", [index]).fetchone()[0])

    def counters(self) -> dict[str, float]:
        with self._database() as database:
            return dict(database.execute("SELECT name, value FROM counters"))

    def put_note(self, topic: str, name: str, text: str | None) -> None:
        with self._database() as database:
            if text is None:
                database.execute("DELETE FROM notes WHERE topic = ? AND name = ?", [topic, name])
            else:
                database.execute("REPLACE INTO notes VALUES (?, ?, ?)", [topic, name, text])

    def notes(self, topic: str) -> dict[str, str]:
        with self._database() as database:
            return dict(database.execute("SELECT name, body FROM notes WHERE topic = ?", [topic]))
