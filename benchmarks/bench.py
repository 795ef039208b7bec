"""Times Greenfly and the peers on the same photos."""

import base64
import math
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import torch

from benchmarks.photos import DEVICE, as_batch, as_pngs, load_photos
from benchmarks.ratios import ROUNDS, alternate, norm_ratio, sooner
from greenfly.schemas.builtin import BUILTIN_MODELS
from greenfly.schemas.model_list import read_model_list
from greenfly_models.sources.builtin import exported_state, stock_model
from greenfly_models.sources.listed import load_listed
from tests.support.stack import Stack

TIMM_MODELS = {
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "efficientnet_b0": "efficientnet_b0.ra_in1k",
    "mobilenetv3": "mobilenetv3_large_100.ra_in1k",
    "convnext_tiny": "convnext_tiny.fb_in1k",
    "vit_small": "vit_small_patch16_224.augreg_in21k_ft_in1k",
    "swin_tiny": "swin_tiny_patch4_window7_224.ms_in1k",
}
CONTEST = [
    "model",
    "attack",
    "fastest peer",
    "its seconds",
    "ours",
    "sooner",
    "it fooled",
    "we fooled",
    "our norm ÷ its",
]


def clock():
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


class Bench:
    def __init__(self, data, folder, scale, models=None, seconds=math.inf, most_photos=math.inf):
        """With `models`, only those are measured. No row is begun after `seconds`."""
        self._most_photos = most_photos
        self.data, self.folder, self.scale, self._models = data, folder, scale, models
        self.failures, self.servers, self._deadline, self._batch_sizes = [], ExitStack(), clock() + seconds, {}
        self.model_list = shutil.copytree(Path(__file__).with_name("models"), folder / "models") / "models.toml"
        with self.model_list.open("a") as file:
            file.writelines(f'[models.{name}]\ntimm = "{TIMM_MODELS[name]}"\n' for name in self._wanted(TIMM_MODELS))
        torch.save(exported_state("flower_cnn", {}), self.model_list.with_name("flower_cnn.pth"))

    def _wanted(self, names):
        return [name for name in names if name in (self._models or names)]

    def rows(self, what, measure, *arguments):
        """Yields the row that `measure` returns. A failure in it is noted, and costs only that row."""
        if clock() > self._deadline:
            print(f"Left out for lack of time: {what}", flush=True)
            return
        try:
            yield measure(*arguments)
        except Exception as error:
            self.fail(what, repr(error))

    def fail(self, what, cause):
        self.failures.append(what)
        print(f"FAILED: {what}: {cause}", flush=True)

    @cached_property
    def stack(self):
        return self.servers.enter_context(Stack(self.folder, models=self.model_list)).ready()

    def stock(self, name):
        return stock_model(name).to(DEVICE)

    def count(self, usual):
        return min(math.ceil(usual * self.scale), self._most_photos)

    def each(self, **usual_counts):
        """The photos for each of these models that was asked for."""
        return (self.photos(name, usual_counts[name]) for name in self._wanted(usual_counts))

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
        self.check_claims(photos, judged, [result["success"] for result in results])
        return judged

    def check_claims(self, photos, judged, claimed):
        if false := sum(success and not fooled for success, fooled in zip(claimed, judged.fooled, strict=True)):
            self.fail(photos.description.name, f"{false} examples that were called successes do not fool the model")

    def contest(self, photos, fields, norm, peers, batch_size=None):
        """Yields a row under CONTEST, against the peer that is fastest on the first round's photos."""
        name = ", ".join([f"`{fields['attack']}`", *(fields[key] for key in ("norm", "loss") if key in fields)])

        def row():
            trial = photos.split(ROUNDS)[0]
            self.greenfly(trial, batch_size or len(trial), attack="bim", steps=2)  # To warm up.
            fastest = min(peers, key=lambda peer: len(peers) > 1 and self.peer(trial, peers[peer], batch_size).seconds)
            runs = {
                "ours": lambda part: self.greenfly(part, batch_size or len(part), **fields),
                "theirs": lambda part: self.peer(part, peers[fastest], batch_size),
            }
            ours, theirs = alternate(photos, runs).values()
            outcome = sooner(ours, theirs), theirs.success, ours.success, norm_ratio(ours, theirs, norm)
            return f"`{photos.description.name}`", name, fastest, theirs.seconds, ours.seconds, *outcome

        return self.rows(f"{name} on {photos.description.name}", row)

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
