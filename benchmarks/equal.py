"""Each named attack against every peer that has it, with equal parameters."""

from benchmarks.bench import CONTEST
from benchmarks.output import table
from benchmarks.peers import adversarial_library, then_checked, with_art, with_foolbox, with_torchattacks

EPSILON, STEP = 8 / 255, 2 / 255
QUIET = {"verbose": False}
CW_STEPS, DDN_STEPS = 30, 30


def _contests(classes):
    """Greenfly's fields, the norm to compare and the peers."""
    for name, random_start in (("bim", False), ("pgd", True)):
        yield (
            {"attack": name, "epsilon": EPSILON, "step_size": STEP, "steps": 10},
            "linf",
            {
                "adversarial-library": adversarial_library(
                    "pgd_linf", ε=EPSILON, steps=10, absolute_step_size=STEP, random_init=random_start
                ),
                "Foolbox": with_foolbox("LinfPGD", EPSILON, abs_stepsize=STEP, steps=10, random_start=random_start),
                "torchattacks": with_torchattacks("PGD", eps=EPSILON, alpha=STEP, steps=10, random_start=random_start),
                "ART": with_art(
                    "ProjectedGradientDescent",
                    classes,
                    eps=EPSILON,
                    eps_step=STEP,
                    max_iter=10,
                    num_random_init=int(random_start),
                    **QUIET,
                ),
            },
        )
    once = {"binary_search_steps": 1, "initial_const": 1.0}
    yield (
        {"attack": "cw", "search_steps": 1, "steps": CW_STEPS, "initial_c": 1, "learning_rate": 0.01},
        "l2",
        {
            "adversarial-library": adversarial_library(
                "carlini_wagner_l2", max_iterations=CW_STEPS, abort_early=False, **once
            ),
            "Foolbox": with_foolbox("L2CarliniWagnerAttack", steps=CW_STEPS, abort_early=False, **once),
            "torchattacks": with_torchattacks("CW", c=1, steps=CW_STEPS, lr=0.01),
        },
    )
    peers = {"Foolbox": with_foolbox("L2DeepFoolAttack", steps=50, candidates=min(classes, 10))}
    if classes <= 10:  # With 1,000 classes, these take a gradient for each. ART is always far the slowest.
        peers |= {
            "adversarial-library": adversarial_library("df", steps=50),
            "torchattacks": with_torchattacks("DeepFool"),
        }
    yield {"attack": "deepfool"}, "l2", peers
    yield (
        {"attack": "ddn", "steps": DDN_STEPS},
        "l2",
        {
            "adversarial-library": adversarial_library("ddn", steps=DDN_STEPS),
            "Foolbox": with_foolbox("DDNAttack", steps=DDN_STEPS),
        },
    )


def _fgsm(classes):
    peers = {
        "Foolbox": with_foolbox("FGSM", EPSILON),
        "torchattacks": with_torchattacks("FGSM", eps=EPSILON),
        "ART": with_art("FastGradientMethod", classes, eps=EPSILON),
    }
    return {"attack": "fgsm"}, "linf", {name: then_checked(attack) for name, attack in peers.items()}


def run(bench):
    table("equal", CONTEST, _rows(bench))


def _rows(bench):
    for photos in bench.each(inception_v3=24, flower_cnn=24, flower_dense=24):
        classes = len(photos.description.classes)
        yield from bench.contest(photos, *_fgsm(classes), batch_size=1)
        for contest in _contests(classes):
            yield from bench.contest(photos, *contest)
    # The peers' JSMA holds a matrix of all pairs of values.
    peers = {
        "torchattacks": with_torchattacks("JSMA"),
        "ART": with_art("SaliencyMapMethod", 10, theta=1.0, gamma=0.1, **QUIET),
    }
    for photos in bench.each(mnist_cnn=24):
        yield from bench.contest(photos.targeted(), {"attack": "jsma"}, "l0", peers)
