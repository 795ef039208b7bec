"""The flower study: six attacks on FlowerCNN, with and without each defence."""

from matplotlib.figure import Figure

from benchmarks.output import OUTPUT, option_parser, table
from benchmarks.studies.lab import Lab
from greenfly.schemas.formatting import percent

TEST_PHOTOS, ROSES = 362, 63
CLAIMED_CW = {"attack": "cw", "target": "random:1", "confidence": 10, "initial_c": 1, "learning_rate": 0.01}
CLAIMED = {
    "FGSM, ε 0.1": {"attack": "fgsm", "epsilon": 0.1},
    "BIM, ε 0.1, 10 steps of 0.01": {"attack": "bim", "epsilon": 0.1, "step_size": 0.01, "steps": 10},
    "PGD, ε 0.1, 10 steps of 0.01": {"attack": "pgd", "epsilon": 0.1, "step_size": 0.01, "steps": 10},
    "JSMA, θ 0.1, 100 steps": {"attack": "jsma", "theta": 0.1, "steps": 100},
    "C&W, targeted, κ 10": CLAIMED_CW | {"steps": 100, "search_steps": 1, "squared": False, "stop_early": True},
    "DeepFool": {"attack": "deepfool"},
}
DEFAULTS = {f"`{name}`, our defaults": {"attack": name} for name in ("fgsm", "bim", "pgd", "jsma", "cw", "lattice")}
SLOW = ("jsma", "cw")
DEFENCES = ("blur:1", "jpeg:75", "bits:4", "noise:0.05", "PGD training")


def fgsm_against_epsilon(lab, photos):
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes, levels = figure.subplots(), (1, 2, 4, 8, 12, 25, 51)
    for model in ("flower_cnn", "flower_cnn_robust"):
        runs = [
            lab.evaluate(photos, model, lab.count(100, TEST_PHOTOS), {"attack": "fgsm", "epsilon": each / 255})[0]
            for each in levels
        ]
        axes.plot([each / 255 for each in levels], [100 * run.success_rate for run in runs], "o-", label=model)
        yield f"`{model}`", runs[0].attacked, *(percent(run.success_rate) for run in runs)
    axes.set(xlabel="ε", ylabel="FGSM's success, %", ylim=(0, 103))
    axes.legend()
    figure.savefig(OUTPUT / "flowers-fgsm.png", dpi=90)


def rose_to_tulip(lab, photos):
    for words, target in (("untargeted", None), ("aimed at tulip", "tulip")):
        attack = {"attack": "fgsm", "epsilon": 0.05, "target": target}
        summary, lines = lab.evaluate(photos / "roses", "flower_cnn", ROSES, attack)
        tulips = sum(line["predicted_after"] == "tulip" for line in lines)
        yield words, summary.attacked, percent(summary.success_rate), percent(tulips / summary.attacked)


def undefended(lab, photos):
    for name, attack in (CLAIMED | DEFAULTS).items():
        run, _ = lab.evaluate(
            photos, "flower_cnn", lab.count(25 if attack["attack"] in SLOW else 100, TEST_PHOTOS), attack
        )
        yield name, run.attacked, percent(run.success_rate), run.mean_l2, run.median_l2, run.gradients, run.seconds


def defended(lab, photos):
    for defence in DEFENCES:
        model, field = ("flower_cnn", defence) if ":" in defence else ("flower_cnn_robust", None)
        share = 0.4 if defence.startswith("noise") else 1  # Each of its gradients is eight.
        for name, attack in CLAIMED.items():
            count = lab.count(15 * share, TEST_PHOTOS)
            run, _ = lab.evaluate(photos, model, count, attack, defence=field)
            rates = map(percent, (run.success_rate, run.unaware_success_rate))
            yield defence, name, f"{run.attacked} of {count}", *rates, run.mean_l2


parser = option_parser(__doc__)
parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of photos; 200 uses all 362")
arguments = parser.parse_args()
study = Lab(arguments.scale), arguments.data / "flowers" / "test"
table(
    "flowers-fgsm",
    ["model", "photos", "ε 1/255", "2/255", "4/255", "8/255", "0.05", "0.1", "0.2"],
    fgsm_against_epsilon(*study),
)
table("flowers-rose", ["FGSM at ε 0.05", "roses", "success", "became a tulip"], rose_to_tulip(*study))
table(
    "flowers-attacks",
    ["attack", "photos", "success", "mean L2", "median L2", "gradients", "seconds"],
    undefended(*study),
)
table(
    "flowers-defences",
    ["defence", "attack", "correct photos", "success, adaptive", "unaware", "mean L2"],
    defended(*study),
)
