import io
import math
import os
import re
import shutil
import statistics
import zipfile
from pathlib import Path

import pytest
from scipy.stats import binomtest

from greenfly.schemas.builtin import FLOWER_CNN
from greenfly.schemas.evaluation_results import AttackSummary
from greenfly.schemas.parameters import Fgsm, Pgd
from greenfly.schemas.requests import AttackRequest
from greenfly_evaluation.masking import warnings
from tests.conftest import program
from tests.support.datasets import crops
from tests.support.photos import jpeg, tensor_of
from tests.support.service import evaluate, table_of, unlabelled
from tests.support.stack import Stack, wait_until

ASYNC = {"Prefer": "respond-async"}


@pytest.fixture(scope="module")
def labelled(stock):
    """Ten images, of which the first two are in the wrong folder."""
    files = {}
    for index, png in enumerate(crops(10)):
        label = (int(stock("flower_cnn")(tensor_of(png)).argmax()) + (index < 2)) % 5
        files[f"set/{FLOWER_CNN.classes[label]}/{index}.png"] = png
    return files


def test_the_figures_are_true_of_the_files(service, stock, labelled):
    attacks = [{"attack": "fgsm", "epsilon": "1/255"}, {"attack": "pgd", "norm": "l2", "epsilon": 0.2}, {}]
    reply = evaluate(service, labelled | {"set/rose/broken.jpg": jpeg()[:900]}, attacks)
    job = reply.json()
    result, rows = job["result"], table_of(service, job["result"])
    assert (reply.status_code, job["progress"], result["images"], result["clean_accuracy"]) == (
        200,
        {"done": 11, "total": 11},
        10,
        0.8,
    )
    assert [(each["file"], "truncated" in each["reason"]) for each in result["skipped"]] == [("rose/broken.jpg", True)]

    archive = zipfile.ZipFile(io.BytesIO(service.http.get(result["files"]["adversarial.zip"]).content))
    assert sorted(archive.namelist()) == sorted(row["png"] for row in rows if row["success"] == "True")
    for number, summary in enumerate(result["attacks"], 1):
        sizes = []
        for row in (row for row in rows if (row["attack_number"], row["correct"]) == (str(number), "True")):
            if row["png"]:
                image = tensor_of(archive.read(row["png"]))
                assert FLOWER_CNN.classes[stock("flower_cnn")(image).argmax()] == row["predicted_after"] != row["label"]
                sizes.append(float((image - tensor_of(labelled[f"set/{row['file']}"])).double().norm()))
        median = statistics.median(sizes + [math.inf] * (8 - len(sizes)))
        assert (summary["attacked"], summary["success_rate"]) == (8, len(sizes) / 8)
        assert summary["robust_accuracy"] == summary["curve"][-1]["accuracy"] == (8 - len(sizes)) / 10
        assert summary["mean_l2"] == (pytest.approx(statistics.mean(sizes), rel=1e-4) if sizes else None)
        assert summary["median_l2"] == (pytest.approx(median, rel=1e-4) if median < math.inf else None)
        assert summary["success_interval"] == pytest.approx(
            binomtest(len(sizes), 8).proportion_ci(method="wilson"), abs=1e-4
        )
    assert 0 < result["attacks"][1]["success_rate"] < result["attacks"][2]["success_rate"] == 1
    for threat in result["threats"]:
        fallen = {row["file"] for row in rows if float(row[f"distance_{threat['norm']}"] or "inf") <= threat["epsilon"]}
        assert threat["robust_accuracy"] == (10 - len(fallen)) / 10
        assert threat["interval"] == pytest.approx(
            binomtest(10 - len(fallen), 10).proportion_ci(method="wilson"), abs=1e-4
        )
    assert (len(result["threats"]), result["warnings"], result["provenance"]["dataset_name"]) == (2, [], "upload")

    report = service.http.get(result["files"]["report.html"]).text
    assert "80.0%" in report
    assert {source[:11] for source in re.findall(r'(?:src|href)="([^"]*)', report)} == {"data:image/"}
    assert wait_until(lambda: len([path for path in (service.files / job["id"]).iterdir() if path.is_dir()]) == 1, 5)


@pytest.mark.slow
def test_targets_are_reported_as_average_and_least_likely_case(local):
    targets = ["all", "Random: 2", "least_likely", "cat"]
    result = evaluate(local, unlabelled(4, 32), [{"target": each} for each in targets], model="cifar10_cnn").json()[
        "result"
    ]
    rows = table_of(local, result)
    tries = [[row for row in rows if row["attack_number"] == str(number) and row["success"]] for number in (1, 2, 3, 4)]
    cats = sum(row["label"] == "cat" for row in tries[2])
    assert (result["labels"], [len(each) for each in tries]) == ("model", [36, 8, 4, 4 - cats])
    assert all(row["predicted_after"] == row["target"] != row["label"] for each in tries for row in each)
    hardest = [max(float(row["l2"]) for row in tries[0] if row["file"] == f"{index}.png") for index in range(4)]
    assert result["attacks"][0]["least_likely"]["mean_l2"] == pytest.approx(statistics.mean(hardest))
    assert result["attacks"][0]["mean_l2"] == pytest.approx(statistics.mean(float(row["l2"]) for row in tries[0]))
    assert result["attacks"][2]["least_likely"] is None


