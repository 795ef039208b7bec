"""One suite for both stores, through real processes."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.faulty_models import RAISES
from tests.support.photos import jpeg
from tests.support.service import ENDLESS, QUICK, marked, queue_behind_a_blocker
from tests.support.stack import wait_until


@pytest.fixture
def endless(service):
    job_id = service.submit(jpeg(), **ENDLESS)
    service.under_way(job_id)
    yield job_id
    service.http.delete(f"/jobs/{job_id}")


@pytest.mark.parametrize("prefer", ["respond-async", "wait=1", "Respond-Async, wait=0"])
def test_an_unfinished_job_is_a_202_to_follow(service, prefer):
    reply = service.attack(jpeg(), {"Prefer": prefer}, **ENDLESS)
    assert (reply.status_code, reply.json()["result"], reply.json()["expires_at"]) == (202, None, None)
    assert service.http.get(reply.headers["Location"]).json()["id"] == reply.json()["id"]
    assert service.http.get(f"{reply.headers['Location']}/adversarial.png").status_code == 404
    assert service.http.delete(reply.headers["Location"]).status_code == 204


def test_short_jobs_pass_a_long_one_which_then_goes_on(service, endless):
    assert service.attack(jpeg(), model="flower_cnn").json()["result"]["success"]
    assert service.attack(jpeg(), model="mnist_cnn", attack="ddn").json()["status"] == "done"
    assert service.http.post("/predict", files={"image": jpeg()}).status_code == 200
    so_far = service.job(endless)["progress"]["done"]
    assert wait_until(lambda: service.job(endless)["progress"]["done"] > so_far)


def test_cancelling_frees_the_worker(service, endless):
    waiting, next_one = service.submit(jpeg(), **ENDLESS), service.submit(jpeg(), **ENDLESS)
    for job_id in (waiting, endless):
        assert service.http.post(f"/jobs/{job_id}/cancel").json()["status"] == "cancelled"
    assert service.under_way(next_one)
    service.http.delete(f"/jobs/{next_one}")
    assert (service.job(endless)["status"], service.job(endless)["result"]) == ("cancelled", None)


def test_cancelling_an_ended_job_changes_nothing(service):
    job = service.attack(jpeg(), **QUICK).json()
    assert service.http.post(f"/jobs/{job['id']}/cancel").json() == job


def test_deleting_removes_the_job_and_its_files(service):
    job = service.attack(jpeg(), **QUICK).json()
    assert (service.files / job["id"]).exists()
    assert service.http.delete(f"/jobs/{job['id']}").status_code == 204
    assert not (service.files / job["id"]).exists()
    for link in (f"/jobs/{job['id']}", job["result"]["files"]["adversarial.png"]):
        assert service.http.get(link).status_code == 404


def test_a_prediction_leaves_nothing_behind(service):
    before = set(service.files.glob("*")), service.http.get("/jobs").json()
    service.http.post("/predict", files={"image": jpeg()}, data={"model": "flower_cnn"}).raise_for_status()
    assert wait_until(lambda: set(service.files.glob("*")) <= before[0], 5)
    assert service.http.get("/jobs").json() == before[1]


@pytest.mark.slow
def test_events_report_progress_until_the_end(service):
    job_id = service.submit(jpeg(), model="flower_cnn", attack="ddn", steps=200)
    with service.http.stream("GET", f"/jobs/{job_id}/events") as stream:
        assert stream.headers["content-type"].startswith("text/event-stream")
        jobs = [json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:")]
    done = [job["progress"]["done"] for job in jobs]
    assert done == sorted(done)
    assert any(0 < steps < 200 for steps in done)
    assert (jobs[-1]["status"], done[-1], jobs[-1]["result"]["success"]) == ("done", 200, True)


def test_jobs_are_listed_newest_first_in_pages(service):
    job_ids = [service.attack(jpeg(), **QUICK).json()["id"] for _ in range(4)]
    first = service.http.get("/jobs?limit=2").json()
    second = service.http.get(first["next"]).json()
    assert [job["id"] for job in first["jobs"] + second["jobs"]] == job_ids[::-1]


def test_retries_with_one_key_make_one_job(service):
    key, before = {"Idempotency-Key": "once"}, set(service.files.glob("*"))
    with ThreadPoolExecutor(6) as threads:
        job_ids = set(threads.map(lambda _: service.attack(jpeg(), key, **QUICK).json()["id"], range(6)))
    assert len(job_ids) == 1
    assert service.attack(jpeg("coffee"), key, **QUICK).status_code == 422
    assert service.attack(jpeg(), key, **QUICK, epsilon=0.1).status_code == 422
    assert {path.name for path in set(service.files.glob("*")) - before} == job_ids


@pytest.mark.slow
def test_batched_jobs_keep_their_own_targets(service):
    blocker = service.submit(jpeg(), attack="pgd", steps=50)
    service.under_way(blocker)
    job_ids = [service.submit(jpeg(), model="flower_cnn", target=target) for target in range(5)]
    service.http.delete(f"/jobs/{blocker}")
    results = [service.job(job_id, wait=60)["result"] for job_id in job_ids]
    assert [result["after"][0]["index"] for result in results] == list(range(5))
    assert len({result["seconds"] for result in results}) == 1


def test_an_error_fails_only_the_job_that_caused_it(service):
    job_ids = queue_behind_a_blocker(service, [jpeg(), marked(RAISES), jpeg()], model="faulty", attack="fgsm")
    jobs = [service.job(job_id, wait=60) for job_id in job_ids]
    assert [job["status"] for job in jobs] == ["done", "failed", "done"]
    assert "a faulty image" in jobs[1]["error"]["detail"]


def test_running_out_of_memory_halves_the_batch(service):
    job_ids = queue_behind_a_blocker(service, [jpeg()] * 6, model="hungry", attack="fgsm")
    assert [service.job(job_id, wait=60)["status"] for job_id in job_ids] == ["done"] * 6
    assert "RuntimeError; halving the batch" in service.logs()


def test_metrics_count_outcomes_and_times(service):
    def read():
        families = text_string_to_metric_families(service.http.get("/metrics").text)
        return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}

    before = read()
    job = service.attack(jpeg(), **QUICK).json()
    growth = {key: value - before[key] for key, value in read().items()}
    assert growth["greenfly_jobs_total", "attack", "done"] == 1
    assert growth["greenfly_job_run_seconds_count",] == growth["greenfly_job_wait_seconds_count",] == 1
    assert growth["greenfly_job_run_seconds_sum",] >= job["result"]["seconds"]
    assert (before["greenfly_queue_depth",], before["greenfly_workers_ready",]) == (0, 1)
    assert f"job={job['id']} running" in service.logs()


@pytest.mark.slow
def test_two_api_processes_share_one_redis(distributed):
    api, url = distributed.start_api()
    wait_until(lambda: httpx.get(f"{url}/healthz"))
    job_id = distributed.submit(jpeg(), model="flower_cnn")
    job = httpx.get(f"{url}/jobs/{job_id}", headers={"Prefer": "wait=30"}, timeout=40).json()
    assert job["result"]["images"]["adversarial"].startswith("data:image/png")
    assert api.stop() == 0
