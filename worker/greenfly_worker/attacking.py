"""From requests and pixels to verified results. It knows nothing of the store, so the command line uses it too."""

import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from greenfly.artifacts import ADVERSARIAL
from greenfly.descriptions import ModelDescription
from greenfly.parameters import LEVELS
from greenfly.pixels import Pixels, decode_png, encode_png
from greenfly.replies import AttackResult, Prediction
from greenfly.requests import AttackRequest, PredictFields
from greenfly_attacks.problem import Problem
from greenfly_attacks.search import search
from greenfly_attacks.verify import psnr, ssim, verify
from greenfly_worker.shelf import Shelf

_TOP = 5

Step = tuple[int, int]


@dataclass(frozen=True)
class Attacked:
    request: AttackRequest  # With the label and the target settled.
    result: AttackResult
    files: dict[str, bytes]


def attack_batch(
    shelf: Shelf, requests: Sequence[AttackRequest], originals: Sequence[Pixels]
) -> Generator[Step, None, list[Attacked]]:
    """The requests may differ only in their labels, targets and seeds."""
    served = shelf.get(requests[0].model)
    started, pixels = time.perf_counter(), _stack(originals)
    targets = [request.target for request in requests if request.target is not None]
    labels, seeds = [request.label for request in requests], [request.seed for request in requests]
    problem = Problem(served.model, pixels.to(served.device).float(), labels, targets or None, seeds)

    steps = search(problem, requests[0].parameters)
    while True:
        try:
            step = next(steps)
        except StopIteration as stop:
            pngs = [encode_png(image) for image in stop.value.cpu().numpy()]
            break
        paused = time.perf_counter()
        yield step
        started += time.perf_counter() - paused

    returned = _stack([decode_png(png) for png in pngs])
    verdicts = verify(problem, returned)
    seconds = (time.perf_counter() - started) / len(requests)
    attacked = []
    for row, (request, verdict) in enumerate(zip(requests, verdicts, strict=True)):
        result = AttackResult(
            success=verdict.success,
            already_adversarial=verdict.already_adversarial,
            margin=verdict.margin,
            before=top_predictions(verdict.before, served.description),
            after=top_predictions(verdict.after, served.description),
            norms=verdict.norms,
            psnr=psnr(verdict.norms, pixels[row].numel()),
            ssim=ssim(pixels[row], returned[row]),
            gradients=verdict.gradients,
            seconds=seconds,
            perturbation_scale=127 / max(round(verdict.norms.linf * LEVELS), 1),
            details=verdict.details,
        )
        label, target = problem.labels[row], int(problem.goal.classes[row]) if targets else None
        settled = request.model_copy(update={"label": None if label == target else label, "target": target})
        attacked.append(Attacked(settled, result, {ADVERSARIAL: pngs[row]}))
    return attacked


def predict_batch(shelf: Shelf, requests: Sequence[PredictFields], images: Sequence[Pixels]) -> list[list[Prediction]]:
    served = shelf.get(requests[0].model)
    with torch.no_grad():
        logits = served.model(_stack(images).to(served.device).permute(0, 3, 1, 2) / LEVELS)
    return [top_predictions(row, served.description) for row in logits.softmax(1).cpu()]


def top_predictions(probabilities: Tensor, model: ModelDescription) -> list[Prediction]:
    ranked = probabilities.sort(descending=True, stable=True)
    return [
        Prediction(index=index, label=model.classes[index], probability=probability)
        for index, probability in zip(ranked.indices[:_TOP].tolist(), ranked.values[:_TOP].tolist(), strict=True)
    ]


def _stack(images: Sequence[Pixels]) -> Tensor:
    return torch.from_numpy(np.stack(images))
