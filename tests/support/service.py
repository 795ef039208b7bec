"""Requests that several tests send to a running service."""

import csv
import io
import json

from tests.support.datasets import crops, zipped
from tests.support.photos import jpeg, photo, saved

QUICK = {"model": "flower_cnn", "attack": "fgsm"}
ENDLESS = {"model": "flower_cnn", "attack": "cw", "search_steps": 9, "steps": 10_000}


def marked(colour):
    image = photo().resize((128, 128))
    image.putpixel((0, 0), colour)
    return saved(image)


def queue_behind_a_blocker(stack, uploads, **fields):
    """So that they all wait at once, and share a batch."""
    blocker = stack.submit(jpeg(), attack="pgd", steps=50)
    stack.under_way(blocker)
    job_ids = [stack.submit(upload, **fields) for upload in uploads]
    stack.http.delete(f"/jobs/{blocker}")
    return job_ids


def evaluate(stack, files, attacks, headers=None, model="flower_cnn", **fields):
    data = {"model": model, "attacks": json.dumps(attacks)} | fields
    return stack.http.post("/evaluations", files={"dataset": zipped(files)}, data=data, headers=headers)


def unlabelled(count, side=128):
    return {f"{index}.png": png for index, png in enumerate(crops(count, side))}


def table_of(stack, result):
    return list(csv.DictReader(io.StringIO(stack.http.get(result["files"]["images.csv"]).content.decode("utf-8-sig"))))


def assert_problem(reply, status, words):
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/problem+json")
    assert words in reply.json()["detail"]
