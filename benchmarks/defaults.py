"""Every attack in a norm that needs more than labels, with its default parameters, on each of the two main models."""

import math

from benchmarks.output import table
from greenfly.schemas.parameters import ATTACKS

SLOW = ("jsma", "cw", "deepfool", "ddn", "square", "fmn", "sigma_zero")


def run(bench):
    header = ["model", "attack", "fooled", "mean L2", "mean L0", "gradients", "seconds a photo"]
    table("defaults", header, _rows(bench))


def _rows(bench):
    for photos in bench.each(inception_v3=32, flower_cnn=96):
        model = photos.description.name
        for attack in (name for name, declared in ATTACKS.items() if declared.needs != "labels" and name != "patch"):
            judged = bench.greenfly(
                photos[: math.ceil(len(photos) / 4)] if attack in SLOW else photos, 16, attack=attack
            )
            l2, l0 = (judged.norms[norm][judged.fooled].mean() for norm in ("l2", "l0"))
            yield f"`{model}`", f"`{attack}`", judged.success, l2, l0, judged.gradients, judged.seconds
