"""What the client, the command line and evaluations add to the bare attack."""

import io
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib import import_module
from unittest.mock import patch

import psutil

import greenfly
from benchmarks.bench import clock
from benchmarks.output import table
from benchmarks.photos import as_batch, mnist_test_set
from greenfly.imaging.pixels import encode_png
from greenfly.settings import Settings
from greenfly_attacks import attack
from greenfly_cli.local import LocalModels
from greenfly_cli.main import app
from greenfly_models import accelerate
from greenfly_models.cache import ModelCache
from greenfly_models.devices import keep_freed_memory
from tests.support.datasets import zipped
from tests.support.stack import GREENFLY


def run(bench):
    keep_freed_memory()  # As the commands do. It cannot be undone, so the peers have to run before this.
    table("interfaces", ["model", "photos", "interface", "seconds", "added to the bare attack"], _times(bench))
    table("evaluation-memory", ["images", "peak MB", "seconds"], _evaluation_memory(bench))


def _timed(work):
    time.sleep(0.05)  # Until this process's OpenMP threads stop spinning.
    started = clock()
    work()
    return clock() - started


def _times(bench):
    for name, count, batch_size, repeats in (
        ("inception_v3", 1, 1, 5),
        ("inception_v3", 24, 4, 1),
        ("flower_cnn", 200, 16, 1),
    ):
        yield from _compare(bench, bench.photos(name, count), batch_size, repeats)


def _compare(bench, photos, batch_size, repeats):
    name, images = photos.description.name, as_batch(photos.pngs)
    model, client = accelerate(bench.stock(name), images), greenfly.Client(bench.stack.url)
    (folder := bench.folder / f"{name}-{len(photos)}").mkdir()
    paths = [folder / f"{index}.png" for index in range(len(photos))]
    for path, png in zip(paths, photos.pngs, strict=True):
        path.write_bytes(png)

    def command(*words):
        app([*map(str, words), "--model", name, "--overwrite", "-o", f"{folder}-out"], standalone_mode=False)

    def with_client():
        with ThreadPoolExecutor(16) as threads:
            list(threads.map(lambda path: client.attack(path, model=name), paths))

    ways = {
        "library: the bare attack": lambda: [attack(model, batch) for batch in images.split(batch_size)],
        "`Client.attack`": with_client,
        "`greenfly attack`": lambda: command("attack", folder),
    }
    if len(photos) > 1:
        ways["`greenfly evaluate`"] = lambda: command("evaluate", folder, "--attack", "lattice")
    attack(model, images[:batch_size], "fgsm")
    with _started_up(name, images[:batch_size]):
        seconds = {way: min(_timed(work) for _ in range(repeats)) for way, work in ways.items()}
        bare = seconds["library: the bare attack"] = (
            seconds["library: the bare attack"] + min(_timed(ways["library: the bare attack"]) for _ in range(repeats))
        ) / 2
    for way, taken in seconds.items():
        yield f"`{name}`", len(photos), way, taken, f"{taken / bare - 1:+.0%}"


@contextmanager
def _started_up(name, images):
    """The commands then find their model loaded and warm, and print nothing."""
    models = ModelCache(Settings())
    attack(models.get(name).network, images, "fgsm")
    import_module("matplotlib.figure")
    with patch.object(LocalModels, "cache", models), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        yield


def _evaluation_memory(bench):
    images, labels = mnist_test_set(bench.data)
    for count in (1000, 10_000):
        archive = bench.folder / f"mnist-{count}.zip"
        archive.write_bytes(zipped({f"{labels[i]}/{i}.png": encode_png(images[i]) for i in range(count)}))
        words = ["evaluate", archive, "--model", "mnist_cnn", "--attack", "fgsm", "-o", bench.folder / f"mnist-{count}"]
        started, peak = clock(), 0
        process = psutil.Popen([GREENFLY, *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
        assert process.returncode == 0
        yield f"{count:,}", round(peak / 2**20), clock() - started
