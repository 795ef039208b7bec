"""No accepted job is lost: real processes are killed, restarted and starved."""

import os
import signal
import time

import numpy as np
import pytest
import redis

from tests.conftest import FAULTY_MODELS
from tests.support.datasets import zipped
from tests.support.faulty_models import KILLS
from tests.support.photos import jpeg
from tests.support.service import ENDLESS, QUICK, marked, queue_behind_a_blocker, unlabelled
from tests.support.stack import free_port, wait_until

FEW_SECONDS = {"model": "flower_cnn", "attack": "ddn", "steps": 300}


def with_jobs_queued_and_running(stack):
    job_ids = [stack.submit(jpeg(), **FEW_SECONDS | {"steps": 300 + extra}) for extra in range(2)]
    stack.under_way(job_ids[0])
    return job_ids


def assert_all_done_once(stack, job_ids):
    wait_until(lambda: stack.http.get("/jobs").status_code == 200)
    for job_id in job_ids:
        job = stack.job(job_id, wait=90)
        assert (job["status"], job["result"]["success"]) == ("done", True)
        assert stack.http.get(job["result"]["files"]["adversarial.png"]).status_code == 200
        assert len(list((stack.files / job_id).glob("*/adversarial.png"))) == 1


@pytest.mark.slow
def test_another_worker_finishes_a_killed_workers_job(start):
    stack = start(workers=2, OMP_NUM_THREADS=1).ready(workers=2)
    job_id = stack.submit(jpeg(), **FEW_SECONDS)
    stack.under_way(job_id)
    next(worker for worker in stack.workers if job_id in worker.log.read_text()).kill()
    assert stack.job(job_id, wait=30)["status"] == "done"
    assert_all_done_once(stack, [job_id])
    assert stack.logs().count(f"job={job_id} done") == 1


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["redis", "api"])
def test_jobs_survive_a_restart_of_one_part(start, victim):
    stack = start().ready()
    job_ids = with_jobs_queued_and_running(stack)
    getattr(stack, victim).kill()
    time.sleep(3)
    getattr(stack, victim).start()
    assert_all_done_once(stack, job_ids)
    assert stack.attack(jpeg(), **QUICK).json()["status"] == "done"


@pytest.mark.slow
def test_jobs_survive_a_restart_of_everything(start, on_redis):
    stack = start(on_redis, lease_seconds=3).ready()
    earlier = stack.attack(jpeg(), inline=True, **QUICK).json()
    job_ids = with_jobs_queued_and_running(stack)
    for process in stack.processes:
        process.kill()
    for process in stack.processes:
        process.start()
    assert_all_done_once(stack, job_ids)
    assert stack.http.get(f"/jobs/{earlier['id']}").json() == earlier


@pytest.mark.slow
def test_a_clean_shutdown_hands_running_jobs_back(start, on_redis):
    stack = start(on_redis, lease_seconds=600).ready()
    job_id, process = stack.submit(jpeg(), **ENDLESS), stack.workers[0] if on_redis else stack.api
    stack.under_way(job_id)
    assert process.stop() == 0
    assert f"job={job_id} queued\n" in process.log.read_text()
    assert "Traceback" not in stack.logs()
    process.start()
    assert stack.under_way(job_id)


@pytest.mark.slow
def test_a_worker_does_not_outlive_its_supervisor(start):
    stack = start(on_redis=False).ready()
    child = stack.api.computing_child()
    os.kill(stack.api.popen.pid, signal.SIGKILL)
    assert wait_until(lambda: not child.is_running() or child.status() == "zombie", 10)


@pytest.mark.slow
def test_a_job_that_kills_its_worker_fails_and_harms_no_other(start, on_redis):
    stack = start(on_redis, models=FAULTY_MODELS).ready()
    paused = stack.submit(jpeg(), **ENDLESS)
    stack.under_way(paused)
    job_ids = queue_behind_a_blocker(stack, [jpeg(), marked(KILLS), jpeg()], model="faulty", attack="fgsm")
    jobs = [stack.job(job_id, wait=110) for job_id in job_ids]
    assert [job["status"] for job in jobs] == ["done", "failed", "done"]
    assert "died 3 times" in jobs[1]["error"]["detail"]
    assert stack.logs().count(f"job={job_ids[1]} running") == 1 + 3  # In its batch, then alone.
    assert stack.under_way(paused)


