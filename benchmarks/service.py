"""What the service adds to the attack: throughput, overhead, responsiveness and memory."""

import shutil
import statistics
import time
from contextlib import ExitStack

import numpy as np
import torch

from benchmarks.bench import clock
from benchmarks.output import table
from benchmarks.photos import as_batch
from greenfly.schemas.parameters import ATTACKS
from greenfly_attacks import attack
from greenfly_models import accelerate
from greenfly_models.devices import keep_freed_memory
from tests.support.stack import Stack

SHORT = {"cw": {"steps": 5, "search_steps": 1}} | {
    name: {"steps": 5} for name in ("ddn", "square", "fmn", "sigma_zero")
}


def run(bench):
    table("service", ["measure", "value"], _rows(bench))


def _rows(bench):
    photos = bench.photos("inception_v3", 24)
    yield from _memory(bench, photos)
    keep_freed_memory()  # As a worker does. This section runs last, since it cannot be undone.
    for each, size in ((photos, 4), (bench.photos("flower_cnn", 96), 16)):
        yield from _throughput(bench, each, size)
    with ExitStack() as stacks:
        stores = {"SQLite": bench.stack}
        if shutil.which("redis-server"):
            (folder := bench.folder / "redis").mkdir()
            stores["Redis"] = stacks.enter_context(Stack(folder, on_redis=True)).ready()
        for store, stack in stores.items():
            yield from _overhead(bench, stack, store, photos)
    yield from _health_under_load(bench.stack, photos)


def _throughput(bench, photos, batch_size):
    name, images = photos.description.name, as_batch(photos.pngs)
    model = accelerate(bench.stock(name), images)
    alone, served = [], []
    for _ in range(2):
        started = clock()
        for batch in images.split(batch_size):
            attack(model, batch)
        alone.append((clock() - started) / len(photos))
        served.append(bench.greenfly(photos, 16).seconds)
    yield f"`{name}`, 16 clients: throughput ÷ in process", min(alone) / min(served)


def _overhead(bench, stack, store, photos):
    """FGSM is two forward passes and a backward one. They are timed here, between the requests."""
    image = as_batch(photos.pngs[:1]).contiguous(memory_format=torch.channels_last).requires_grad_()
    model, upload = (
        accelerate(photos.model, image.detach()),
        next(bench.data.glob("imagenet/*/*")).read_bytes(),
    )
    beyond = []
    for _ in range(40):
        started = clock()
        torch.autograd.grad(model(image).sum(), image)
        model(image.detach())
        passes = clock() - started
        time.sleep(0.03)  # Until this process's OpenMP threads stop spinning.
        started = clock()
        stack.attack(upload, inline=True, attack="fgsm").raise_for_status()
        beyond.append(clock() - started - passes)
    yield f"a request's cost beyond its model passes, {store}: median ms", 1000 * statistics.median(beyond)


def _health_under_load(stack, photos):
    job_id, times = stack.submit(photos.pngs[0], attack="ddn", steps=100_000), []
    stack.under_way(job_id)
    for _ in range(500):
        started = time.perf_counter()
        stack.http.get("/healthz").raise_for_status()
        times.append(time.perf_counter() - started)
        time.sleep(0.01)
    stack.http.delete(f"/jobs/{job_id}")
    yield "`/healthz` while the worker is saturated: p99 ms", 1000 * float(np.percentile(times, 99))


def _memory(bench, photos):
    """On a new worker with only the built-in models."""
    (folder := bench.folder / "memory").mkdir()
    with Stack(folder) as stack:
        worker = stack.ready().api.computing_child()

        def peak_while(job_id, seconds):
            peak, deadline = 0, time.monotonic() + seconds
            while time.monotonic() < deadline and stack.job(job_id)["status"] in ("queued", "running"):
                peak = max(peak, worker.memory_info().rss)
                time.sleep(0.02)
            return peak / 2**20

        peaks = [
            peak_while(stack.submit(photos.pngs[0], attack=name, **SHORT.get(name, {})), 60)
            for name in ATTACKS
            if name != "transfer"
        ]
        yield "worker memory, one photo, the hungriest attack: MB", max(peaks)
        for job_id in [stack.submit(photos.pngs[0], attack="ddn", steps=5) for _ in range(9)]:
            stack.job(job_id, wait=60)  # So that the worker has held a full batch at both depths.
        for depth in (100, 1000):
            job_ids = [stack.submit(photos.pngs[0], attack="ddn", steps=20) for _ in range(depth)]
            yield f"worker memory with {depth:,} jobs queued: MB", peak_while(job_ids[-1], 6)
