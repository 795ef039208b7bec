"""`decision` against HopSkipJump, on a model that shows only its top class and counts what it is asked."""

from contextlib import suppress

import numpy as np
import torch

from benchmarks.bench import clock
from benchmarks.output import table
from benchmarks.peers import with_art, with_foolbox
from benchmarks.photos import as_batch
from greenfly_attacks import attack
from greenfly_models import accelerate

BUDGETS = (1000, 2500)


class OutOfQueries(Exception):
    pass


class Recorder(torch.nn.Module):
    """Notes, after each query, the time and the smallest L2 that has fooled the model.

    The peers' queries count though they are not 8-bit images, which favours them.
    """

    def __init__(self, model, original, label):
        super().__init__()
        self.model, self.original, self.label = model, original, label
        self.anchor = torch.nn.Parameter(original.new_zeros(1))  # The peers find the device by it.
        self.started, self.times, self.sizes = clock(), [], [np.inf]

    @torch.no_grad()
    def forward(self, images):
        answers = (logits := self.model(images := images.to(self.original))).argmax(1)
        sizes = (images - self.original).flatten(1).norm(dim=1).where(answers != self.label, np.inf)
        self.sizes += np.minimum.accumulate([self.sizes[-1], *sizes.tolist()])[1:].tolist()
        self.times += [clock() - self.started] * len(images)
        if len(self.times) >= BUDGETS[-1]:
            raise OutOfQueries
        return torch.nn.functional.one_hot(answers, logits.shape[1]).float()

    def after(self, queries):
        return self.sizes[: queries + 1][-1], self.times[:queries][-1]

    def seconds_to(self, size):
        return next((time for time, own in zip(self.times, self.sizes[1:], strict=True) if own <= size), np.inf)


def run(bench):
    header = [
        "model",
        "photos",
        "queries",
        "peer",
        "its median L2",
        "ours",
        "ours ÷ its",
        "its seconds",
        "ours to its L2",
    ]
    table("decision", header, (row for photos in bench.each(resnet18=24, vit_small=12) for row in _rows(photos)))


def _rows(photos):
    fast = accelerate(photos.model, as_batch(photos.pngs[:1]))

    def ours(recorder, images, *_):
        attack(lambda batch: recorder(batch).argmax(1), images, "decision", steps=BUDGETS[-1])

    attacks = {
        "ours": ours,
        "Foolbox": with_foolbox("HopSkipJumpAttack"),
        "ART": with_art("HopSkipJump", len(photos.description.classes), verbose=False),
    }
    records = {name: [] for name in attacks}
    for number, label in enumerate(photos.labels):
        image = as_batch(photos.pngs[number : number + 1])
        for name in list(attacks)[:: -1 if number % 2 else 1]:
            records[name].append(recorder := Recorder(fast if name == "ours" else photos.model, image, label).eval())
            with suppress(OutOfQueries):
                attacks[name](recorder, image, image.new_tensor([label]).long(), False)
    for queries in BUDGETS:
        own = np.median([each.after(queries)[0] for each in records["ours"]])
        for name in ("Foolbox", "ART"):
            sizes, seconds = zip(*(each.after(queries) for each in records[name]), strict=True)
            reached = [each.seconds_to(size) for each, size in zip(records["ours"], sizes, strict=True)]
            figures = np.median(sizes), own, own / np.median(sizes), np.median(seconds), np.median(reached)
            yield f"`{photos.description.name}`", len(photos), queries, name, *figures
