"""The files of a ZIP or a folder. An archive is read in place, and never unpacked."""

import errno
import io
import re
import time
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

from greenfly.descriptions import Preprocessing
from greenfly.errors import GreenflyError, InvalidInput, TooLarge, Unavailable, UnsupportedFormat, as_unicode
from greenfly.imaging.photos import open_photo, read_original
from greenfly.imaging.pixels import Pixels
from greenfly.settings import MEGABYTE, Settings

_IMAGE_NAME = re.compile(r"\.(jpe?g|jpe|jfif|mpo|png|webp|avif|bmp|tiff?|gif|hei[cf])$", re.IGNORECASE)
TABLE_ENDINGS = (".csv", ".tsv", ".txt")
IDX_IMAGES = re.compile(r"images[-.]idx3[-.]ubyte(\.gz)?$", re.IGNORECASE)
_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
# Real images barely shrink in an archive, so one that expands this much and this far is not a dataset.
_MAX_EXPANSION, _HARMLESS_BYTES = 100, 256 * MEGABYTE
_DIRECTORY_BYTES_PER_FILE, _LONGEST_NAME = 400, 4096
_PAUSES_SECONDS = (0.05, 0.25, 1)  # Before each new try of a file whose store has failed.
_THE_FILES_OWN_FAULTS = (errno.ENOENT, errno.EACCES, errno.EISDIR, errno.ENOTDIR, errno.ELOOP)

BadFile = (InvalidInput, TooLarge, UnsupportedFormat)
"""The errors for which a file is skipped. A fault of the store that holds it is none of them."""


def is_image_name(name: str) -> bool:
    return bool(_IMAGE_NAME.search(name))


def is_read(name: str) -> bool:
    """Whether an evaluation may need the content of the file of this name."""
    return is_image_name(name) or name.lower().endswith((*TABLE_ENDINGS, "ubyte", "ubyte.gz"))


def without_litter(names: Iterable[str]) -> list[str]:
    """Returns the names sorted, and without hidden files or what file managers leave behind."""
    return sorted(name for name in names if not any(p.startswith(".") or p.lower() in _LITTER for p in name.split("/")))


