"""Jobs' files, in a folder or at any fsspec URL.

A record points at a file only after it is written whole, so a reader never meets half of one.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from greenfly.errors import NotFound, StorageFull, Unavailable


@contextmanager
def explain_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise StorageFull() from error
        raise Unavailable(f"The file store cannot be used: {error.strerror or type(error).__name__}.") from error


class FileStore:
    def __init__(self, url: str) -> None:
        self._fs, self._root = url_to_fs(url, use_listings_cache=False)

    @contextmanager
    def create(self, path: str) -> Iterator[IO[bytes]]:
        full_path = f"{self._root}/{path}"
        with explain_disk_errors():
            self._fs.makedirs(full_path.rpartition("/")[0], exist_ok=True)
            with self._fs.open(full_path, "wb") as file:
                yield file
                if isinstance(self._fs, LocalFileSystem):
                    file.flush()
                    os.fsync(file.fileno())

    def write(self, path: str, content: bytes) -> None:
        with self.create(path) as file:
            file.write(content)

    def open(self, path: str) -> IO[bytes]:
        with explain_disk_errors():
            try:
                file: IO[bytes] = self._fs.open(f"{self._root}/{path}", "rb")
            except FileNotFoundError:
                raise NotFound(
                    f"The job's {path.rpartition('/')[2]} is not in the file store. Either the job was deleted, or "
                    "the API and its workers do not share GREENFLY_DATA_DIR or GREENFLY_FILES_URL."
                ) from None
        return file

    def read(self, path: str) -> bytes:
        with self.open(path) as file, explain_disk_errors():
            return file.read()

    def remove(self, folder: str) -> None:
        with explain_disk_errors(), suppress(FileNotFoundError):
            self._fs.rm(f"{self._root}/{folder}", recursive=True)

    def folders(self) -> list[str]:
        with explain_disk_errors():
            paths = self._fs.ls(self._root, detail=False) if self._fs.exists(self._root) else []
        return [path.rstrip("/").rpartition("/")[2] for path in paths]

    def last_written(self, folder: str) -> float:
        with explain_disk_errors():
            paths = self._fs.find(f"{self._root}/{folder}")
            return max((float(self._fs.modified(path).timestamp()) for path in paths), default=0)
