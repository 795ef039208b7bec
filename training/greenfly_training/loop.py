"""The training loop, resumable after each epoch."""

import math
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from greenfly.errors import InvalidInput
from greenfly_models.architectures import ConvNet
from greenfly_models.devices import has_fast_bfloat16
from greenfly_training.augment import augment
from greenfly_training.batch_norm import with_batch_norm, without_batch_norm
from greenfly_training.recipes import Recipe

CHECKPOINT_VERSION = 1
FULL_SIZE_SHARE = 0.15  # The last epochs see whole images, as the served model will.

Adversary = Callable[[nn.Module, Tensor, Tensor, float], Tensor]
"""Takes the network, images, labels and the share of training done; returns the images to learn from."""


def fit(
    network: ConvNet,
    images: Tensor,
    labels: Tensor,
    *,
    recipe: Recipe,
    input_size: int,
    checkpoint: Path,
    device: torch.device,
    adversary: Adversary | None = None,
    seed: int = 0,
    options: object = None,
    report: Callable[[float, float], None] = lambda epochs_done, loss: None,
) -> ConvNet:
    """Trains on uint8 N×C×H×W `images` and returns the plain network, on the CPU.

    A checkpoint is resumed only by a run with the same data, recipe, seed and `options`.
    """
    network = with_batch_norm(network).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    hidden = [weight for weight in network.parameters() if weight.dim() > 1][1:-1]
    others = [weight for weight in network.parameters() if not any(weight is other for other in hidden)]
    # Muon needs a fraction of Adam's epochs. It takes matrices only, so it gets flat views of the kernels.
    matrices = [nn.Parameter(_as_matrix(weight.data)) for weight in hidden]
    optimisers: list[torch.optim.Optimizer] = [
        torch.optim.Muon(matrices, weight_decay=recipe.weight_decay, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, weight_decay=0),
    ]
    parts: list[nn.Module | torch.optim.Optimizer] = [network, *optimisers]
    run = [CHECKPOINT_VERSION, asdict(recipe), seed, options, len(labels), int(labels.sum())]
    first_epoch = _resume(checkpoint, run, parts) if checkpoint.exists() else 0

    batches = math.ceil(len(labels) / recipe.batch_size)
    for epoch in range(first_epoch, recipe.epochs):
        torch.manual_seed(seed * 100_000 + epoch)
        early = epoch + 1 <= recipe.epochs * (1 - FULL_SIZE_SHARE)
        crop = recipe.early_crop if early and recipe.early_crop else input_size
        for step, rows in enumerate(torch.randperm(len(labels)).tensor_split(batches)):
            done = (epoch + (step + 1) / batches) / recipe.epochs
            views, truth = (augment(images[rows].to(device) / 255, recipe, input_size, crop), labels[rows].to(device))
            if adversary:
                views = adversary(without_batch_norm(network), views, truth, done)
            with torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bfloat16(device)):
                loss = cross_entropy(network(views), truth, label_smoothing=0.05)
            network.zero_grad()
            loss.backward()
            for matrix, weight in zip(matrices, hidden, strict=True):
                assert weight.grad is not None
                matrix.grad = _as_matrix(weight.grad)
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = recipe.learning_rate * min(done / 0.03, (1.01 - done) / 0.8, 1)
                optimiser.step()
            report(done * recipe.epochs, loss.item())
        partial = checkpoint.with_suffix(".partial")
        torch.save({"run": run, "epochs": epoch + 1, "states": [part.state_dict() for part in parts]}, partial)
        partial.replace(checkpoint)
    return without_batch_norm(network).cpu()


def _as_matrix(weight: Tensor) -> Tensor:
    """A view, as the kernels are channels-last."""
    return weight.movedim(1, -1).view(len(weight), -1)


def _resume(checkpoint: Path, run: list[object], parts: list[nn.Module | torch.optim.Optimizer]) -> int:
    saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
    if saved["run"] != run:
        raise InvalidInput(f"{checkpoint} is from a run with other data or options. Delete it to start again.")
    for part, state in zip(parts, saved["states"], strict=True):
        part.load_state_dict(state)
    return int(saved["epochs"])
