"""The web page."""

from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import FileResponse

from greenfly.imaging.samples import SAMPLE_PHOTO

FOLDER = Path(__file__).parent.with_name("page")
# Inline styles are for an evaluation's report, which is shown in a frame.
_POLICY = "default-src 'self'; img-src 'self' data: blob:; style-src 'self' 'unsafe-inline'; base-uri 'none'"

router = APIRouter(include_in_schema=False)


@router.get("/")
async def index() -> FileResponse:
    return FileResponse(
        FOLDER / "index.html", headers={"Content-Security-Policy": _POLICY, "Cache-Control": "no-cache"}
    )


@router.get("/static/sample.jpg")
async def sample() -> FileResponse:
    return FileResponse(SAMPLE_PHOTO)
