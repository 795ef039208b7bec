"""POST /evaluations."""

from functools import cache

from fastapi import APIRouter, Depends, Request, Response
from starlette.concurrency import run_in_threadpool

from greenfly.errors import InvalidInput
from greenfly.evaluations.dataset import Archive
from greenfly.evaluations.manifest import make_manifest
from greenfly.evaluations.requests import EvaluationFields, resolve_evaluation
from greenfly.fields import fields_of
from greenfly.jobs.submissions import submit_evaluation
from greenfly.replies import Job
from greenfly.store.record import Record
from greenfly_app.context import Owner, Prefer, RetryKey, TheService, refuse_fields_in_query
from greenfly_app.openapi import form_body
from greenfly_app.presentation import job_response
from greenfly_app.uploads import once_loaded, read_form
from greenfly_app.waiting import WAIT_SECONDS, preferred_wait

_FILES = {
    "dataset": "A ZIP of images: in class folders, beside a labels CSV, or unlabelled.",
    "labels": "A CSV of files and labels, if the ZIP does not hold one.",
}

router = APIRouter(tags=["evaluations"], dependencies=[Depends(refuse_fields_in_query)])


@router.post(
    "/evaluations",
    response_model=Job,
    responses={202: {"model": Job, "description": "Not ended yet; follow Location."}},
    openapi_extra=form_body(_FILES, fields_of(EvaluationFields)),
)
async def evaluate(
    request: Request, service: TheService, owner: Owner, prefer: Prefer = None, key: RetryKey = None
) -> Response:
    """Runs a list of attacks over a dataset, spread over all workers."""
    async with read_form(request, "dataset", optional_file="labels") as (file, fields):
        labels = fields.pop("labels", None)
        if isinstance(labels, str):
            raise InvalidInput("labels came as text. Send it as a file: curl -F labels=@labels.csv.", "labels")

        def submit() -> Record:
            describe = cache(service.roster.describe)
            resolved = resolve_evaluation(fields, describe, service.settings.max_gradients)
            manifest = make_manifest(Archive(file, service.settings), describe(resolved.model), labels, resolved.limit)
            return submit_evaluation(service.jobs, owner, resolved, file, manifest, key)

        record = await once_loaded(submit)
    record = await service.waiters.until_ended(record, preferred_wait(prefer, WAIT_SECONDS))
    return await run_in_threadpool(job_response, record, None, submitted=True)
