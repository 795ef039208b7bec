"""The rules for leases, crashes and expiry, on both stores, with no worker in the way."""

import io
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import Pipe

import pytest

from greenfly.errors import TooManyJobs, Unavailable
from greenfly.jobs.backend import Backend
from greenfly.jobs.kinds import new_record, request_of
from greenfly.jobs.lifecycle import Lifecycle
from greenfly.jobs.record import new_id
from greenfly.jobs.registry import LOADING, READY, WorkerRegistry, WorkerStatus
from greenfly.jobs.serving import UnservedWatch
from greenfly.jobs.signals import PipeSignals
from greenfly.jobs.stores.base import parse_record
from greenfly.jobs.submissions import submit as submit_record
from greenfly.jobs.sweep import remove_stray_files, sweep
from greenfly.schemas.builtin import BUILTIN_MODELS
from greenfly.schemas.evaluation_requests import resolve_evaluation
from greenfly.schemas.replies import Progress
from greenfly.schemas.requests import PredictFields, resolve_attack
from greenfly.settings import Settings
from greenfly_worker.claims import claim_batch
from tests.support.stack import start_redis


@pytest.fixture
def jobs(on_redis, tmp_path):
    server, url = start_redis(tmp_path) if on_redis else (None, None)
    settings = Settings(data_dir=tmp_path, redis_url=url, max_queue_depth=8, max_jobs_per_key=5)
    yield Lifecycle(Backend.open(settings, None if on_redis else PipeSignals(Pipe(False), Pipe(False))))
    if server:
        server.kill()


def submit(jobs, owner="someone"):
    return submit_record(
        jobs, new_record("predict", owner, PredictFields()), {"original.png": io.BytesIO(b"pixels")}
    ).id


def let_time_run_out(jobs, job_id):
    jobs.change(job_id, lambda _: {"due_at": 1})
    sweep(jobs)
    return jobs.backend.store.get(job_id)


def finish(jobs, leased, result):
    return jobs.finish(leased, result, leased.request, Progress())


def test_only_one_of_many_claims_wins(jobs):
    job_id = submit(jobs)
    with ThreadPoolExecutor(8) as threads:
        claims = list(threads.map(lambda worker: jobs.claim(job_id, str(worker), True), range(8)))
    assert sum(claim is not None for claim in claims) == 1


def test_only_the_lease_holder_can_finish(jobs):
    job_id = submit(jobs)
    stale = jobs.claim(job_id, "first", True)
    assert let_time_run_out(jobs, job_id).status == "queued"
    fresh = jobs.claim(job_id, "second", True)
    assert not jobs.renew(stale)
    assert [finish(jobs, leased, {"by": leased.worker}) for leased in (stale, fresh, fresh)] == [False, True, False]
    assert jobs.backend.store.get(job_id).result == {"by": "second"}
    assert jobs.backend.store.counters()["ended:predict:done"] == 1


def test_a_living_lease_is_left_alone(jobs):
    leased = jobs.claim(submit(jobs), "worker", True)
    sweep(jobs)
    assert jobs.renew(leased)


def test_only_crashes_alone_count(jobs):
    job_id, statuses = submit(jobs), []
    for alone in (False, True, False, True, True):
        jobs.recover(jobs.claim(job_id, "worker", alone))
        statuses.append((record := jobs.backend.store.get(job_id)).status)
        assert record.batch_key is None
    assert statuses == ["queued"] * 4 + ["failed"]


def test_a_job_outlasts_nine_lost_machines_and_any_that_only_slept(jobs):
    job_id, statuses = submit(jobs), []
    for slept in [True] * 3 + [False] * 10:
        leased = jobs.claim(job_id, "worker", True)
        statuses.append(let_time_run_out(jobs, job_id).status)
        if slept:
            jobs.forgive(leased)
    assert statuses == ["queued"] * 12 + ["failed"]


def test_handing_back_is_no_crash(jobs):
    job_id = submit(jobs)
    for _ in range(4):
        jobs.hand_back(jobs.claim(job_id, "worker", True))
    assert (jobs.backend.store.get(job_id).status, jobs.backend.store.count("queued")) == ("queued", 1)


def test_an_expired_job_leaves_nothing(jobs):
    job_id = submit(jobs)
    finish(jobs, jobs.claim(job_id, "worker", True), {})
    assert let_time_run_out(jobs, job_id) is None
    assert jobs.backend.files.folders() == []
    assert [jobs.backend.store.count(index) for index in ("due", "active", "running", "held:worker")] == [0] * 4


