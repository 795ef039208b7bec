"""Every attack with its default parameters, on each of the two main models."""

from benchmarks.output import table
from greenfly.parameters import ATTACKS

SLOW = ("jsma", "cw", "deepfool", "ddn")


def run(bench):
    header = ["model", "attack", "fooled", "mean L2", "mean L0", "gradients", "seconds a photo"]
    table("defaults", header, _rows(bench))


def _rows(bench):
    for model, count, slow_count in (("inception_v3", 32, 12), ("flower_cnn", 100, 32)):
        photos = bench.photos(model, count)
        for attack in ATTACKS:
            judged = bench.greenfly(
                photos.first(bench.count(slow_count)) if attack in SLOW else photos, 16, attack=attack
            )
            l2, l0 = (judged.norms[norm][judged.fooled].mean() for norm in ("l2", "l0"))
            yield f"`{model}`", f"`{attack}`", judged.success, l2, l0, judged.gradients, judged.seconds
