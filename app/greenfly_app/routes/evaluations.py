"""POST /evaluations."""

import io
from functools import cache

from fastapi import APIRouter, Depends, Request, Response

from greenfly.datasets.files import Archive
from greenfly.datasets.idx import unpacked
from greenfly.datasets.manifest import DATASET, MANIFEST, make_manifest
from greenfly.jobs.kinds import new_record
from greenfly.jobs.record import Record, tier_of
from greenfly.jobs.submissions import submit
from greenfly.schemas.evaluation_requests import resolve_evaluation
from greenfly.schemas.fields import evaluation_form_fields
from greenfly.schemas.replies import Job, Progress
from greenfly_app.context import Owner, Prefer, RetryKey, TheService, refuse_fields_in_query
from greenfly_app.openapi import form_body
from greenfly_app.presentation import job_response
from greenfly_app.uploads import as_sent, once_loaded, read_form
from greenfly_app.waiting import WAIT_SECONDS, preferred_wait

_FILES = {
    "dataset": "A ZIP of images: in class folders, beside a table of labels, or unlabelled.",
    "labels": "A table of files and labels, if the ZIP does not hold one.",
}

router = APIRouter(tags=["evaluations"], dependencies=[Depends(refuse_fields_in_query)])


@router.post(
    "/evaluations",
    response_model=Job,
    responses={202: {"model": Job, "description": "Not ended yet; follow Location."}},
    openapi_extra=form_body(_FILES, evaluation_form_fields()),
)
async def evaluate(
    request: Request, service: TheService, owner: Owner, prefer: Prefer, key: RetryKey = None
) -> Response:
    """Runs a list of attacks over a dataset, spread over all workers."""
    async with read_form(request, "dataset", ["labels"]) as (upload, fields, extras):
        file = upload.file

        def queue() -> Record:
            describe = cache(service.registry.describe)
            resolved = resolve_evaluation(fields, describe, service.settings.max_gradients)
            model = describe(resolved.model)
            labels = extras["labels"].read() if extras else None
            manifest = make_manifest(unpacked(Archive(file, service.settings)), model, resolved, labels)
            about = as_sent(upload, fields)
            manifest.name = about["name"]
            about |= {"progress": Progress(total=len(manifest.images)), "shards": manifest.shard_count}
            about["shard_tier"] = tier_of(manifest.shard_cost(model, resolved))
            inputs = {DATASET: file, MANIFEST: io.BytesIO(manifest.model_dump_json().encode())}
            return submit(service.jobs, new_record("evaluation", owner, resolved, describe, **about), inputs, key)

        record = await once_loaded(queue, service.dataset_readers)
    record = await service.waiters.until_ended(record, preferred_wait(prefer, WAIT_SECONDS))
    return await job_response(record, service, inline=False, submitted=True)
