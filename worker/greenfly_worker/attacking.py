"""From requests and pixels to verified results. It knows nothing of the store, so the command line uses it too."""

import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from greenfly.artifacts import amplification
from greenfly.pixels import Pixels, decode_png, encode_png
from greenfly.replies import AttackResult, Unaware
from greenfly.requests import AttackRequest
from greenfly_attacks.problem import Problem
from greenfly_attacks.search import search
from greenfly_attacks.steps import Step, reporting
from greenfly_attacks.verify import psnr, ssim, verify
from greenfly_models.served import Served
from greenfly_worker.predicting import stacked, top_predictions, try_transfer
from greenfly_worker.shelf import Shelf


@dataclass(frozen=True)
class Attacked:
    request: AttackRequest  # With the label and the target settled.
    result: AttackResult
    png: bytes


def attack_batch(
    shelf: Shelf, requests: Sequence[AttackRequest], originals: Sequence[Pixels], with_ssim: bool = True
) -> Generator[Step, None, list[Attacked]]:
    """The requests may differ only in their labels, targets and seeds."""
    first, served = requests[0], shelf.get(requests[0].model)
    started, pixels = time.perf_counter(), stacked(originals)
    targets = [request.target for request in requests if request.target is not None]
    labels, seeds = [request.label for request in requests], [request.seed for request in requests]
    problem = Problem(
        served.model, pixels.to(served.device).float(), labels, targets or None, seeds, defence=first.defence
    )

    steps = _search(served, problem, first)
    while True:
        try:
            step = next(steps)
        except StopIteration as stop:
            found, found_unaware = stop.value
            break
        paused = time.perf_counter()
        yield step
        started += time.perf_counter() - paused

    pngs = [encode_png(image) for image in found.cpu().numpy()]
    returned = stacked([decode_png(png) for png in pngs])
    verdicts, seconds = verify(problem, returned), (time.perf_counter() - started) / len(requests)
    unaware = None if found_unaware is None else verify(problem, found_unaware)
    attacked = []
    for row, (request, verdict) in enumerate(zip(requests, verdicts, strict=True)):
        result = AttackResult(
            success=verdict.success,
            success_rate=verdict.success_rate,
            already_adversarial=verdict.already_adversarial,
            margin=verdict.margin,
            before=top_predictions(verdict.before, served.description),
            after=top_predictions(verdict.after, served.description),
            norms=verdict.norms,
            psnr=psnr(verdict.norms, pixels[row].numel()),
            ssim=ssim(pixels[row], returned[row]) if with_ssim else float("nan"),
            gradients=verdict.gradients,
            seconds=seconds,
            perturbation_scale=amplification(verdict.norms.linf),
            details=verdict.details,
            zero_gradient=verdict.zero_gradient,
            unaware=Unaware.model_validate(unaware[row], from_attributes=True) if unaware else None,
            transfers=[
                try_transfer(shelf.get(name), originals[row], returned[row].numpy()) for name in first.other_models
            ],
        )
        label, target = problem.labels[row], int(problem.goal.classes[row]) if targets else None
        settled = request.model_copy(update={"label": None if label == target else label, "target": target})
        attacked.append(Attacked(settled, result, pngs[row]))
    return attacked


def _search(
    served: Served, problem: Problem, request: AttackRequest
) -> Generator[Step, None, tuple[Tensor, Tensor | None]]:
    """The pixels to return and, beside an attack that knows of a defence, those of one that does not."""
    if not request.defence:
        return (yield from search(problem, request.parameters)), None
    pixels = problem.originals.view(-1, *problem.shape)
    targets = problem.goal.classes[:, 0].tolist() if problem.goal.targeted else None

    def unaware_search() -> Generator[Step, None, Tensor]:
        undefended = Problem(served.model, pixels, problem.labels, targets, problem.seeds)
        found = yield from search(undefended, request.parameters)
        if not request.adaptive:
            problem.gradients, problem.details, problem.flat = undefended.gradients, undefended.details, undefended.flat
        return torch.where(problem.open[..., None, None], found, pixels.to(found))

    if not request.adaptive:
        return (yield from unaware_search()), None
    # The two searches are the two halves of the job's progress.
    aware = yield from reporting(search(problem, request.parameters), lambda done, total: (done, 2 * total))
    return aware, (yield from reporting(unaware_search(), lambda done, total: (total + done, 2 * total)))
