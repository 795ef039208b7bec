"""POST /evaluations and POST /universal, which both take a dataset."""

import io
from collections.abc import Callable
from functools import cache
from typing import Any

from fastapi import APIRouter, Depends, Request, Response

from greenfly.datasets.files import Archive
from greenfly.datasets.idx import unpacked
from greenfly.datasets.manifest import DATASET, MANIFEST, Manifest, make_manifest
from greenfly.jobs.kinds import new_record
from greenfly.jobs.record import Record, tier_of
from greenfly.jobs.submissions import submit
from greenfly.schemas.evaluation_requests import EvaluationRequest, resolve_evaluation
from greenfly.schemas.fields import evaluation_form_fields, universal_form_fields
from greenfly.schemas.replies import Job, Progress
from greenfly.schemas.requests import Describe
from greenfly.schemas.universal import resolve_universal
from greenfly_app.context import Owner, Prefer, RetryKey, Service, TheService, refuse_fields_in_query
from greenfly_app.openapi import form_body
from greenfly_app.presentation import job_response
from greenfly_app.uploads import as_sent, once_loaded, read_form
from greenfly_app.waiting import WAIT_SECONDS, preferred_wait

_FILES = {
    "dataset": "A ZIP of images: in class folders, beside a table of labels, or unlabelled.",
    "labels": "A table of files and labels, if the ZIP does not hold one.",
}

_Lister = Callable[[EvaluationRequest], Manifest]
_NewJob = Callable[[dict[str, Any], Describe, _Lister, dict[str, Any]], Record]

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

    def new_job(fields: dict[str, Any], describe: Describe, list_images: _Lister, about: dict[str, Any]) -> Record:
        resolved = resolve_evaluation(fields, describe, service.settings.max_gradients)
        manifest = list_images(resolved)
        about |= {"progress": Progress(total=len(manifest.images)), "shards": manifest.shard_count}
        about["shard_tier"] = tier_of(manifest.shard_cost(describe(resolved.model), resolved))
        return new_record("evaluation", owner, resolved, describe, **about)

    return await _queued(request, service, prefer, key, new_job)


@router.post(
    "/universal",
    response_model=Job,
    responses={202: {"model": Job, "description": "Not ended yet; follow Location."}},
    openapi_extra=form_body(_FILES, universal_form_fields()),
)
async def universal(
    request: Request, service: TheService, owner: Owner, prefer: Prefer, key: RetryKey = None
) -> Response:
    """Fits one sticker or one perturbation on part of a dataset, and scores it on the rest."""

    def new_job(fields: dict[str, Any], describe: Describe, list_images: _Lister, about: dict[str, Any]) -> Record:
        resolved = resolve_universal(fields, describe, service.settings.max_gradients)
        list_images(resolved.as_evaluation())
        return new_record("universal", owner, resolved, describe, **about)

    return await _queued(request, service, prefer, key, new_job)


async def _queued(request: Request, service: Service, prefer: str, key: str | None, new_job: _NewJob) -> Response:
    async with read_form(request, "dataset", ["labels"]) as (upload, fields, extras):

        def queue() -> Record:
            describe, about, inputs = cache(service.registry.describe), as_sent(upload, fields), {DATASET: upload.file}

            def list_images(resolved: EvaluationRequest) -> Manifest:
                dataset, labels = unpacked(Archive(upload.file, service.settings)), extras.get("labels")
                manifest = make_manifest(dataset, describe(resolved.model), resolved, labels.read() if labels else None)
                manifest.name = about["name"]
                inputs[MANIFEST] = io.BytesIO(manifest.model_dump_json().encode())
                return manifest

            return submit(service.jobs, new_job(fields, describe, list_images, about), inputs, key)

        record = await once_loaded(queue, service.dataset_readers)
    record = await service.waiters.until_ended(record, preferred_wait(prefer, WAIT_SECONDS))
    return await job_response(record, service, inline=False, submitted=True)
