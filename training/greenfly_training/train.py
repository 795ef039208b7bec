"""`greenfly train`: from a folder of images to weights and a model list that serves them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from greenfly.errors import InvalidInput
from greenfly.schemas.builtin import BUILTIN_MODELS
from greenfly.schemas.parameters import Pgd
from greenfly.schemas.requests import validate
from greenfly_models.architectures import ARCHITECTURES
from greenfly_models.checkpoints import save_weights
from greenfly_models.devices import choose_device, keep_freed_memory
from greenfly_training.adversaries import Method, adversary
from greenfly_training.data import load_training_set
from greenfly_training.loop import fit
from greenfly_training.recipes import ATTACK_STEPS, PGD_EPSILON, RECIPES


@dataclass(frozen=True)
class Trained:
    weights: Path
    model_list: Path
    served_as: str


def train(
    architecture: str,
    data: Path,
    output: Path,
    *,
    method: Method | None = None,
    budget: float | None = None,
    attack_steps: int | None = None,
    epochs: int | None = None,
    seed: int = 0,
    first_label: int | None = None,
    bit_depth: int | None = None,
    device: str = "auto",
    overwrite: bool = False,
    report: Callable[[float, int, float], None] = lambda epochs_done, epochs, loss: None,
    warn: Callable[[str], None] = lambda message: None,
) -> Trained:
    if architecture not in ARCHITECTURES:
        raise InvalidInput(f"{architecture!r} cannot be trained. Choose from {', '.join(ARCHITECTURES)}.")
    if method is None and (budget or attack_steps):
        raise InvalidInput("--epsilon and --attack-steps go with --adversarial.")
    name = f"{architecture}_robust" if method else architecture
    weights, model_list = output / f"{name}.safetensors", output / f"{name}.toml"
    if weights.exists() and not overwrite:
        raise InvalidInput(f"{weights} exists. Choose another folder with -o, or pass --overwrite.")

    model, recipe = BUILTIN_MODELS[architecture], RECIPES[architecture]
    recipe = replace(recipe, epochs=epochs or (recipe.adversarial_epochs if method else recipe.epochs))
    attack, checkpoint = None, output / f"{name}.checkpoint"
    if method == "pgd" and budget and not checkpoint.exists():  # A run that is under way keeps its budget.
        validate(Pgd, {"epsilon": budget}, "pgd")
    if method:
        attack = (
            method,
            budget or (PGD_EPSILON if method == "pgd" else recipe.largest_l2),
            attack_steps or ATTACK_STEPS[method],
        )
    images, labels, skipped = load_training_set(data, model, recipe.stored_size, first_label, bit_depth)
    for line in skipped:
        warn(f"Skipped {line}")

    keep_freed_memory()
    output.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(seed)
    network = fit(
        ARCHITECTURES[architecture](),
        images,
        labels,
        recipe=recipe,
        input_size=model.input.shape[1],
        checkpoint=checkpoint,
        device=choose_device(device),
        adversary=adversary(*attack) if attack else None,
        seed=seed,
        options=attack,
        report=lambda epochs_done, loss: report(epochs_done, recipe.epochs, loss),
    )
    save_weights(network, weights)
    model_list.write_text(
        f'version = 1\n\n[models.my_{name}]\narchitecture = "{architecture}"\nweights = "{weights.name}"\n'
        f"resize = {model.input.resize}\nmean = 0\nstd = 1\n"
    )
    checkpoint.unlink()
    return Trained(weights, model_list, f"my_{name}")
