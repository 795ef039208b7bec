"""Reads a multipart form, and the photo in it."""

import asyncio
import io
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import PureWindowsPath
from typing import IO, Any, TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi import Request
from starlette.datastructures import UploadFile

from greenfly.descriptions import Preprocessing
from greenfly.errors import InvalidInput, TooLarge, as_unicode
from greenfly.file_store import explain_disk_errors
from greenfly.imaging.photos import read_original
from greenfly.imaging.pixels import check_jpeg_size, encode_png
from greenfly.jobs.registry import ModelStillLoading
from greenfly.schemas.requests import tidy_fields
from greenfly.settings import MEGABYTE
from greenfly_app.context import Service

_MODEL_LOADING_SECONDS = 60
_MAX_EXTRA_FILE_MB = 64
_LONGEST_KEPT_FIELD = 2000

Resolved = TypeVar("Resolved")


@asynccontextmanager
async def read_form(
    request: Request, file_field: str, optional_file: str | None = None
) -> AsyncIterator[tuple[UploadFile, dict[str, Any]]]:
    with explain_disk_errors():
        form = await request.form(max_files=8, max_fields=100)
    try:
        # A browser sends a nameless, empty file for a file input that was left alone.
        pairs = [(k, v) for k, v in form.multi_items() if not isinstance(v, UploadFile) or v.filename or v.size]
        fields = tidy_fields(pairs)
        upload = fields.pop(file_field, None)
        if not isinstance(upload, UploadFile):
            problem = "is missing" if upload is None else "came as text"
            raise InvalidInput(
                f"{file_field} {problem}. Send it as a file in a multipart form: curl -F {file_field}=@FILE.",
                file_field,
            )
        if optional_file and isinstance(extra := fields.get(optional_file), UploadFile):
            if (extra.size or 0) > _MAX_EXTRA_FILE_MB * MEGABYTE:
                raise TooLarge(f"{optional_file} is over the limit of {_MAX_EXTRA_FILE_MB} MB.", optional_file)
            fields[optional_file] = await extra.read()
        if name := next((name for name, value in fields.items() if isinstance(value, UploadFile)), None):
            raise InvalidInput(f"{name[:80]} came as a file, but only {file_field} can be one.", name[:80])
        yield upload, fields
    finally:
        await form.close()


def as_sent(upload: UploadFile, fields: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of a job's record from which the page names the job and fills its form again."""
    texts = {name: as_unicode(value) for name, value in fields.items() if len(value) <= _LONGEST_KEPT_FIELD}
    name = PureWindowsPath(upload.filename or "").name.replace("%22", '"')  # As browsers escape it.
    return {"name": as_unicode(name)[:200], "sent": texts}


async def once_loaded(resolve: Callable[[], Resolved], limiter: CapacityLimiter | None = None) -> Resolved:
    """Retries `resolve` while the operator's own model has no description, which a worker gives on loading it."""
    deadline = time.monotonic() + _MODEL_LOADING_SECONDS
    while True:
        try:
            return await to_thread.run_sync(resolve, limiter=limiter)
        except ModelStillLoading:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(0.2)


async def original_png(
    service: Service,
    file: IO[bytes],
    spec: Preprocessing,
    bit_depth: int | None,
    full_size: bool = False,
    as_jpeg: bool = False,
) -> IO[bytes]:
    def decode() -> IO[bytes]:
        pixels = read_original(file, spec, service.settings, full_size, bit_depth)
        if as_jpeg:
            check_jpeg_size(pixels)
        return io.BytesIO(encode_png(pixels))

    return await to_thread.run_sync(decode, limiter=service.decoders)
