"""The threats of the real world: resharing, turns and universal stickers."""

import io
import random
import zipfile

import numpy as np
from PIL import Image
from torch.nn.functional import interpolate

from benchmarks.bench import clock
from benchmarks.output import table
from benchmarks.peers import art_patch, with_foolbox
from benchmarks.photos import as_batch, as_pngs, exactly
from benchmarks.ratios import alternate, sooner
from greenfly import Client
from greenfly.imaging.pixels import decode_png, encode_png
from greenfly.imaging.preprocessing import preprocess
from greenfly.schemas.parameters import Patch
from greenfly_evaluation.universal.changes import Sticker

_OTHER_DRAWS = 10
_TARGETS = {"inception_v3": "toaster", "flower_cnn": "sunflower"}


def run_web(bench):
    header = ["model", "resolution", "succeeded", "draws survived", "with PyTorch's resize", "median PSNR", "seconds"]
    rows = (
        row
        for photos in bench.each(inception_v3=24, vit_small=24, resnet18=24, flower_cnn=24)
        for resolution in ("model", "original")
        for row in bench.rows(f"resharing on {photos.description.name}", _web_row, bench, photos, resolution)
    )
    table("web", header, rows)


def _web_row(bench, photos, resolution):
    client, draw, examples, held = Client(bench.stack.url), random.Random(0), [], []
    started = clock()
    for upload in photos.pngs if resolution == "model" else photos.paths:
        examples.append(client.attack(upload, model=photos.description.name, survive="web", resolution=resolution))
    seconds = (clock() - started) / len(photos)
    for example, label in zip(examples, photos.labels, strict=True):
        batch = as_batch([example.file("adversarial.png")])
        for _ in range(_OTHER_DRAWS):
            options = {"mode": draw.choice(["bilinear", "bicubic"]), "antialias": draw.random() < 0.5}
            [small] = as_pngs(interpolate(batch, scale_factor=draw.uniform(0.5, 1), **options))
            Image.open(io.BytesIO(small)).save(file := io.BytesIO(), "JPEG", quality=draw.randint(60, 90))
            seen = as_batch([encode_png(preprocess(Image.open(file), photos.description.input))])
            held.append(int(exactly(photos.model, seen).argmax()) != label)
    results = [example.result for example in examples]
    shares = (f"{np.mean(each):.0%}" for each in ([result.survival for result in results], held))
    success, psnr = (
        f"{sum(each.success for each in results)}/{len(results)}",
        np.median([each.psnr for each in results]),
    )
    return f"`{photos.description.name}`", resolution, success, *shares, psnr, seconds


def run_spatial(bench):
    header = ["model", "Foolbox's grid fooled", "`spatial` fooled", "its seconds", "ours", "sooner"]
    rows = (
        row
        for photos in bench.each(inception_v3=24, resnet18=24, flower_cnn=48, cifar10_cnn=96)
        for row in bench.rows(f"spatial on {photos.description.name}", _spatial_row, bench, photos)
    )
    table("spatial", header, rows)


def _spatial_row(bench, photos):
    """Foolbox turns in a black border, which helps it."""
    grid = with_foolbox("SpatialAttack", max_translation=0.1 * photos.description.input.shape[1], max_rotation=30)
    runs = {
        "ours": lambda part: bench.greenfly(part, len(part), attack="spatial"),
        "theirs": lambda part: bench.peer(part, grid),
    }
    ours, theirs = alternate(photos, runs).values()
    return (
        f"`{photos.description.name}`",
        theirs.success,
        ours.success,
        theirs.seconds,
        ours.seconds,
        sooner(ours, theirs),
    )


def run_universal(bench):
    header = ["model", "target", "sticker", "unseen photos", "sees the target", "control", "seconds"]
    rows = (row for photos in bench.each(inception_v3=96, flower_cnn=300) for row in _universal_rows(bench, photos))
    table("universal", header, rows)


def _universal_rows(bench, photos):
    """ART fits on half of the photos, and is scored on the others by the code that scores ours."""
    name, shape = photos.description.name, photos.description.input.shape
    target = photos.description.class_index(_TARGETS[name])
    with zipfile.ZipFile(dataset := bench.folder / f"{name}.zip", "w") as archive:
        for number, png in enumerate(photos.pngs):
            archive.writestr(f"{number}.png", png)
    client, started = Client(bench.stack.url), clock()
    result = client.universal(dataset, model=name, target=_TARGETS[name], held_out=0.5)
    seconds, about = clock() - started, (f"`{name}`", _TARGETS[name])
    yield *about, "`universal`", result.scored, f"{result.success_rate:.0%}", f"{result.control_rate:.0%}", seconds

    fitted, held_out = photos.split(2)
    sticker, started = Sticker(Patch(), shape, 10), clock()
    values = art_patch(
        photos.model, as_batch(fitted.pngs), target, len(photos.description.classes), sticker.start().shape[1]
    )
    seconds, draw = clock() - started, random.Random(0)
    file = sticker.files(255 * values, decode_png(fitted.pngs[0]), draw)[1]
    scored = [decode_png(png) for png, label in zip(held_out.pngs, held_out.labels, strict=True) if label != target]
    tried = (as_batch([encode_png(sticker.applied_from_file(file, each, draw))]) for each in scored * sticker.draws)
    rate = np.mean([int(exactly(photos.model, each).argmax()) == target for each in tried])
    yield *about, "ART's AdversarialPatch", len(scored), f"{rate:.0%}", None, seconds
