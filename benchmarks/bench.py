"""Times Greenfly and the peers on the same photos."""

import base64
import math
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import torch

from benchmarks.photos import DEVICE, as_batch, as_pngs, load_photos
from greenfly.schemas.builtin import BUILTIN_MODELS
from greenfly.schemas.model_list import read_model_list
from greenfly_models.sources.builtin import exported_state, stock_model
from greenfly_models.sources.listed import load_listed
from tests.support.stack import Stack

_OWN_MODELS = """
[models.resnet18]
timm = "resnet18.a1_in1k"

[models.vit_tiny]
timm = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"

[models.flower_dense]
architecture = "flower_cnn"
weights = "flower_cnn.pth"
"""
_STEADY_SECONDS = 10  # A run this long is not repeated.
CONTEST = ["model", "attack", "peer", "its seconds", "ours", "speed-up", "it fooled", "we fooled", "our norm ÷ its"]


def clock():
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


class Bench:
    def __init__(self, data, folder, scale, models=None):
        self.data, self.folder, self.scale, self._models = data, folder, scale, models
        self.model_list = folder / "models.toml"
        self.model_list.write_text(_OWN_MODELS)
        torch.save(exported_state("flower_cnn", {}), folder / "flower_cnn.pth")
        self._batch_sizes = {}

    @cached_property
    def stack(self):
        return Stack(self.folder, models=self.model_list).ready()

    def stock(self, name):
        return stock_model(name).to(DEVICE)

    def count(self, usual):
        return math.ceil(usual * self.scale)

    def each(self, **usual_counts):
        """The photos for each of these models that was asked for."""
        return (self.photos(name, count) for name, count in usual_counts.items() if name in (self._models or [name]))

    def photos(self, name, usual_count):
        own = read_model_list(self.model_list)
        model, description = (
            load_listed(name, own[name], DEVICE)[:2] if name in own else (stock_model(name), BUILTIN_MODELS[name])
        )
        if name == "flower_cnn":  # Peers get the architecture as it is defined, which is what `greenfly export` writes.
            model = load_listed("flower_dense", own["flower_dense"], DEVICE)[0]
        return load_photos(self.data, description, model, self.count(usual_count))

    def greenfly(self, photos, clients=1, **fields):
        """Through HTTP, from the upload to the last byte of the reply with its three inline images."""

        def send(row):
            goal = {"label": photos.labels[row], "target": photos.targets[row] if photos.targets else ""}
            fields_of_row = fields | goal | {"model": photos.description.name}
            return stack.attack(photos.pngs[row], {"Prefer": "wait=3600"}, inline=True, **fields_of_row)

        stack = self.stack
        stack.http.timeout = 3600
        with ThreadPoolExecutor(clients) as threads:
            started = clock()
            replies = list(threads.map(send, range(len(photos))))
            seconds = clock() - started
        results = [reply.raise_for_status().json()["result"] for reply in replies]
        pngs = [base64.b64decode(result["images"]["adversarial"].partition(",")[2]) for result in results]
        judged = photos.judge(pngs, seconds, sum(result["gradients"] for result in results) / len(results))
        assert all(fooled for fooled, result in zip(judged.fooled, results, strict=True) if result["success"])
        return judged

    def contest(self, photos, fields, norm, peers, batch_size=None, known=None):
        """Rows under CONTEST. As speed drifts, in a short one the two leaders get the best of three turns."""
        clients, known = batch_size or len(photos), {} if known is None else known
        self.greenfly(photos, clients, attack="bim", steps=2)  # Choosing the peers' batch size warms them up likewise.
        ours = self.greenfly(photos, clients, **fields)
        name = ", ".join([f"`{fields['attack']}`", *(fields[key] for key in ("norm", "loss") if key in fields)])
        for peer, attack in peers.items():
            if (name, peer) not in known:
                known[name, peer] = self.peer(photos, attack, batch_size)
        fastest = min(peers, key=lambda peer: known[name, peer].seconds)
        ours_long, theirs_long = (each.seconds * len(photos) > _STEADY_SECONDS for each in (ours, known[name, fastest]))
        for _ in range(0 if ours_long or theirs_long else 2):
            ours.seconds = min(ours.seconds, self.greenfly(photos, clients, **fields).seconds)
            again = self.peer(photos, peers[fastest], batch_size)
            known[name, fastest].seconds = min(known[name, fastest].seconds, again.seconds)
        for peer in sorted(peers, key=lambda peer: known[name, peer].seconds):
            theirs = known[name, peer]
            times = (theirs.seconds, ours.seconds, f"{theirs.seconds / ours.seconds:.1f}×")
            yield (
                f"`{photos.description.name}`",
                name,
                peer,
                *times,
                theirs.success,
                ours.success,
                ours.over(theirs, norm),
            )

    def peer(self, photos, attack, batch_size=None, model=None):
        """`attack` takes a model, images, classes and whether they are targets. Saving and judging are not timed."""
        images, classes = as_batch(photos.pngs), torch.tensor(photos.targets or photos.labels, device=DEVICE)
        size = batch_size or self.best_batch_size(photos)
        torch.manual_seed(0)
        started = clock()
        found = [
            attack(model or photos.model, *batch, bool(photos.targets)).detach()
            for batch in zip(images.split(size), classes.split(size), strict=True)
        ]
        seconds = clock() - started
        return photos.judge(as_pngs(torch.cat(found)), seconds)

    def best_batch_size(self, photos):
        """The one with the quickest gradient for each image, on the stock model."""

        def seconds_each(size):
            images = as_batch(photos.pngs[:1]).repeat(size, 1, 1, 1).requires_grad_()
            started = clock()
            torch.autograd.grad(photos.model(images).sum(), images)
            return (clock() - started) / size

        key = (photos.description.name, len(photos))
        if key not in self._batch_sizes:
            sizes = [size for size in (1, 2, 4, 8, 16, 32, 64, 128) if size <= len(photos)]
            # In rounds, so that a slow spell of the machine does not fall on one size.
            self._batch_sizes[key] = min((seconds_each(size), size) for _ in range(5) for size in sizes)[1]
        return self._batch_sizes[key]
