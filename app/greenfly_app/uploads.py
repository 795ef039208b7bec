"""Reads a multipart form, and the photo in it."""

import asyncio
import io
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager
from pathlib import PureWindowsPath
from typing import IO, Any, TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi import Request
from starlette.datastructures import UploadFile

from greenfly.descriptions import Preprocessing
from greenfly.errors import InvalidInput, TooLarge, as_unicode
from greenfly.file_store import explain_disk_errors
from greenfly.imaging.attachments import read_with_attachments
from greenfly.imaging.photos import read_original
from greenfly.imaging.pixels import check_jpeg_size, encode_png
from greenfly.jobs.registry import ModelStillLoading
from greenfly.schemas.replies import ORIGINAL
from greenfly.schemas.requests import AttackRequest, PredictFields, tidy_fields
from greenfly.settings import MEGABYTE
from greenfly_app.context import Service

_MODEL_LOADING_SECONDS = 60
_MAX_EXTRA_FILE_MB = 64
_LONGEST_KEPT_FIELD = 2000

Resolved = TypeVar("Resolved")


@asynccontextmanager
async def read_form(
    request: Request, file_field: str, optional_files: Collection[str] = ()
) -> AsyncIterator[tuple[UploadFile, dict[str, Any], dict[str, IO[bytes]]]]:
    """Gives the file that is required, the text fields, and those of the `optional_files` that came."""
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
        extras = {name: fields.pop(name) for name in optional_files if name in fields}
        for name, extra in extras.items():
            if not isinstance(extra, UploadFile):
                raise InvalidInput(f"{name} came as text. Send it as a file: curl -F {name}=@FILE.", name)
            if (extra.size or 0) > _MAX_EXTRA_FILE_MB * MEGABYTE:
                raise TooLarge(f"{name} is over the limit of {_MAX_EXTRA_FILE_MB} MB.", name)
        if stray := next((name[:80] for name, value in fields.items() if isinstance(value, UploadFile)), None):
            files = " and ".join([file_field, *optional_files])
            raise InvalidInput(f"{stray} came as a file, but only {files} can be one.", stray)
        yield upload, fields, {name: extra.file for name, extra in extras.items()}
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


async def stored_images(
    service: Service,
    file: IO[bytes],
    spec: Preprocessing,
    request: AttackRequest | PredictFields,
    attached: Mapping[str, IO[bytes]],
) -> dict[str, IO[bytes]]:
    """Returns the PNGs that the worker will read, by name."""

    def decode() -> dict[str, IO[bytes]]:
        if isinstance(request, PredictFields):
            return {
                ORIGINAL: io.BytesIO(encode_png(read_original(file, spec, service.settings, False, request.bit_depth)))
            }
        original, attachments = read_with_attachments(file, attached, request, spec, service.settings)
        if request.survive:
            check_jpeg_size(original)
        images = {ORIGINAL: original} | {f"{field}.png": pixels for field, pixels in attachments.items()}
        return {name: io.BytesIO(encode_png(pixels)) for name, pixels in images.items()}

    return await to_thread.run_sync(decode, limiter=service.decoders)
