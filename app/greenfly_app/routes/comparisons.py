"""GET /comparisons."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query
from fastapi.responses import HTMLResponse

from greenfly.comparison.page import render_comparison
from greenfly.comparison.pairing import Pair
from greenfly.comparison.runs import SavedRun
from greenfly.errors import InvalidInput
from greenfly.schemas.comparisons import Comparison
from greenfly.schemas.evaluation_results import EvaluationResult
from greenfly_app.context import Owner, TheService, own_job
from greenfly_app.presentation import present

router = APIRouter(prefix="/comparisons", tags=["evaluations"])

JobId = Annotated[str, Query(description="A finished evaluation's id.")]


def _pair(a: JobId, b: JobId, service: TheService, owner: Owner) -> Pair:
    def run(side: str, job_id: str) -> SavedRun:
        job = present(record := own_job(job_id, service, owner), service)
        if not isinstance(job.result, EvaluationResult):
            raise InvalidInput(
                f"{side} should be a finished evaluation, but is a {job.status} {record.kind} job.", side
            )
        return SavedRun(
            f"The job {job.id}", job.result, lambda name: service.files.open(f"{record.output_folder}/{name}")
        )

    return Pair(run("a", a), run("b", b))


@router.get("")
def compare(pair: Annotated[Pair, Depends(_pair)]) -> Comparison:
    """Says which of two evaluations of one dataset shows the more robust model, paired by image."""
    return pair.compare()


@router.get("/comparison.html", response_class=HTMLResponse)
def comparison_page(pair: Annotated[Pair, Depends(_pair)]) -> HTMLResponse:
    """The same as a page, with both curves and the images that changed."""
    return HTMLResponse(render_comparison(pair, pair.compare()), headers={"Content-Security-Policy": "sandbox"})
