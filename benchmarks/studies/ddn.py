"""The DDN study (Rony et al. 2019): DDN against C&W and DeepFool, with `lattice` as an extra row."""

import math
import tarfile
import tempfile
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.output import OUTPUT, option_parser, table
from benchmarks.photos import mnist_test_set
from benchmarks.studies.lab import Lab
from greenfly.imaging.pixels import encode_png
from greenfly.schemas.formatting import percent

PUBLISHED = 1000
CW_GRID = list(product((0.01, 0.05, 0.1, 0.5, 1), (0.001, 0.01, 0.1, 1, 10, 100, 1000)))
DDN_GRID = list(product((0.3, 1, 3), (0.02, 0.05, 0.1)))
LONG_CW = {"attack": "cw", "search_steps": 9, "steps": 10_000, "initial_c": 0.01, "learning_rate": 0.01}


@dataclass
class Subject:
    """Numbers of images at scale 1. Work that would get less than half an image is left out."""

    name: str
    model: str
    images: float  # For an attack of 100 gradients; longer ones get fewer.
    tuning_images: float
    long_cw_images: float
    targeted_images: float
    targets: str = "all"


SUBJECTS = [
    Subject("MNIST", "mnist_cnn", 1000, 8, 4, 10),
    Subject("CIFAR-10 (JPEG)", "cifar10_cnn", 100, 3, 1, 3),
    Subject("ImageNet", "inception_v3", 2, 0.02, 0.01, 0.02, "random:100"),
]


def unpack(data, folder):
    """For each model, folders to report on and to tune on, which share no image."""
    images, labels = mnist_test_set(data)
    files = {
        f"mnist_cnn/{part}/{labels[index]}/{index:04}.png": encode_png(images[index])
        for part, start in (("report", 0), ("tune", 9000))
        for index in range(start, start + PUBLISHED)
    }
    # The JPEG copy is sorted into classes, so its first 1,000 are the first 100 of each.
    with tarfile.open(data / "cifar10-jpeg.tar.gz", "r|gz") as archive:
        for entry in archive:
            if (
                entry.isfile()
                and entry.name.startswith("test/")
                and not 100 <= (index := int(Path(entry.name).stem)) < 900
            ):
                files[f"cifar10_cnn/{'report' if index < 100 else 'tune'}/{entry.name[5:]}"] = archive.extractfile(
                    entry
                ).read()
    for index, path in enumerate(sorted(data.glob("imagenet/*/*"))):
        files[f"inception_v3/{('tune', 'report')[index % 2]}/{path.parent.name}/{path.name}"] = path.read_bytes()
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


