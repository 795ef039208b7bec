"""The web page, its samples and the OpenAPI page."""

from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse

from greenfly.errors import NotFound
from greenfly_app.samples import SAMPLES

FOLDER = Path(__file__).parent.with_name("page")
# Inline styles are for an evaluation's report, which is shown in a frame.
_POLICY = "default-src 'self'; img-src 'self' data: blob:; style-src 'self' 'unsafe-inline'; base-uri 'none'"
_HEADERS = {"Content-Security-Policy": _POLICY, "Cache-Control": "no-cache"}

router = APIRouter(include_in_schema=False)


@router.get("/")
async def index() -> FileResponse:
    return FileResponse(FOLDER / "index.html", headers=_HEADERS)


@router.get("/docs")
async def docs() -> FileResponse:
    return FileResponse(FOLDER / "docs.html", headers=_HEADERS)


@router.get("/static/samples")
async def list_samples() -> dict[str, list[str]]:
    return {name: sample.classes for name, sample in SAMPLES.items()}


@router.get("/static/samples/{name}")
def get_sample(name: str) -> Response:
    if name not in SAMPLES:
        raise NotFound(f"The samples are {', '.join(SAMPLES)}.")
    return Response(SAMPLES[name].png(), media_type="image/png")
