"""`auto` against the authors' standard AutoAttack, on models that keep some of their images."""

from benchmarks.bench import clock
from benchmarks.output import table
from benchmarks.peers import autoattack
from benchmarks.photos import as_batch, as_pngs
from benchmarks.ratios import alternate, sooner
from greenfly_attacks import attack

IMAGES = {
    "mnist_linf": 500,
    "mnist_cnn_robust": 500,
    "mnist_masked": 500,
    "cifar10_cnn_robust": 500,
    "flower_cnn_robust": 100,
}
BUDGETS = {  # Levels in L∞, and L2.
    "mnist_linf": (76, 2.0),
    "mnist_cnn_robust": (40, 2.0),
    "mnist_masked": (26, 1.5),
    "cifar10_cnn_robust": (8, 0.5),
    "flower_cnn_robust": (8, 3.0),
}
HEADER = ["model", "threat", "images", "AutoAttack leaves", "`auto` leaves", "only it fooled", "only we"]


def run(bench):
    rows = (
        row
        for photos in bench.each(**IMAGES)
        for norm in ("linf", "l2")
        for row in bench.rows(f"auto in {norm} on {photos.description.name}", _row, bench, photos, norm)
    )
    table("auto", [*HEADER, "its seconds", "ours", "sooner"], rows)


def _row(bench, photos, norm):
    levels, l2 = BUDGETS[photos.description.name]
    epsilon, threat = (levels / 255, f"L∞ {levels}/255") if norm == "linf" else (l2, f"L2 {l2:g}")
    peer = autoattack(norm, epsilon, len(photos.description.classes))

    def with_auto(part):
        images, started = as_batch(part.pngs), clock()
        found = attack(part.model, images, "auto", labels=part.labels, norm=norm, epsilon=epsilon)
        seconds = clock() - started
        bench.check_claims(part, judged := part.judge(as_pngs(found.images), seconds), found.success.tolist())
        return judged

    ours, theirs = alternate(
        photos, {"ours": with_auto, "theirs": lambda part: bench.peer(part, peer, len(part))}
    ).values()
    left = (f"{1 - each.fooled.mean():.1%}" for each in (theirs, ours))
    alone = (theirs.fooled & ~ours.fooled).sum(), (ours.fooled & ~theirs.fooled).sum()
    times = theirs.seconds, ours.seconds, sooner(ours, theirs)
    return f"`{photos.description.name}`", threat, len(photos), *left, *alone, *times
