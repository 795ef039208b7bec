"""L2 against gradients and seconds: `lattice`, DDN as it comes, and the peers as a careful user would tune them."""

import numpy as np
from matplotlib.figure import Figure

from benchmarks.output import OUTPUT, table
from benchmarks.peers import adversarial_library, behind_rounding
from benchmarks.photos import DEVICE, as_batch
from greenfly_models import accelerate

DDN = adversarial_library("ddn", steps=100)
# Chosen on the ImageNet photos that are not reported on.
TUNED = {
    "DDN, tuned": {
        15: adversarial_library("ddn", steps=15, init_norm=0.4, γ=0.1),
        30: adversarial_library("ddn", steps=30, init_norm=0.4, γ=0.07),
    },
    "FMN, tuned, behind a rounding layer": {
        steps: behind_rounding(adversarial_library("fmn", norm=2, steps=steps, γ_init=0.3)) for steps in (10, 30)
    },
    "ALMA, tuned": {
        50: adversarial_library("alma", num_steps=50, init_lr_distance=0.07, α=0.5, check_steps=3, levels=256)
    },
}
HEADER = ["attack", "gradients", "fooled", "L2 ÷ DDN-100's", "seconds a photo", "sooner than DDN-100"]


def run(bench):
    photos, curves = bench.photos("inception_v3", 8), {}
    table("frontier", HEADER, _untargeted(bench, photos, curves))
    _draw(curves, OUTPUT / "frontier.png")


def run_headline(bench):
    """The default attack against DDN-100, on each kind of network and targeted."""
    for photos in bench.each(inception_v3=12):
        table("headline", HEADER, _against_ddn(bench, photos, alone=2))
        table("headline-targeted", HEADER, _against_ddn(bench, photos.first(bench.count(6)).targeted()))
    for photos in bench.each(resnet18=12, vit_tiny=12, flower_cnn=24, flower_cnn_robust=24, mnist_cnn_robust=48):
        table(f"headline-{photos.description.name}", HEADER, _against_ddn(bench, photos))


def run_quality(bench):
    """The same L2 ratios on more photos. Nothing is timed, so the peer gets the fast form of the same model."""
    table("quality", ["attack", "fooled", "L2 ÷ DDN-100's", "median of that", "÷ DDN-1000's"], _quality(bench))


def _quality(bench):
    photos = bench.photos("inception_v3", 32)
    fast, size = accelerate(photos.model, as_batch(photos.pngs[:1])), 4 if DEVICE.type == "cpu" else 64
    reference = bench.peer(photos, DDN, size, fast)
    few = photos.first(4) if DEVICE.type == "cpu" else photos
    thousand = bench.peer(few, adversarial_library("ddn", steps=1000), size, fast)
    for name, judged in (
        ("`lattice`, default", bench.greenfly(photos, size)),
        ("`lattice`, 100 steps", bench.greenfly(photos, size, steps=100)),
        ("adversarial-library's DDN-1000", thousand),
    ):
        median = np.median(judged.norms["l2"] / reference.norms["l2"][: len(judged.fooled)])
        yield name, judged.success, judged.over(reference), float(median), judged.over(thousand)


def _row(name, gradients, judged, reference, timed=True):
    times = (judged.seconds, f"{reference.seconds / judged.seconds:.1f}×") if timed else (None, None)
    return (
        name,
        round(gradients, 1) if gradients % 1 else int(gradients),
        judged.success,
        judged.over(reference),
        *times,
    )


def _against_ddn(bench, photos, alone=0):
    """Greenfly runs before and after the peer and its two times are averaged, as a machine's speed drifts."""
    bench.greenfly(photos.first(2))  # Choosing the peer's batch size warms it up likewise.
    ours, reference = bench.greenfly(photos), bench.peer(photos, DDN)
    singly = alone and bench.peer(photos.first(alone), DDN, 1)
    ours.seconds = (ours.seconds + bench.greenfly(photos).seconds) / 2
    yield _row(f"adversarial-library's DDN, batches of {bench.best_batch_size(photos)}", 100, reference, reference)
    yield _row("`lattice`, default, one photo at a time", ours.gradients, ours, reference)
    if singly:
        yield _row("adversarial-library's DDN, one photo at a time", 100, singly, reference)
        yield "`lattice` against that", None, None, None, None, f"{singly.seconds / ours.seconds:.1f}×"
    return ours, reference


def _untargeted(bench, photos, curves):
    default, reference = yield from _against_ddn(bench, photos)

    def point(name, gradients, judged):
        if judged.fooled.all():
            curves.setdefault(name, []).append((gradients, judged.seconds, judged.over(reference)))
        return _row(name, gradients, judged, reference)

    point("DDN, default", 100, reference)
    point("lattice", default.gradients, default)
    for steps in (5, 25, 100):
        judged = bench.greenfly(photos, steps=steps)
        yield point("lattice", judged.gradients, judged)
    for name, budgets in TUNED.items():
        for gradients, attack in budgets.items():
            yield point(
                name,
                gradients,
                bench.peer(photos, attack, bench.best_batch_size(photos)),
            )


def _draw(curves, path):
    figure = Figure(figsize=(10, 4), layout="constrained")
    for column, (axes, label) in enumerate(
        zip(figure.subplots(1, 2, sharey=True), ("gradients", "seconds a photo"), strict=True)
    ):
        for name, points in curves.items():
            axes.plot(*zip(*sorted((point[column], point[2]) for point in points), strict=True), "o-", label=name)
        axes.axhline(1, color="grey", linewidth=0.6)
        axes.set(xscale="log", xlabel=label)
        axes.xaxis.set_major_formatter("{x:g}")
    figure.axes[0].set(ylabel="L2 ÷ DDN-100's, geometric mean")
    figure.axes[0].legend(loc="upper left", fontsize=8)
    figure.suptitle("Inception v3, untargeted: runs whose every PNG fooled the model")
    figure.savefig(path, dpi=90)
