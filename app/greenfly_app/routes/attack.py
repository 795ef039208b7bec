"""POST /attack and POST /predict."""

from contextlib import suppress
from functools import cache

from fastapi import APIRouter, Depends, Request, Response
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool

from greenfly.descriptions import Preprocessing
from greenfly.digest import digest
from greenfly.errors import Unavailable
from greenfly.imaging.attachments import check_attachments
from greenfly.jobs.kinds import new_record
from greenfly.jobs.record import Record
from greenfly.jobs.submissions import submit
from greenfly.schemas.fields import ATTACHMENTS, attack_form_fields, fields_of
from greenfly.schemas.replies import Job, Predictions, ProblemDetails
from greenfly.schemas.requests import AttackRequest, PredictFields, resolve_attack, validate
from greenfly_app.context import Inline, Owner, Prefer, RetryKey, Service, TheService, refuse_fields_in_query
from greenfly_app.openapi import form_body
from greenfly_app.presentation import job_response
from greenfly_app.problems import problem_response
from greenfly_app.uploads import as_sent, once_loaded, read_form, stored_images
from greenfly_app.waiting import WAIT_SECONDS, preferred_wait

_PHOTO = {"image": "The photo: JPEG, PNG, WebP, AVIF, BMP, TIFF or GIF."}

router = APIRouter(tags=["attack"], dependencies=[Depends(refuse_fields_in_query)])


@router.post(
    "/attack",
    response_model=Job,
    responses={202: {"model": Job, "description": "Not ended yet; follow Location."}},
    openapi_extra=form_body(_PHOTO | ATTACHMENTS, attack_form_fields()),
)
async def attack(
    request: Request,
    service: TheService,
    owner: Owner,
    prefer: Prefer,
    inline: Inline = True,
    key: RetryKey = None,
) -> Response:
    """Makes an adversarial PNG from a photo. Only `image` is needed; GET /attacks has the defaults and ranges."""
    async with read_form(request, "image", ATTACHMENTS) as (upload, fields, attached):

        def resolve() -> tuple[AttackRequest, Preprocessing, Record]:
            describe = cache(service.registry.describe)
            resolved = resolve_attack(fields, describe, service.settings.max_gradients)
            check_attachments(resolved, attached)
            record = new_record("attack", owner, resolved, describe, **as_sent(upload, fields))
            return resolved, describe(resolved.model).input, record

        resolved, spec, record = await once_loaded(resolve)
        images = await stored_images(service, upload.file, spec, resolved, attached)
        record.attached = [field for field in ATTACHMENTS if f"{field}.png" in images]
        record.batch_key = digest(record.batch_key, record.attached)
    record = await run_in_threadpool(submit, service.jobs, record, images, key)
    record = await service.waiters.until_ended(record, preferred_wait(prefer, WAIT_SECONDS))
    return await job_response(record, service, inline, submitted=True)


@router.post("/predict", response_model=Predictions, openapi_extra=form_body(_PHOTO, fields_of(PredictFields)))
async def predict(request: Request, service: TheService, owner: Owner) -> Response:
    """The model's top five classes, after the same preprocessing as an attack."""
    async with read_form(request, "image") as (upload, fields, _):
        resolved = validate(PredictFields, fields, "/predict")
        model = await once_loaded(lambda: service.registry.describe(resolved.model))
        if not await run_in_threadpool(service.registry.workers):
            raise Unavailable("No worker is running. Start one with `greenfly worker`.")
        images = await stored_images(service, upload.file, model.input, resolved, {})
    record = new_record("predict", owner, resolved, lambda _: model)
    record = await run_in_threadpool(submit, service.jobs, record, images)
    record = await service.waiters.until_ended(record, WAIT_SECONDS)
    if record.result:
        response = Response(Predictions.model_validate(record.result).model_dump_json(), media_type="application/json")
    else:
        late = ProblemDetails.of(503, f"No worker answered within {WAIT_SECONDS} s. Try again shortly.")
        response = problem_response(record.error or late)
    response.background = BackgroundTask(_forget, service, record.id)
    return response


def _forget(service: Service, job_id: str) -> None:
    with suppress(Unavailable):  # Then it expires like any other job.
        service.jobs.delete(job_id)
