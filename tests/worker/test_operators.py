"""The service while models change, workers differ, keys compete and machines sleep."""

import shutil
import time

import psutil
import pytest

from greenfly.jobs.stores.sqlite import SqliteStore
from greenfly_models.sources.builtin import builtin_weights
from tests.conftest import FAULTY_MODELS
from tests.support.faulty_models import BREAKS_THE_DEVICE
from tests.support.photos import jpeg
from tests.support.service import ENDLESS, QUICK, evaluate, marked, unlabelled
from tests.support.stack import wait_until

pytestmark = pytest.mark.slow
LATER = {"Prefer": "respond-async"}


def model_list(folder, **weights):
    folder.mkdir(exist_ok=True)
    for name, builtin in weights.items():
        shutil.copy(builtin_weights(builtin), folder / f"{name}.safetensors")
    entries = (f'[models.{name}]\narchitecture = "flower_cnn"\nweights = "{name}.safetensors"\n' for name in weights)
    (folder / "models.toml").write_text("".join(entries))
    return folder / "models.toml"


def test_an_evaluation_is_never_finished_on_other_weights(start_small, tmp_path):
    stack = start_small(False, models=model_list(tmp_path, mine="flower_cnn"), lease_seconds=2).ready()
    job_id = evaluate(stack, unlabelled(90), [{"attack": "bim", "steps": 3}], LATER, "mine").json()["id"]
    store = SqliteStore(stack.settings["data_dir"] / "jobs.sqlite")
    wait_until(lambda: any(shard.ended for shard in store.scan(f"shards:{job_id}")), pause=0.01)
    stack.api.kill()

    model_list(tmp_path, mine="flower_cnn_robust")
    stack.api.start()
    assert "mine with the weights" in wait_until(lambda: stack.job(job_id)["notice"])
    assert stack.attack(jpeg(), model="mine", attack="fgsm").json()["status"] == "done"
    assert stack.job(job_id)["status"] == "running"
    stack.api.kill()

    model_list(tmp_path, mine="flower_cnn")
    stack.api.start()
    job = wait_until(lambda: stack.job(job_id, wait=100))
    assert (job["status"], job["notice"]) == ("done", None)


def test_a_job_goes_to_a_worker_with_all_its_models_or_says_that_there_is_none(start_small, tmp_path):
    stack = start_small(workers=0, unserved_seconds=4)
    for name in ("first", "second"):
        stack.start_worker(models=model_list(tmp_path / name, **{name: "flower_cnn"}))
    stack.ready(workers=2)
    shared = [stack.submit(jpeg(), **QUICK, transfer_to=name) for name in ("first", "second") * 4]
    assert [stack.job(job_id, wait=60)["status"] for job_id in shared] == ["done"] * 8

    apart = stack.submit(jpeg(), model="first", transfer_to="second")
    assert wait_until(lambda: stack.job(apart)["notice"], 4) == "No running worker serves all of first, second."
    assert "waited 4 s" in stack.job(apart, wait=20)["error"]["detail"]


def test_keys_take_turns_and_a_cheap_evaluation_goes_first(start_small):
    stack = start_small(False, api_keys="first-key,second-key").ready()
    stack.under_way(endless := stack.submit(jpeg(), **ENDLESS))
    assert evaluate(stack, unlabelled(2), [{"attack": "fgsm"}]).json()["status"] == "done"

    other = {"Authorization": "Bearer second-key"}
    rival = stack.attack(jpeg(), other | LATER, **ENDLESS | {"steps": 9999}).json()["id"]

    def progress():
        return [
            stack.job(endless)["progress"]["done"],
            stack.http.get(f"/jobs/{rival}", headers=other).json()["progress"]["done"],
        ]

    for _ in range(2):
        earlier = progress()
        wait_until(lambda: all(now > then for now, then in zip(progress(), earlier, strict=True)), 30)  # noqa: B023


@pytest.mark.parametrize("asleep", ["the machine", "the worker"])
def test_sleep_is_no_crash(start_small, asleep):
    stack = start_small(False, lease_seconds=2).ready()
    stack.under_way(job_id := stack.submit(jpeg(), **ENDLESS))
    sleepers = [psutil.Process(stack.api.popen.pid)] * (asleep == "the machine") + [stack.api.computing_child()]
    for _ in range(3):
        for process in sleepers:
            process.suspend()
        time.sleep(3)
        for process in sleepers:
            process.resume()
            time.sleep(0.3)
        time.sleep(1)
        stack.under_way(job_id)
    assert ("lost its worker" in stack.logs()) == (asleep == "the worker")


def test_a_batch_past_the_time_limit_is_not_run_again(start_small):
    stack = start_small(False, max_job_seconds=0.5).ready()
    (worker := stack.api.computing_child()).suspend()
    job_ids = [stack.submit(jpeg(), model="flower_cnn", attack="ddn", steps=500) for _ in range(2)]
    worker.resume()
    assert all("time limit" in stack.job(job_id, wait=30)["error"]["detail"] for job_id in job_ids)
    assert "halving" not in stack.logs()


def test_a_celery_worker_restarts_after_a_fault_of_its_device(start_small):
    stack = start_small(models=FAULTY_MODELS).ready()
    broken = stack.workers[0].computing_child()
    job_id = stack.submit(marked(BREAKS_THE_DEVICE), model="faulty", attack="fgsm")
    wait_until(lambda: "ended with status 1" in stack.logs(), 30)
    stack.http.delete(f"/jobs/{job_id}")
    assert stack.attack(jpeg(), **QUICK).json()["status"] == "done"
    assert not broken.is_running()
    assert "cannot go on" not in stack.logs()
