"""What release 0.1.0 stored still opens. That release wrote `version_1.zip`, and was killed in mid-evaluation."""

import json
import shutil
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
import redis

from greenfly_models.architectures import ConvNet
from greenfly_models.sources.builtin import builtin_weights
from greenfly_training.loop import fit
from greenfly_training.recipes import Recipe
from tests.support import tiny_training
from tests.support.stack import start_redis


@pytest.fixture
def stored(tmp_path):
    with zipfile.ZipFile(Path(tiny_training.__file__).with_name("version_1.zip")) as archive:
        archive.extractall(tmp_path)
    shutil.copy(builtin_weights("mnist_cnn"), tmp_path)  # Unchanged since that release.
    return tmp_path


def copy_to_redis(database, client):
    """Under the keys of version 1."""
    for job_id, body in database.execute("SELECT id, body FROM records"):
        client.set(f"greenfly:job:{job_id}", body)
    for job_id, index, score in database.execute("SELECT id, name, score FROM entries"):
        client.zadd(f"greenfly:index:{index}", {job_id: score})
    for topic, name, body in database.execute("SELECT topic, name, body FROM notes"):
        client.hset(f"greenfly:notes:{topic}", name, body)


def holds(now, then):
    """Whether `now` has all that `then` had."""
    if isinstance(then, dict):
        return all(holds(now[key], value) for key, value in then.items())
    return len(now) == len(then) and all(map(holds, now, then)) if isinstance(then, list) else now == then


@pytest.mark.slow
def test_jobs_weights_and_a_model_list_open_whole(stored, on_redis, start_small, request):
    settings = {"models": stored / "models.toml", "lease_seconds": 2}
    with closing(sqlite3.connect(stored / "data" / "jobs.sqlite")) as database:
        database.executescript((stored / "jobs.sql").read_text())
        if on_redis:
            server, settings["redis_url"] = start_redis(stored)
            request.addfinalizer(server.kill)
            copy_to_redis(database, redis.Redis.from_url(settings["redis_url"]))
    stack, replies = start_small(False, **settings).ready(), json.loads((stored / "replies.json").read_text())
    for earlier in replies["finished"]:
        assert holds(stack.job(earlier["id"]), earlier)
    attack, evaluation = (stack.job(job_id, wait=100)["result"] for job_id in replies["unfinished"])
    assert (len(attack["transfers"]), evaluation["images"]) == (1, 512)
    for result in (attack, evaluation, *(each["result"] for each in replies["finished"])):
        assert all(stack.http.get(link).is_success for link in result["files"].values())


def test_a_training_checkpoint_resumes(stored):
    epochs = []
    tiny_training.run(fit, ConvNet, Recipe, stored / "tiny.checkpoint", lambda done, _: epochs.append(done))
    assert epochs == pytest.approx([2.5, 3])
