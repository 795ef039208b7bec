"""Each named attack against every peer that has it, with equal parameters."""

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
    if classes <= 10:  # With 1,000 classes, two of these take a gradient for each, and ART takes over a minute a photo.
        peers |= {
            "ART": with_art("DeepFool", classes, max_iter=50, epsilon=0.02, nb_grads=10, **QUIET),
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
    header = [
        "model",
        "attack",
        "peer",
        "peer's seconds",
        "our seconds",
        "speed-up",
        "peer fooled",
        "we fooled",
        "our norm ÷ peer's",
    ]
    table("equal", header, _rows(bench))


def _rows(bench):
    flowers, peers_on_flowers = bench.photos("flower_cnn", 16), {}
    dense = bench.photos("flower_dense", 16)
    for photos, known in (
        (bench.photos("inception_v3", 4), {}),
        (flowers, peers_on_flowers),
        (dense, peers_on_flowers),
    ):
        classes = len(photos.description.classes)
        yield from _contest(bench, photos, known, *_fgsm(classes), batch_size=1)
        for contest in _contests(classes):
            yield from _contest(bench, photos, known, *contest)
    # The peers' JSMA holds a matrix of all pairs of values.
    peers = {
        "torchattacks": with_torchattacks("JSMA"),
        "ART": with_art("SaliencyMapMethod", 10, theta=1.0, gamma=0.1, **QUIET),
    }
    yield from _contest(bench, bench.photos("mnist_cnn", 24).targeted(), {}, {"attack": "jsma"}, "l0", peers)


def _contest(bench, photos, known, fields, norm, peers, batch_size=None):
    """Greenfly runs before and after the peers and its two times are averaged, as a machine's speed drifts."""
    name, clients = fields["attack"], batch_size or len(photos)
    bench.greenfly(photos, clients, attack="fgsm")  # Choosing the peers' batch size warms them up likewise.
    ours = bench.greenfly(photos, clients, **fields)
    for peer, attack in peers.items():
        if (name, peer) not in known:
            known[name, peer] = bench.peer(photos, attack, batch_size)
    seconds = (ours.seconds + bench.greenfly(photos, clients, **fields).seconds) / 2
    for peer in sorted(peers, key=lambda peer: known[name, peer].seconds):
        theirs = known[name, peer]
        times = (theirs.seconds, seconds, f"{theirs.seconds / seconds:.1f}×")
        yield (
            f"`{photos.description.name}`",
            f"`{name}`",
            peer,
            *times,
            theirs.success,
            ours.success,
            ours.over(theirs, norm),
        )
