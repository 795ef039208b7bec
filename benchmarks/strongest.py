"""APGD, Square, FMN and σ-zero against their peers, and every minimal attack in each norm."""

import torch

from benchmarks.bench import CONTEST
from benchmarks.output import table
from benchmarks.peers import adversarial_library, behind_rounding, fmn, with_torchattacks
from benchmarks.ratios import norm_ratio
from greenfly.schemas.requests import resolve_parameters

STEPS, QUERIES = 100, 1000
# Budgets in L∞ and L2, at which the adversarially trained models lose some of their images and keep others.
BUDGETS = {"inception_v3": (1 / 255, 1.0), "flower_cnn_robust": (8 / 255, 3.0), "mnist_cnn_robust": (40 / 255, 2.4)}
# Without gradients, a search needs more room on a large image.
SQUARE_BUDGETS = BUDGETS | {"inception_v3": (8 / 255, 15.0)}
NORMS = {"linf": ("Linf", torch.inf), "l2": ("L2", 2)}


def run(bench):
    rows = (
        row
        for photos in bench.each(inception_v3=24, flower_cnn_robust=24, mnist_cnn_robust=256)
        for contest in _contests(photos.description)
        for row in bench.contest(photos, *contest)
    )
    table("strongest", CONTEST, rows)


def _contests(model):
    for (norm, (name, order)), epsilon, wide in zip(
        NORMS.items(), BUDGETS[model.name], SQUARE_BUDGETS[model.name], strict=True
    ):
        fields = {"attack": "apgd", "norm": norm, "epsilon": epsilon, "steps": STEPS}
        peers = {
            "adversarial-library": adversarial_library("apgd", eps=epsilon, norm=order, loss_function="ce"),
            "torchattacks": with_torchattacks("APGD", norm=name, eps=epsilon, steps=STEPS),
        }
        yield fields, norm, peers
        if norm == "linf":
            peer = with_torchattacks("APGDT", norm=name, eps=epsilon, steps=STEPS, n_classes=4)
            yield fields | {"loss": "dlr", "candidates": 4}, norm, {"torchattacks": peer}
        queries = QUERIES if model.input.size < 100 else QUERIES // 4
        peer = with_torchattacks("Square", norm=name, eps=wide, n_queries=queries)
        yield {"attack": "square", "norm": norm, "epsilon": wide, "steps": queries}, norm, {"torchattacks": peer}
    for norm in ("l0", "l1", "l2", "linf"):
        ours = resolve_parameters("fmn", {"norm": norm, "steps": STEPS}, False, {})
        peer = fmn(norm, steps=STEPS, α_init=ours.step_size, γ_init=ours.gamma)
        yield {"attack": "fmn"} | ours.model_dump(), norm, {"adversarial-library": peer}
    peer = adversarial_library("sigma_zero", num_steps=STEPS)
    yield {"attack": "sigma_zero", "steps": STEPS}, "l0", {"adversarial-library": peer}


def run_norms(bench):
    header = ["model", "norm", "attack", "fooled", "median", "÷ `lattice`'s, geometric mean"]
    table("norms", header, _norm_rows(bench))


def _norm_rows(bench):
    """At most 100 gradients each, except that DeepFool takes what it needs."""
    others = {
        "l0": {"sigma_zero": {"steps": STEPS}, "jsma": {"steps": STEPS // 2}},
        "l1": {},
        "l2": {"ddn": {}, "cw": {"search_steps": 4, "steps": STEPS // 4}, "deepfool": {}},
        "linf": {"deepfool": {}},
    }
    for photos in bench.each(inception_v3=24, flower_cnn_robust=24, mnist_cnn_robust=64):
        for norm, attacks in others.items():
            results = {
                f"`{name}`": bench.greenfly(photos, len(photos), attack=name, norm=norm, **fields)
                for name, fields in ({"lattice": {"steps": STEPS}, "fmn": {"steps": STEPS}} | attacks).items()
            }
            tuned = behind_rounding(
                fmn(
                    norm, steps=STEPS, α_init=resolve_parameters("fmn", {"norm": norm}, False, {}).step_size, γ_init=0.3
                )
            )
            results["adversarial-library's FMN, tuned"] = bench.peer(photos, tuned)
            for name, judged in results.items():
                median = judged.median(norm) * (255 if norm == "linf" else 1)
                ratio = norm_ratio(judged, results["`lattice`"], norm)
                yield f"`{photos.description.name}`", norm, name, judged.success, median, ratio
