"""Default `lattice` against DDN-100 and a tuned FMN, and the gradient that it is built on."""

import torch

from benchmarks.bench import TIMM_MODELS, clock
from benchmarks.output import table
from benchmarks.peers import DDN_100, tuned_fmn
from benchmarks.photos import as_batch
from benchmarks.ratios import alternate, norm_ratio, sooner
from greenfly_models import accelerate

PHOTOS = dict.fromkeys(["inception_v3", *TIMM_MODELS, "flower_cnn", "flower_cnn_robust", "cifar10_cnn"], 24)
HEADER = [
    "model",
    "photos",
    "gradients",
    "seconds",
    "sooner than DDN-100",
    "L2 ÷ its",
    "at worst",
    "sooner than FMN-30",
]


def run(bench):
    table("headline", [*HEADER, "L2 ÷ its"], _rows(bench))


def _rows(bench):
    for photos in bench.each(**PHOTOS, mnist_cnn=48, mnist_cnn_robust=48):
        yield from bench.rows(f"lattice on {photos.description.name}", _row, bench, photos)
    for photos in bench.each(inception_v3=24):
        yield from bench.rows("targeted lattice", _row, bench, photos.targeted())


def _row(bench, photos):
    """Greenfly gets one photo at a time, and the peers their best batch."""
    bench.greenfly(photos[:2])  # Choosing the peers' batch size warms them up likewise.
    runs = {
        "DDN": lambda part: bench.peer(part, DDN_100),
        "ours": bench.greenfly,
        "FMN": lambda part: bench.peer(part, tuned_fmn(30)),
    }
    ddn, ours, fmn = alternate(photos, runs).values()
    if not ours.fooled.all():
        bench.fail(photos.description.name, f"lattice fooled only {ours.success}")
    name = f"`{photos.description.name}`" + ", random target" * bool(photos.targets)
    against_ddn = sooner(ours, ddn), norm_ratio(ours, ddn), f"{ours.ratios(ddn).max():.2f}"
    return name, len(photos), ours.gradients, ours.seconds, *against_ddn, sooner(ours, fmn), norm_ratio(ours, fmn)


def run_gradient(bench):
    rows = (
        row
        for photos in bench.each(**PHOTOS)
        for row in bench.rows(f"the gradient of {photos.description.name}", _gradient_row, photos)
    )
    table("gradient", ["model", "stock ms, batch of 1", "sooner", "stock ms, batch of 8", "sooner"], rows)


def _gradient_row(photos):
    def timed(model, size):
        def run(part):
            batches = as_batch(part.pngs).repeat(size, 1, 1, 1)[: max(size, len(part) // size * size)].split(size)
            started = clock()
            for batch in batches:
                images = batch.detach().requires_grad_()
                torch.autograd.grad(model(images)[:, 0].sum(), images)
            return part.judge(part.pngs, (clock() - started) * len(part) / (size * len(batches)))

        run(photos[:1])
        return run

    fast, cells = accelerate(photos.model, as_batch(photos.pngs[:1])), []
    for size in (1, 8):
        stock, ours = alternate(photos, {"stock": timed(photos.model, size), "ours": timed(fast, size)}).values()
        cells += [1000 * stock.seconds, sooner(ours, stock)]
    return f"`{photos.description.name}`", *cells
