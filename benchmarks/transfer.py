"""`transfer` from ResNet-18 to four other architectures, against other libraries that are given as much time."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.bench import clock
from benchmarks.output import table
from benchmarks.peers import with_torchattack, with_torchattacks
from benchmarks.photos import as_batch, as_pngs
from greenfly.reports.curves import wilson_interval
from greenfly_attacks import attack
from greenfly_models import accelerate

VICTIMS = ("resnet50", "convnext_tiny", "vit_small", "swin_tiny")
ENSEMBLE = ("resnet18", "efficientnet_b0", "mobilenetv3")
EPSILON, STEP = 16 / 255, 2 / 255
PEERS = {
    "torchattacks' DI-FGSM": partial(with_torchattacks, "DIFGSM", eps=EPSILON, alpha=STEP, decay=1),
    "torchattacks' TI-FGSM": partial(with_torchattacks, "TIFGSM", eps=EPSILON, alpha=STEP, decay=1),
    "torchattack's BSR": partial(with_torchattack, "BSR", eps=EPSILON),
    "torchattack's DeCoWA": partial(with_torchattack, "DeCoWA", eps=EPSILON),
    "torchattacks' VMI-FGSM": partial(with_torchattacks, "VMIFGSM", eps=EPSILON, alpha=STEP),
    "torchattacks' SI-NI-FGSM": partial(with_torchattacks, "SINIFGSM", eps=EPSILON, alpha=STEP),
}


def run(bench):
    header = ["attack", "steps", "seconds", *(f"`{name}`" for name in VICTIMS), "mean"]
    table("transfer", header, _rows(bench))


def _rows(bench):
    photos = bench.photos("resnet18", 24)
    victims = [bench.photos(name, 1).model for name in VICTIMS]

    def row(name, steps, photos, pngs, seconds):
        """A victim counts only the photos that it classifies rightly when they are clean."""
        rates, counts = [], []
        for seen in (replace(photos, model=victim) for victim in victims):
            right = ~replace(seen, targets=None).judge(photos.pngs, 0).fooled
            rates.append(seen.judge(pngs, 0).fooled[right].mean())
            counts.append(right.sum())
        low, high = wilson_interval(np.mean(rates), len(photos))  # The victims share the photos.
        return (
            name,
            steps,
            seconds,
            *(f"{rate:.0%} of {count}" for rate, count in zip(rates, counts, strict=True)),
            f"{np.mean(rates):.0%} ({low:.0%}–{high:.0%})",
        )

    def ours(photos, surrogates):
        fast = [accelerate(model, as_batch(photos.pngs[:1])) for model in surrogates]
        started, pngs = clock(), []
        for part in (photos[start : start + 4] for start in range(0, len(photos), 4)):
            goal = {"labels": part.labels, "targets": part.targets}
            pngs += as_pngs(attack(victims[0], as_batch(part.pngs), "transfer", surrogates=fast, **goal).images)
        return pngs, (clock() - started) / len(photos)

    def peer(name, seconds):
        steps = max(round(seconds / bench.peer(photos[:2], PEERS[name](steps=2), 2).seconds * 2), 1)
        started, pngs = clock(), []
        for part in (photos[start : start + 2] for start in range(0, len(photos), 2)):
            labels = (images := as_batch(part.pngs)).new_tensor(part.labels).long()
            pngs += as_pngs(PEERS[name](steps=steps)(photos.model, images, labels, False).detach())
        return row(name, steps, photos, pngs, (clock() - started) / len(photos))

    pngs, seconds = ours(photos, [photos.model])
    yield row("`transfer`", 200, photos, pngs, seconds)
    for name in PEERS:
        yield from bench.rows(name, peer, name, seconds)
    aimed, surrogates = photos.targeted(), [bench.photos(name, 1).model for name in ENSEMBLE]
    yield row("`transfer`, to a random target, from three surrogates", 200, aimed, *ours(aimed, surrogates))
