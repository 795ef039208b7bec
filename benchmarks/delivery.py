"""`resolution=original` and `survive`, judged from the returned files by torchvision's own preprocessing."""

import io
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import torch
from PIL import Image
from torchvision import transforms

import greenfly
from benchmarks.output import table
from benchmarks.photos import DEVICE, exactly
from tests.support.stack import Stack

PREPROCESS = transforms.Compose([transforms.Resize(342), transforms.CenterCrop(299), transforms.ToTensor()])
ORIGINAL, JPEG = {"resolution": "original"}, {"survive": "jpeg:75"}


def run(bench):
    table("delivery", ["attack", "fields", "fooled", "median PSNR, dB", "seconds a photo"], _rates(bench))
    table("twelve-megapixels", ["attack", "fields", "fooled", "seconds", "peak MB, API and worker"], _large(bench))


def _label(fields):
    return ", ".join(f"`{name}={value}`" for name, value in fields.items())


def _judge(model, example):
    """Whether every returned file fools the model, and the last one's PSNR against the original saved likewise."""

    def top(image):
        batch = transforms.functional.to_tensor(image) if image.size == (299, 299) else PREPROCESS(image)
        return int(exactly(model, batch[None].to(DEVICE)).argmax())

    reference, files = example.original, [example.adversarial]
    label = top(reference)
    if example.result.jpeg:
        reference.save(saved := io.BytesIO(), "JPEG", quality=example.result.jpeg.quality)
        reference, files = Image.open(saved), [*files, Image.open(io.BytesIO(example.file("adversarial.jpg")))]
    fooled = all(top(image) != label for image in files)
    assert fooled or not example.success
    error = torch.from_numpy(np.subtract(files[-1], reference, dtype=np.float32)).square().mean()
    return fooled, float(10 * torch.log10(255**2 / error))


def _rates(bench):
    model, client = bench.stock("inception_v3"), greenfly.Client(bench.stack.url)
    paths = sorted(bench.data.glob("imagenet/*/*"))
    reported, tuned_on = paths[1::2], paths[::2]
    random.Random(0).shuffle(reported)
    for attack, fields, count in (
        ("lattice", ORIGINAL, 100),
        ("pgd", ORIGINAL, 100),
        ("lattice", JPEG, 60),
        ("lattice", ORIGINAL | JPEG, 20),
    ):
        judged, seconds = [], 0
        for path in (reported + tuned_on)[: bench.count(count)]:
            started = time.perf_counter()
            example = client.attack(path, attack=attack, **fields)
            seconds += time.perf_counter() - started
            judged.append(_judge(model, example))
        fooled, psnrs = zip(*judged, strict=True)
        yield (
            f"`{attack}`",
            _label(fields),
            f"{sum(fooled)}/{len(fooled)}",
            statistics.median(psnrs),
            seconds / len(fooled),
        )


def _large(bench):
    """A photo enlarged to 4000×3000, with a sensor's noise so that it is as hard to compress, on a new server."""
    enlarged = Image.open(sorted(bench.data.glob("imagenet/*/*"))[1]).convert("RGB").resize((4000, 3000))
    noisy = np.asarray(enlarged) + np.random.default_rng(0).integers(-4, 5, (3000, 4000, 3), np.int16)
    Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(photo := io.BytesIO(), "JPEG", quality=92)
    (folder := bench.folder / "large").mkdir()
    with Stack(folder) as stack, ThreadPoolExecutor(1) as thread:
        processes = [psutil.Process(stack.ready().api.popen.pid), stack.api.computing_child()]
        for attack, fields in (("lattice", ORIGINAL), ("pgd", ORIGINAL), ("lattice", ORIGINAL | JPEG)):
            started, peak = time.perf_counter(), 0
            reply = thread.submit(greenfly.Client(stack.url).attack, photo.getvalue(), attack=attack, **fields)
            while not reply.done():
                peak = max(peak, sum(process.memory_info().rss for process in processes))
                time.sleep(0.02)
            seconds = time.perf_counter() - started
            fooled, _ = _judge(bench.stock("inception_v3"), reply.result())
            yield f"`{attack}`", _label(fields), "yes" if fooled else "no", seconds, f"{peak / 2**20:,.0f}"