def test_limits_hold_under_concurrent_submissions(jobs):
    def accepted(owner):
        with suppress(TooManyJobs):
            return submit(jobs, owner)

    with ThreadPoolExecutor(8) as threads:
        counts = [sum(map(bool, threads.map(accepted, [owner] * 8))) for owner in ("first", "second")]
    assert counts == [5, 3]
    assert len(jobs.backend.files.folders()) == 8


def test_only_old_files_of_no_job_are_strays(jobs, tmp_path):
    kept, recent, stray = submit(jobs), new_id(), new_id()
    for folder in (recent, stray, "notes"):
        jobs.backend.files.write(f"{folder}/original.png", b"pixels")
    for folder in (kept, stray, "notes"):
        os.utime(tmp_path / "files" / folder / "original.png", (1000, 1000))
    remove_stray_files(jobs)
    assert set(jobs.backend.files.folders()) == {kept, recent, "notes"}


PGD = {"model": "flower_cnn", "attack": "pgd", "norm": "linf", "epsilon": 2 / 255, "steps": 10, "step_size": 0.002}
PGD |= {"stop_early": False, "restarts": 1, "seed": 0, "resolution": "model"}
VERSION_1_REQUESTS = {
    "attack": PGD | {"label": 2, "defence": "blur:1", "adaptive": False, "transfer_to": "mnist_cnn"},
    "predict": {"model": "flower_cnn", "seed": 0},
    "evaluation": {"model": "flower_cnn", "seed": 0, "limit": 9, "attacks": [PGD, PGD | {"target": "random:2"}]},
    "shard": {"model": "flower_cnn", "index": 3},
}


@pytest.mark.parametrize("kind", VERSION_1_REQUESTS)
def test_a_version_1_request_is_read_whole(kind):
    stored = {"version": 1, "kind": kind, "owner": "someone", "request": VERSION_1_REQUESTS[kind], "tier": 1}
    assert request_of(parse_record(json.dumps(stored))).model_dump(exclude_none=True) == stored["request"]


def test_a_record_from_a_newer_release_is_not_misread():
    newer = {"version": 2, "kind": "attack", "owner": "someone", "request": {}, "tier": 1}
    with pytest.raises(Unavailable, match="newer Greenfly"):
        parse_record(json.dumps(newer))


@pytest.mark.parametrize(
    ("fields", "workers", "expected"),
    [
        ({}, 2, 6),
        ({"steps": 600}, 1, 4),
        ({"steps": 600}, 2, 3),
        ({"survive": "jpeg:75"}, 1, 6),
        ({"survive": "jpeg:75", "steps": 600}, 1, 2),
        ({"resolution": "original"}, 1, 1),
        ({"defence": "noise", "attack": "fgsm"}, 1, 2),
    ],
)
def test_long_jobs_share_smaller_batches_and_leave_work_for_each_worker(jobs, fields, workers, expected):
    request = resolve_attack(fields, BUILTIN_MODELS.get, 10_000)
    for worker in range(workers):
        WorkerRegistry(jobs.backend).check_in(str(worker), WorkerStatus())
    for owner in range(6):
        submit_record(jobs, new_record("attack", str(owner), request), {})
    assert len(claim_batch("0", jobs, WorkerStatus(models={request.model: READY}), {request.model: 16})) == expected


def test_the_first_worker_ties_an_evaluation_to_its_weights(jobs):
    request = resolve_evaluation({"model": "flower_cnn"}, BUILTIN_MODELS.get, 10_000)
    submit_record(jobs, new_record("evaluation", "someone", request, BUILTIN_MODELS.get, shards=3), {})
    workers = [WorkerStatus(models={"flower_cnn": READY}, fingerprints={"flower_cnn": each}) for each in "aba"]
    assert [len(claim_batch("0", jobs, worker, {})) for worker in workers] == [1, 0, 1]


def test_a_job_is_unserved_only_while_workers_run_and_none_has_its_model(jobs):
    job_id, registry, watch, notices = submit(jobs), WorkerRegistry(jobs.backend), UnservedWatch(jobs), []
    for models in ({"other": READY}, {"inception_v3": LOADING}, {}, None):
        registry.check_out("0") if models is None else registry.check_in("0", WorkerStatus(models=models))
        watch.look()
        notices.append(jobs.backend.store.get(job_id).notice)
    assert notices == ["No running worker serves inception_v3.", None] * 2
