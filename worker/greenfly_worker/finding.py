"""Runs one batch of attacks, saves what they find as files, and verifies those files."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from greenfly.artifacts import ADVERSARIAL, ADVERSARIAL_JPEG
from greenfly.pixels import Pixels, decode_png, encode_png
from greenfly.requests import AttackRequest, jpeg_quality
from greenfly_attacks.canvas import Canvas
from greenfly_attacks.problem import Problem
from greenfly_attacks.search import search
from greenfly_attacks.steps import Step, reporting
from greenfly_attacks.verify import Verdict, verify
from greenfly_models.served import Served
from greenfly_worker.predicting import stacked


@dataclass(frozen=True)
class Found:
    request: AttackRequest  # With the label and the target settled.
    files: dict[str, bytes]
    pixels: Pixels  # Decoded from the PNG.
    verdict: Verdict
    unaware: Verdict | None


def find_examples(
    served: Served, requests: Sequence[AttackRequest], originals: Sequence[Pixels]
) -> Generator[Step, None, list[Found]]:
    """The requests may differ only in their labels, targets and seeds."""
    first, canvas = requests[0], None
    if first.full_size or first.survive:
        canvas = Canvas(originals, served.description.input, jpeg_quality(first.survive))
    pixels = (torch.from_numpy(canvas.grid) if canvas else stacked(originals)).to(served.device).float()
    targets = [request.target for request in requests if request.target is not None]
    labels, seeds = [request.label for request in requests], [request.seed for request in requests]
    problem = Problem(served.model, pixels, labels, targets or None, seeds, defence=first.defence, canvas=canvas)
    images, unaware_images = yield from _search(served, problem, first)

    pngs = [encode_png(image) for image in problem.to_return(images)]
    returned = [decode_png(png) for png in pngs]
    unaware = None if unaware_images is None else verify(problem, problem.to_return(unaware_images))
    found, goals = [], problem.goal.classes[:, 0].tolist()
    for row, (request, verdict) in enumerate(zip(requests, verify(problem, returned), strict=True)):
        label, target = problem.labels[row], goals[row] if targets else None
        settled = request.model_copy(update={"label": None if label == target else label, "target": target})
        files = {ADVERSARIAL: pngs[row]} | ({ADVERSARIAL_JPEG: verdict.jpeg} if verdict.jpeg else {})
        found.append(Found(settled, files, returned[row], verdict, unaware[row] if unaware else None))
    return found


def _search(
    served: Served, problem: Problem, request: AttackRequest
) -> Generator[Step, None, tuple[Tensor, Tensor | None]]:
    """The levels to return and, beside an attack that knows of a defence, those of one that does not."""
    if not request.defence:
        return (yield from search(problem, request.parameters)), None
    pixels = problem.originals.view(-1, *problem.shape)
    targets = problem.goal.classes[:, 0].tolist() if problem.goal.targeted else None

    def unaware_search() -> Generator[Step, None, Tensor]:
        undefended = Problem(served.model, pixels, problem.labels, targets, problem.seeds, canvas=problem.canvas)
        found = yield from search(undefended, request.parameters)
        if not request.adaptive:
            problem.gradients, problem.details, problem.flat = undefended.gradients, undefended.details, undefended.flat
        return torch.where(problem.open, found, problem.originals)

    if not request.adaptive:
        return (yield from unaware_search()), None
    # The two searches are the two halves of the job's progress.
    aware = yield from reporting(search(problem, request.parameters), lambda done, total: (done, 2 * total))
    return aware, (yield from reporting(unaware_search(), lambda done, total: (total + done, 2 * total)))