@pytest.mark.slow
def test_a_defence_shows_the_unaware_attacker_beside_the_adaptive_one(local):
    attacks = [{}, {"defence": "none"}]
    defended, plain = evaluate(local, unlabelled(6), attacks, defence="blur:1").json()["result"]["attacks"]
    assert defended["unaware_success_rate"] < defended["success_rate"] == 1
    assert (plain["unaware_success_rate"], plain["clean_accuracy"]) == (None, 1)


def test_masked_gradients_raise_warnings_and_names_stay_text(local):
    names = ["=1+1.png", "<script>x.png"]
    files = dict(zip(names, crops(2), strict=True)) | {"<i>broken.png": b"?"}
    result = evaluate(local, files, [{"attack": "bim", "epsilon": 0.6}], model="masked").json()["result"]
    for words, warning in zip(["were skipped", "zero gradient", "huge ε"], result["warnings"][:3], strict=True):
        assert words in warning
    assert {row["file"] for row in table_of(local, result)} == {"'=1+1.png", "<script>x.png", "<i>broken.png"}
    assert "&lt;i&gt;broken.png" in local.http.get(result["files"]["report.html"]).text


def test_fgsm_beating_pgd_raises_a_warning():
    attacks = {"fgsm": (Fgsm(epsilon=0.1), 0.6), "pgd": (Pgd(epsilon=0.1), 0.5), "weak": (Pgd(epsilon=0.01), 0.1)}
    requests = [AttackRequest(model="any", parameters=parameters) for parameters, _ in attacks.values()]
    summaries = [
        AttackSummary.model_construct(request=request.model_dump(), success_rate=rate, unaware_success_rate=None)
        for request, (_, rate) in zip(requests, attacks.values(), strict=True)
    ]
    found = list(warnings(requests, summaries, [0] * 3, 0))
    assert [warning.partition(" at the same")[0] for warning in found] == ["Attack 1 (fgsm) beat Attack 2 (pgd)"]


@pytest.mark.parametrize(
    ("attacks", "words"),
    [
        ([], "1 to 100"),
        ([3], "objects"),
        ([{}, {"attack": "fgsm", "steps": 2}], "Attack 2: fgsm does not take 'steps'"),
        ([{"\ud800": 1, " \ud800": 1}], "given twice"),
        ([{"label": 1}], "labels come from the dataset"),
        ([{"target": "random:5"}], "1 to 4 other classes"),
        ([{"attack": "pgd", "epsilon": [[1]]}], "epsilon should be"),
    ],
)
def test_a_wrong_attack_list_is_refused(local, attacks, words):
    reply = evaluate(local, unlabelled(1), attacks)
    assert (reply.status_code, reply.json()["field"], words in reply.json()["detail"]) == (422, "attacks", True)


@pytest.mark.slow
def test_short_jobs_pass_an_evaluation_and_cancelling_stops_every_shard(service):
    job_id = evaluate(service, unlabelled(100), [{"attack": "ddn", "steps": 5000}], ASYNC).json()["id"]
    wait_until(lambda: service.job(job_id)["status"] == "running")
    assert service.attack(jpeg(), model="flower_cnn").json()["result"]["success"]
    assert service.http.post(f"/jobs/{job_id}/cancel").json()["status"] == "cancelled"
    assert service.attack(jpeg(), model="mnist_cnn", attack="ddn", steps=600).json()["status"] == "done"
    assert "greenfly_queue_depth 0.0" in service.http.get("/metrics").text
    assert sorted(path.name for path in (service.files / job_id).iterdir()) == ["dataset.zip", "manifest.json"]


def test_running_out_of_memory_halves_a_shards_batches(service):
    assert evaluate(service, unlabelled(6), ["fgsm"], model="hungry").json()["result"]["images"] == 6


@pytest.mark.slow
def test_shards_spread_over_workers_and_none_is_redone_after_a_crash(tmp_path):
    program("redis-server")
    with Stack(tmp_path, on_redis=True, workers=2, lease_seconds=3, job_ttl_seconds=4, OMP_NUM_THREADS=1) as stack:
        job_id = evaluate(stack.ready(workers=2), unlabelled(215), [{"steps": 6}], ASYNC).json()["id"]
        wait_until(lambda: all(re.search(rf"{job_id}-\d done", worker.log.read_text()) for worker in stack.workers))
        stack.workers[0].kill()
        finished = re.findall(rf"({job_id}-\d) done", stack.logs())
        result = stack.job(job_id, wait=100)["result"]
        assert (result["images"], len(table_of(stack, result))) == (215, 215)
        assert [stack.logs().count(f"{shard} running") for shard in finished] == [1] * len(finished)


@pytest.mark.slow
def test_a_shard_is_retried_through_an_outage_of_the_file_store(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "support/flaky_store.py", tmp_path / "sitecustomize.py")
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    with Stack(tmp_path, files_url=f"flaky://{tmp_path}/files", PYTHONPATH=path, batch_size=2) as stack:
        job_id = evaluate(stack.ready(), unlabelled(20), [{"attack": "ddn", "steps": 20}], ASYNC).json()["id"]
        stack.under_way(job_id)
        (tmp_path / "outage").touch()
        wait_until(lambda: "has to wait for its store" in stack.logs())
        (tmp_path / "outage").unlink()
        result = stack.job(job_id, wait=90)["result"]
    assert (result["images"], result["skipped"]) == (20, [])