class Dataset(ABC):
    names: list[str]
    own_name = ""  # Of the folder, which may be a class.

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @abstractmethod
    def _open(self, name: str) -> IO[bytes]: ...

    def read(self, name: str) -> bytes:
        for pause in _PAUSES_SECONDS:
            with suppress(Unavailable):
                return self._read_once(name)
            time.sleep(pause)
        return self._read_once(name)

    def _read_once(self, name: str) -> bytes:
        limit = int(self.settings.max_upload_mb * MEGABYTE)
        try:
            with self._open(name) as file:
                content = b"".join(islice(iter(partial(file.read, MEGABYTE), b""), limit // MEGABYTE + 1))
        except (GreenflyError, MemoryError):
            raise
        except Exception as error:  # Each decompressor has its own exception types.
            if isinstance(error, OSError) and error.errno not in _THE_FILES_OWN_FAULTS:
                raise _unavailable(error) from error
            raise InvalidInput(f"The file cannot be read: {getattr(error, 'strerror', None) or error}") from error
        if len(content) > limit:
            raise TooLarge(f"The file is over the limit of {self.settings.max_upload_mb:g} MB.")
        return content

    def pixels(self, name: str, spec: Preprocessing, full_size: bool = False, bit_depth: int | None = None) -> Pixels:
        return read_original(io.BytesIO(self.read(name)), spec, self.settings, full_size, bit_depth)

    def fault_of(self, name: str, bit_depth: int | None) -> str | None:
        """Returns the reason why an image has to be skipped, if there is one."""
        try:
            open_photo(io.BytesIO(self.read(name)), self.settings.max_megapixels, bit_depth, draft=True)
        except BadFile as error:
            return reason_to_skip(name, error)
        return None


def reason_to_skip(name: str, error: GreenflyError) -> str:
    """Returns what is wrong with a file, and raises if that is the request's fault instead."""
    if error.field == "bit_depth":
        raise InvalidInput(f"{name}: {error.detail}", error.field)
    return error.detail


def _unavailable(error: Exception) -> Unavailable:
    return Unavailable(f"The dataset cannot be read just now: {getattr(error, 'strerror', None) or error}.")


class Folder(Dataset):
    def __init__(self, root: Path, settings: Settings | None = None, leave_out: Path | None = None) -> None:
        super().__init__(settings or Settings.model_construct())
        self.own_name = as_unicode(root.resolve().name)
        self.paths = {as_unicode(path.relative_to(root).as_posix()): path for path in _files(root, leave_out, set())}
        self.names = without_litter(self.paths)

    def _open(self, name: str) -> IO[bytes]:
        return self.paths[name].open("rb")


def _files(folder: Path, leave_out: Path | None, above: set[Path]) -> Iterable[Path]:
    """Follows links, as datasets are often made of them, but not in circles."""
    real = folder.resolve()
    if real in above or (above and (folder.name.startswith(".") or (leave_out and real == leave_out.resolve()))):
        return
    for path in folder.iterdir():
        if path.is_dir():
            yield from _files(path, leave_out, above | {real})
        elif path.is_file() or path.is_symlink():
            yield path


class _BoundedReads:
    """Tells the store's faults from the archive's, and stops an endless list of entries before it is parsed."""

    def __init__(self, file: IO[bytes], most_files: int) -> None:
        self._file, self._most_files = file, most_files

    def read(self, size: int = -1) -> bytes:
        if size > max(self._most_files * _DIRECTORY_BYTES_PER_FILE, 2 * MEGABYTE):
            raise TooLarge(f"The archive lists more than the limit of {self._most_files:,} files.", "dataset")
        try:
            return self._file.read(size)
        except Exception as error:  # Each file store has its own exception types.
            raise _unavailable(error) from error

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


class Archive(Dataset):
    def __init__(self, file: IO[bytes], settings: Settings, utf8: bool = True) -> None:
        """`utf8` reads unflagged names as macOS and Linux write them, unless they are in ZIP's own code page."""
        super().__init__(settings)
        bounded = _BoundedReads(file, settings.max_dataset_files)
        try:
            try:
                self._zip = zipfile.ZipFile(bounded, metadata_encoding="utf-8" if utf8 else None)
            except UnicodeDecodeError:
                self._zip = zipfile.ZipFile(bounded)
        except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError) as error:
            raise InvalidInput(f"The dataset is not a ZIP archive, or it is truncated ({error}).", "dataset") from None
        self._entries: dict[str, zipfile.ZipInfo] = {}
        for entry in self._zip.infolist():
            name = _safe_name(entry)
            if not entry.filename.endswith(("/", "\\")) and self._entries.setdefault(name, entry) is not entry:
                raise InvalidInput(f"The archive holds {name[:200]!r} twice. Make it again.", "dataset")
        if len(self._entries) > settings.max_dataset_files:
            raise TooLarge(f"The archive holds more than the limit of {settings.max_dataset_files:,} files.", "dataset")
        expanded, packed = sum(entry.file_size for entry in self._entries.values()), file.seek(0, io.SEEK_END)
        if expanded > min(settings.max_dataset_mb * MEGABYTE, max(_MAX_EXPANSION * packed, _HARMLESS_BYTES)):
            raise TooLarge(
                f"The archive expands to {expanded / MEGABYTE:,.0f} MB, over the limit of {settings.max_dataset_mb:g} "
                f"MB or {_MAX_EXPANSION} times its own size.",
                "dataset",
            )
        self.names = without_litter(self._entries)

    def _open(self, name: str) -> IO[bytes]:
        return self._zip.open(self._entries[name])


def _safe_name(entry: zipfile.ZipInfo) -> str:
    name = entry.filename.replace("\\", "/")
    if re.match("/|[A-Za-z]:/", name) or ".." in name.split("/"):
        raise InvalidInput(f"The archive's entry {name[:200]!r} escapes its folder. Make it again.", "dataset")
    if len(name) > _LONGEST_NAME:
        raise InvalidInput(
            f"The archive's entry {name[:80]!r}… has a name of over {_LONGEST_NAME:,} characters.", "dataset"
        )
    # The other methods expand without bound in a single read.
    if entry.flag_bits & 1 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InvalidInput("The archive is encrypted, or not compressed with Deflate. Send a plain ZIP.", "dataset")
    return "/".join(part for part in name.split("/") if part not in ("", "."))