class Study:
    def __init__(self, lab, folder):
        self.lab, self.folder, self.tuned = lab, folder, {}

    def run(self, subject, images, attack, part="report", model=None):
        if images * self.lab.scale < 0.5:
            return None, []
        folder = self.folder / subject.model / part
        return self.lab.evaluate(folder, model or subject.model, self.lab.count(images, PUBLISHED), attack)

    def grid_searches(self):
        """The highest success wins, and then the lowest mean L2."""
        for subject in SUBJECTS:
            grids = {
                f"C&W {searches}×{steps}": [
                    {"attack": "cw", "search_steps": searches, "steps": steps, "learning_rate": rate, "initial_c": c}
                    for rate, c in CW_GRID
                ]
                for searches, steps in ((4, 25), (1, 100))
            }
            grids["DDN′ 100"] = [
                {"attack": "ddn", "initial_radius": radius, "gamma": gamma} for radius, gamma in DDN_GRID
            ]
            for name, grid in grids.items():
                runs = [(self.run(subject, subject.tuning_images, attack, "tune")[0], attack) for attack in grid]
                if runs[0][0] is None:  # Too few images to tune on, so the model's own defaults stand.
                    self.tuned[subject.name, name] = {
                        key: grid[0][key] for key in grid[0] if key in ("attack", "search_steps", "steps")
                    }
                    continue
                run, best = min(runs, key=lambda pair: (-(pair[0].success_rate or 0), pair[0].mean_l2 or math.inf))
                self.tuned[subject.name, name] = best
                chosen = ", ".join(f"{key} {best[key]:g}" for key in list(best)[-2:])
                yield subject.name, name, run.attacked, chosen, percent(run.success_rate), run.mean_l2

    def untargeted(self):
        """Experiments 1 and 3."""
        for subject in SUBJECTS:
            attacks = {name: (self.tuned[subject.name, name], subject.images) for name in ("C&W 4×25", "C&W 1×100")}
            attacks["C&W 9×10,000"] = LONG_CW, subject.long_cw_images
            attacks["DeepFool 100"] = {"attack": "deepfool", "steps": 100}, subject.images
            for steps, share in ((100, 1), (300, 0.1), (1000, 0.03)):
                attacks[f"DDN {steps:,}"] = {"attack": "ddn", "steps": steps}, subject.images * share
            if len(self.tuned[subject.name, "DDN′ 100"]) > 1:
                attacks["DDN′ 100"] = self.tuned[subject.name, "DDN′ 100"], subject.images
            attacks["`lattice`"] = {"attack": "lattice"}, subject.images
            sizes = {}
            for name in sorted(attacks, key=lambda name: name != "DDN 100"):
                run, lines = self.run(subject, attacks[name][1], attacks[name][0])
                if run:
                    sizes[name] = {line["file"]: float(line["l2"]) for line in lines if line["success"] == "True"}
                    figures = (
                        run.mean_l2,
                        run.median_l2,
                        _ratio(sizes[name], sizes["DDN 100"]),
                        run.gradients,
                        run.seconds,
                    )
                    yield subject.name, name, run.attacked, percent(run.success_rate), *figures

    def targeted(self):
        """Experiment 2."""
        for subject in SUBJECTS:
            attacks = {name: (self.tuned[subject.name, name], 1) for name in ("C&W 4×25", "C&W 1×100")}
            attacks["C&W 9×10,000"] = LONG_CW, 0.02
            attacks |= {
                f"DDN {steps:,}": ({"attack": "ddn", "steps": steps}, share)
                for steps, share in ((100, 1), (300, 0.3), (1000, 0.1))
            }
            attacks["`lattice`"] = {"attack": "lattice"}, 1
            for name, (attack, share) in attacks.items():
                if run := self.run(subject, subject.targeted_images * share, attack | {"target": subject.targets})[0]:
                    cases = [
                        figure
                        for case in (run, run.least_likely)
                        for figure in (percent(case.success_rate), case.mean_l2)
                    ]
                    yield subject.name, name, run.attacked, *cases

    def best_c(self):
        figure = Figure(figsize=(6, 3.4), layout="constrained")
        axes, search = figure.subplots(), LONG_CW | {"steps": 100, "learning_rate": 0.1}
        for model in ("mnist_cnn", "mnist_cnn_robust"):
            _, lines = self.run(SUBJECTS[0], 40, search, model=model)
            powers = sorted(math.log2(float(line["c"])) for line in lines if line["success"] == "True")
            axes.hist(powers, bins=range(-12, 13), alpha=0.6, label=model)
            yield f"`{model}`", len(powers), *(2**power for power in (powers[0], powers[len(powers) // 2], powers[-1]))
        axes.set(xlabel="log₂ of the best c", ylabel="images")
        axes.legend()
        figure.savefig(OUTPUT / "ddn-best-c.png", dpi=90)


def _ratio(sizes, reference):
    """Rows have different numbers of images, so this compares them on those that they share."""
    logs = [math.log(sizes[file] / reference[file]) for file in sizes.keys() & reference.keys()]
    return math.exp(sum(logs) / len(logs)) if logs else None


parser = option_parser(__doc__)
parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of images, each up to 1,000")
arguments = parser.parse_args()
with tempfile.TemporaryDirectory() as scratch:
    unpack(arguments.data, Path(scratch))
    study = Study(Lab(arguments.scale), Path(scratch))
    table("ddn-grid", ["data", "attack", "images", "chosen", "success", "mean L2"], study.grid_searches())
    columns = ["success", "mean L2", "median L2", "L2 ÷ DDN 100's", "gradients", "seconds"]
    table("ddn-untargeted", ["data", "attack", "images", *columns], study.untargeted())
    columns = ["average: success", "mean L2", "least likely: success", "mean L2"]
    table("ddn-targeted", ["data", "attack", "images", *columns], study.targeted())
    table("ddn-best-c", ["model", "images", "smallest best c", "median", "largest"], study.best_c())
