"""L2 against gradients and seconds: `lattice`, DDN as it comes, and the peers as a careful user would tune them."""

from functools import partial

from matplotlib.figure import Figure
from scipy.stats import gmean

from benchmarks.output import OUTPUT, table
from benchmarks.peers import DDN_100, adversarial_library, tuned_fmn
from benchmarks.photos import DEVICE, as_batch
from benchmarks.ratios import alternate, norm_ratio, sooner
from greenfly_models import accelerate

# Chosen on the ImageNet photos that are not reported on.
TUNED = {
    "DDN, tuned": {
        15: adversarial_library("ddn", steps=15, init_norm=0.4, γ=0.1),
        30: adversarial_library("ddn", steps=30, init_norm=0.4, γ=0.07),
    },
    "FMN, tuned, behind a rounding layer": {steps: tuned_fmn(steps) for steps in (10, 30)},
    "ALMA, tuned": {
        50: adversarial_library("alma", num_steps=50, init_lr_distance=0.07, α=0.5, check_steps=3, levels=256)
    },
}
HEADER = ["attack", "gradients", "fooled", "L2 ÷ DDN-100's", "seconds a photo", "sooner than DDN-100"]


def run(bench):
    for photos in bench.each(inception_v3=24):
        bench.greenfly(photos[:2])
        runs = {("DDN, default", 100): partial(bench.peer, attack=DDN_100)}
        runs |= {("lattice", steps): partial(bench.greenfly, steps=steps) for steps in (5, 8, 25, 100)}
        for name, budgets in TUNED.items():
            runs |= {(name, steps): partial(bench.peer, attack=attack) for steps, attack in budgets.items()}
        results, curves, rows = alternate(photos, runs), {}, []
        reference = results["DDN, default", 100]
        for (name, steps), judged in results.items():
            gradients, ratio = judged.gradients or steps, norm_ratio(judged, reference)
            rows.append((name, gradients, judged.success, ratio, judged.seconds, sooner(judged, reference)))
            if judged.fooled.all():
                curves.setdefault(name, []).append((gradients, judged.seconds, gmean(judged.ratios(reference))))
        table("frontier", HEADER, rows)
        _draw(curves, OUTPUT / "frontier.png")


def run_quality(bench):
    """Nothing is timed, so the peer gets the fast form of the same model."""
    table("quality", ["attack", "fooled", "L2 ÷ DDN-1000's"], _quality(bench))


def _quality(bench):
    for photos in bench.each(inception_v3=24):
        fast, size = accelerate(photos.model, as_batch(photos.pngs[:1])), 4 if DEVICE.type == "cpu" else 64
        reference = bench.peer(photos, adversarial_library("ddn", steps=1000), size, fast)
        for name, fields in (("`lattice`, default", {}), ("`lattice`, 100 steps", {"steps": 100})):
            judged = bench.greenfly(photos, size, **fields)
            yield name, judged.success, norm_ratio(judged, reference)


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
