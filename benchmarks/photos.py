"""The photos that are reported on, the stock model, and the one judge of everyone's results."""

import gzip
import random
import tarfile
from dataclasses import dataclass, replace

import numpy as np
import torch

from greenfly.descriptions import ModelDescription
from greenfly.imaging.photos import open_photo
from greenfly.imaging.pixels import decode_jpeg, decode_png, encode_png
from greenfly.imaging.preprocessing import preprocess
from greenfly.schemas.builtin import CIFAR10_CNN
from greenfly_models.devices import choose_device
from greenfly_models.precision import float32_precision

DEVICE = choose_device()


def exactly(model, images):
    """On a GPU, PyTorch's default of TF32 moves the logits by more than a minimal example's margin."""
    with float32_precision(exact=True):
        return model(images)


def as_batch(pngs):
    return (
        torch.from_numpy(np.stack([decode_png(png) for png in pngs])).permute(0, 3, 1, 2).contiguous().to(DEVICE) / 255
    )


def as_pngs(images):
    return [
        encode_png(image) for image in (images * 255).round().clamp(0, 255).byte().permute(0, 2, 3, 1).cpu().numpy()
    ]


@dataclass
class Photos:
    """Correctly classified, and already of the model's input size, so that every attack sees the same pixels."""

    description: ModelDescription
    model: torch.nn.Module
    pngs: list
    labels: list
    targets: list | None = None
    paths: list | None = None  # Of the whole photos, where they are files. Parts do not keep them.

    def __len__(self):
        return len(self.pngs)

    def __getitem__(self, rows):
        return replace(
            self,
            pngs=self.pngs[rows],
            labels=self.labels[rows],
            targets=self.targets and self.targets[rows],
            paths=None,
        )

    def split(self, parts):
        return [self[part::parts] for part in range(min(parts, len(self)))]

    def targeted(self):
        draw, classes = random.Random(0), len(self.description.classes)
        return replace(self, targets=[(label + draw.randrange(1, classes)) % classes for label in self.labels])

    def judge(self, pngs, seconds, gradients=None):
        adversarial = as_batch(pngs)
        logits = torch.cat([exactly(self.model, part) for part in adversarial.split(8)]).cpu()
        goal = torch.tensor(self.targets or self.labels)[:, None]
        lead = (logits.gather(1, goal) - logits.scatter(1, goal, -torch.inf).amax(1, keepdim=True))[:, 0]
        change = (adversarial - as_batch(self.pngs)).flatten(1).double().cpu()
        orders = {"l0": 0, "l1": 1, "l2": 2, "linf": torch.inf}
        norms = {norm: change.norm(order, dim=1).numpy() for norm, order in orders.items()}
        # Any lead at all counts, which is kinder to the peers than Greenfly's own margin of 0.001.
        return Judged((lead > 0 if self.targets else lead < 0).numpy(), norms, seconds / len(self), gradients)


@dataclass
class Judged:
    fooled: np.ndarray
    norms: dict
    seconds: float
    gradients: float | None
    rounds: tuple = ()  # The seconds for a photo in each.

    @classmethod
    def joined(cls, parts):
        def mean(values):
            return None if None in values else float(np.average(values, weights=[len(part.fooled) for part in parts]))

        norms = {norm: np.concatenate([part.norms[norm] for part in parts]) for norm in parts[0].norms}
        seconds, fooled = tuple(part.seconds for part in parts), np.concatenate([part.fooled for part in parts])
        return cls(fooled, norms, mean(seconds), mean([part.gradients for part in parts]), seconds)

    @property
    def success(self):
        return f"{self.fooled.sum()}/{len(self.fooled)}"

    def median(self, norm):
        """A failure counts as infinite."""
        return float(np.median(np.where(self.fooled, self.norms[norm], np.inf)))

    def ratios(self, other, norm="l2"):
        """For each photo on which both succeed."""
        both = self.fooled & other.fooled
        return self.norms[norm][both] / other.norms[norm][both]


def load_photos(data, description, model, count):
    model, pngs, labels, paths = model.to(DEVICE), [], [], []
    for pixels, label, *path in _held_out(data, description):
        png = encode_png(pixels)
        if exactly(model, as_batch([png])).argmax() == label:
            pngs.append(png)
            labels.append(label)
            paths += path
        if len(pngs) == count:
            break
    return Photos(description, model, pngs, labels, paths=paths)


def mnist_test_set(data):
    images, labels = (
        np.frombuffer(gzip.decompress((data / f"mnist/t10k-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)
        for name, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    return images.reshape(-1, 28, 28, 1), labels


def cifar10_test_set(data):
    with tarfile.open(data / "cifar10-jpeg.tar.gz", "r|gz") as archive:
        pairs = [
            (decode_jpeg(archive.extractfile(entry).read()), CIFAR10_CNN.class_index(entry.name.split("/")[1]))
            for entry in archive
            if entry.isfile() and entry.name.startswith("test/")
        ]
    random.Random(0).shuffle(pairs)
    return pairs


def _held_out(data, description):
    """Defaults were tuned on other ImageNet photos, on training images and on MNIST's last 5,000, never on these."""
    if description.input.channels == 1:
        images, labels = mnist_test_set(data)
        yield from zip(images[:5000], labels[:5000].tolist(), strict=True)
        return
    if description.classes == CIFAR10_CNN.classes:
        yield from cifar10_test_set(data)
        return
    imagenet = len(description.classes) == 1000
    paths = sorted(data.glob("imagenet/*/*"))[1::2] if imagenet else sorted(data.glob("flowers/test/*/*"))
    random.Random(0).shuffle(paths)
    for path in paths:
        with path.open("rb") as file:
            yield preprocess(open_photo(file), description.input), description.class_index(path.parent.name), path
