"""Many clients, on a real Redis, while workers are killed at random. Exits non-zero if a job is lost or repeated."""

import argparse
import random
import re
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import redis

from tests.support.photos import jpeg
from tests.support.service import evaluate, unlabelled
from tests.support.stack import Stack, wait_until

MAX_MEMORY_GROWTH = 1.25

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--jobs", type=int, default=2000)
parser.add_argument("--clients", type=int, default=50)
parser.add_argument("--seconds-between-kills", type=float, default=12)
arguments = parser.parse_args()


def one_job(stack, number):
    if number == arguments.jobs // 10:  # Of several shards, so that kills and other jobs fall among them.
        job = evaluate(stack, unlabelled(180), [{"attack": "pgd"}], {"Prefer": "respond-async"}).json()
        job = wait_until(lambda: (now := stack.job(job["id"], wait=5))["expires_at"] and now, 1800)
        whole = job["result"] and job["result"]["images"] == 180
        return job["id"], job["status"] if whole else f"an evaluation ended {job['status']}: {job['error']}"
    fields = {"model": "flower_cnn", "attack": "fgsm"} if number % 2 else {"model": "cifar10_cnn"}
    job = stack.attack(jpeg(), {"Prefer": "wait=110"}, **fields).raise_for_status().json()
    if job["status"] == "done":
        stack.http.get(job["result"]["files"]["adversarial.png"]).raise_for_status()
    return job["id"], job["status"]


def kill_workers(stack, finished, kills):
    """The first worker is spared, so that its memory can be followed from start to end."""
    draw = random.Random(0)
    while not finished.wait(draw.uniform(0.5, 1.5) * arguments.seconds_between_kills):
        kills.append(victim := draw.choice(stack.workers[1:]))
        victim.kill()
        victim.start()


def watch_memory(processes, finished, samples):
    while not finished.wait(1):
        samples.append([process.memory_info().rss / 2**20 for process in processes])


with (
    tempfile.TemporaryDirectory() as folder,
    Stack(folder, True, 3, job_ttl_seconds=20, OMP_NUM_THREADS=1) as stack,
):
    stack.ready(workers=3)
    watched = {
        "API": psutil.Process(stack.api.popen.pid),
        "spared worker": stack.workers[0].computing_child(),
    }
    finished, kills, samples, started = threading.Event(), [], [], time.monotonic()
    with ThreadPoolExecutor(arguments.clients + 2) as threads:
        chores = [
            threads.submit(kill_workers, stack, finished, kills),
            threads.submit(watch_memory, watched.values(), finished, samples),
        ]
        try:
            statuses = dict(threads.map(lambda number: one_job(stack, number), range(arguments.jobs)))
        finally:
            finished.set()
    for chore in chores:
        chore.result()
    seconds = time.monotonic() - started
    counted = re.search(r'kind="attack",outcome="done"} (\S+)', stack.http.get("/metrics").text)[1]
    logged = Counter(re.findall(r"job=([\w-]+) done", stack.logs()))
    with suppress(TimeoutError):
        wait_until(lambda: not any(stack.files.iterdir()), 60)
    records = redis.Redis.from_url(stack.settings["redis_url"]).keys("greenfly:job:*")

    faults = {
        "not done": arguments.jobs - list(statuses.values()).count("done"),
        "answered twice": int(float(counted)) >= arguments.jobs or sum(times > 1 for times in logged.values()),
        "folders left after expiry": len(list(stack.files.iterdir())),
        "records left after expiry": len(records),
    }
    recovered = stack.logs().count("lost its worker")
    print(f"{len(statuses)} jobs in {seconds:.0f} s; {len(kills)} workers killed, {recovered} jobs recovered")
    for column, name in enumerate(watched):
        half = len(samples) // 2
        early, late = (max(row[column] for row in part) for part in (samples[:half], samples[half:]))
        print(f"{name}: peak {early:.0f} MB in the first half, {late:.0f} MB in the second")
        faults[f"{name} grew"] = late > MAX_MEMORY_GROWTH * early
    print(faults, Counter(statuses.values()))
sys.exit(any(faults.values()))
