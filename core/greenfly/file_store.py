"""Jobs' files, in a folder or at any fsspec URL.

A record points at a file only after it is written whole, so a reader never meets half of one.
"""

import errno
import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from greenfly.errors import GreenflyError, NotFound, StorageFull, Unavailable

_READ_AHEAD_BYTES = 2**16  # fsspec's own is tens of megabytes, for each entry of a ZIP.
_SPOOLED_BYTES = 2**24
_LEAST_FREE_BYTES = 2**16


@contextmanager
def explain_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise StorageFull() from error
        raise Unavailable(f"The file store cannot be used: {error.strerror or type(error).__name__}.") from error


@contextmanager
def _explain_store_errors() -> Iterator[None]:
    try:
        with explain_disk_errors():
            yield
    except (GreenflyError, MemoryError):
        raise
    except Exception as error:  # Each remote store's client has its own exception types.
        raise Unavailable(f"The file store cannot be used: {type(error).__name__}.") from error


def check_disk_room(folder: str | os.PathLike[str]) -> None:
    with suppress(FileNotFoundError):
        if shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
            raise StorageFull()


class _RemoteFile(io.RawIOBase):
    def __init__(self, file: Any) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return int(self._file.seek(offset, whence))

    def readinto(self, buffer: Any) -> int:
        with _explain_store_errors():
            return int(self._file.readinto(buffer))

    def readall(self) -> bytes:
        with _explain_store_errors():
            return bytes(self._file.read())


class FileStore:
    def __init__(self, url: str) -> None:
        self._fs, self._root = url_to_fs(url, use_listings_cache=False)
        self._local = isinstance(self._fs, LocalFileSystem)

    @contextmanager
    def create(self, path: str) -> Iterator[IO[bytes]]:
        if self._local:
            with explain_disk_errors(), self._open_new(path) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            return
        # Sent only afterwards, so that the caller's own errors are not taken for the store's.
        with explain_disk_errors(), SpooledTemporaryFile(_SPOOLED_BYTES) as spool:
            yield spool
            spool.seek(0)
            with _explain_store_errors(), self._open_new(path) as file:
                shutil.copyfileobj(spool, file)

    def _open_new(self, path: str) -> Any:
        full_path = f"{self._root}/{path}"
        self._fs.makedirs(full_path.rpartition("/")[0], exist_ok=True)
        return self._fs.open(full_path, "wb")

    def check_room(self) -> None:
        """Raises if this is a folder on a full disk."""
        if self._local:
            check_disk_room(self._root)

    def write(self, path: str, content: bytes) -> None:
        with self.create(path) as file:
            file.write(content)

    def open(self, path: str) -> IO[bytes]:
        with _explain_store_errors():
            try:
                file: IO[bytes] = self._fs.open(f"{self._root}/{path}", "rb", cache_type="none")
            except FileNotFoundError:
                raise NotFound(
                    f"The job's {path.rpartition('/')[2]} is not in the file store. Either the job was deleted, or "
                    "the API and its workers do not share GREENFLY_DATA_DIR or GREENFLY_FILES_URL."
                ) from None
        return file if self._local else io.BufferedReader(_RemoteFile(file), _READ_AHEAD_BYTES)

    def read(self, path: str) -> bytes:
        with self.open(path) as file, _explain_store_errors():
            return file.read()

    def remove(self, folder: str) -> None:
        with _explain_store_errors(), suppress(FileNotFoundError):
            self._fs.rm(f"{self._root}/{folder}", recursive=True)

    def folders(self) -> list[str]:
        with _explain_store_errors():
            paths = self._fs.ls(self._root, detail=False) if self._fs.exists(self._root) else []
        return [path.rstrip("/").rpartition("/")[2] for path in paths]

    def last_written(self, folder: str) -> float:
        with _explain_store_errors():
            paths = self._fs.find(f"{self._root}/{folder}")
            return max((float(self._fs.modified(path).timestamp()) for path in paths), default=0)