@pytest.mark.slow
def test_a_job_whose_message_was_lost_still_runs(start):
    stack = start().ready()
    child = stack.workers[0].computing_child()
    broker = redis.Redis.from_url(stack.settings["redis_url"])
    child.suspend()
    wait_until(lambda: broker.info("clients")["blocked_clients"] == 0)
    job_id = stack.submit(jpeg(), **QUICK)
    assert broker.delete("greenfly") == 1
    child.resume()
    assert stack.job(job_id, wait=20)["status"] == "done"


@pytest.mark.slow
def test_with_no_worker_or_no_redis_the_api_says_so(start):
    stack = start(workers=0)
    assert "No worker" in wait_until(lambda: stack.http.get("/readyz")).json()["detail"]
    assert stack.http.post("/predict", files={"image": jpeg()}).status_code == 503
    assert stack.job(stack.submit(jpeg(), **QUICK))["status"] == "queued"
    for silence in (lambda: stack.redis.popen.send_signal(signal.SIGSTOP), stack.redis.kill):
        silence()
        for reply in (stack.attack(jpeg(), **QUICK), stack.http.get("/readyz")):
            assert (reply.status_code, reply.headers["Retry-After"]) == (503, "2")
            assert "Redis" in reply.json()["detail"]
        assert stack.http.get("/healthz").status_code == 200
    stack.redis.start()
    assert len(wait_until(lambda: stack.http.get("/jobs").json().get("jobs"))) == 1


@pytest.mark.slow
def test_a_full_disk_gives_a_clear_error_and_no_half_written_result(start, mount):
    small_disk = mount(1)
    stack = start(on_redis=False, files_url=small_disk).ready()
    job_id = stack.submit(jpeg(), **FEW_SECONDS)
    room = os.statvfs(small_disk)
    (small_disk / "filler").write_bytes(bytes(room.f_bavail * room.f_frsize - 8192))

    refusal, job = stack.attack(jpeg(), **QUICK), stack.job(job_id, wait=60)
    assert (refusal.status_code, job["status"], job["result"]) == (507, "failed", None)
    assert "disk is full" in refusal.json()["detail"]
    assert "disk is full" in job["error"]["detail"]
    assert {path.name for path in small_disk.rglob("*")} == {"filler", job_id, "original.png"}
    (small_disk / "filler").unlink()
    assert stack.attack(jpeg(), **QUICK).json()["status"] == "done"


@pytest.mark.slow
def test_a_failed_download_leaves_the_other_models_usable(start, tmp_path):
    stack = start(on_redis=False, HF_HOME=tmp_path / "empty", HF_ENDPOINT=f"http://127.0.0.1:{free_port()}")
    assert wait_until(lambda: stack.attack(jpeg(), **QUICK)).json()["status"] == "done"
    refusal = stack.ready().attack(jpeg())
    assert refusal.status_code == 503
    assert "download of timm/inception_v3.tv_in1k" in refusal.json()["detail"]
    assert stack.http.get("/models/inception_v3").json()["status"] == "failed"


@pytest.mark.slow
def test_the_time_limit_and_expiry(start, on_redis):
    stack = start(on_redis, max_job_seconds=1, job_ttl_seconds=1).ready()
    job = stack.attack(jpeg(), **ENDLESS).json()
    assert (job["status"], "time limit of 1 s" in job["error"]["detail"]) == ("failed", True)
    assert wait_until(lambda: not (stack.files / job["id"]).exists(), 10)
    assert stack.http.get(f"/jobs/{job['id']}").status_code == 404


@pytest.mark.slow
def test_a_universal_fit_goes_on_from_its_checkpoint_after_a_crash(start_small):
    stack = start_small(False).ready()
    form = {"files": {"dataset": zipped(unlabelled(8))}, "data": {"model": "flower_cnn", "steps": 100_000}}
    job_id = stack.http.post("/universal", headers={"Prefer": "respond-async"}, **form).json()["id"]
    wait_until(lambda: (stack.files / job_id / "checkpoint-1.npz").exists())
    saved = int(np.load(stack.files / job_id / "checkpoint-0.npz")["step"])
    stack.api.computing_child().kill()
    wait_until(lambda: stack.job(job_id)["status"] == "queued")
    assert stack.under_way(job_id) > saved > 5
    assert stack.http.post(f"/jobs/{job_id}/cancel").json()["status"] == "cancelled"
