"""Judges finished 8-bit images by the model's logits for them, never by what an attack believes."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import conv2d

from greenfly.parameters import LEVELS
from greenfly.replies import Norms
from greenfly_attacks.problem import SUCCESS_MARGIN, Problem

_SSIM_WINDOW = 7


@dataclass(frozen=True)
class Verdict:
    success: bool
    success_rate: float | None  # Against a random defence.
    already_adversarial: bool
    zero_gradient: bool
    margin: float
    before: Tensor  # Probabilities.
    after: Tensor
    norms: Norms
    gradients: int
    details: dict[str, float]


def verify(problem: Problem, pixels: Tensor) -> list[Verdict]:
    """`pixels` are N×H×W×C uint8."""
    images = pixels.to(problem.originals).flatten(1)
    logits = problem.judge(images)
    if not (logits.isfinite().all() and problem.before.isfinite().all()):
        raise ArithmeticError("the model returned logits that are not finite")
    margins = problem.goal.usual_margin(logits)[:, 0].tolist()
    rates = (problem.goal.margins(logits) >= SUCCESS_MARGIN).cpu().double().mean(1).tolist()
    before, after = (draws.softmax(2).mean(1).cpu() for draws in (problem.before, logits))
    changes = (images - problem.originals).abs_().to(torch.int32).cpu()
    return [
        Verdict(
            success=margin >= SUCCESS_MARGIN,
            success_rate=rates[row] if problem.defended.random else None,
            zero_gradient=problem.flat is not None and bool(problem.flat[row]),
            already_adversarial=not problem.open[row],
            margin=margin,
            before=before[row],
            after=after[row],
            norms=_norms(changes[row]),
            gradients=int(problem.gradients[row]),
            details={name: float(values[row]) for name, values in problem.details.items()},
        )
        for row, margin in enumerate(margins)
    ]


def _norms(changes: Tensor) -> Norms:
    """Summed as integers, so they are exact."""
    counts = changes.bincount().tolist()
    return Norms(
        l0=sum(counts[1:]),
        l1=sum(size * count for size, count in enumerate(counts)) / LEVELS,
        l2=math.sqrt(sum(size**2 * count for size, count in enumerate(counts))) / LEVELS,
        linf=(len(counts) - 1) / LEVELS,
    )


def psnr(norms: Norms, values: int) -> float | None:
    return 10 * math.log10(values / norms.l2**2) if norms.l2 else None


def ssim(original: Tensor, adversarial: Tensor) -> float:
    """Wang et al.'s structural similarity of two H×W×C uint8 images, with a uniform window."""
    window = min(_SSIM_WINDOW, *original.shape[:2])
    # In terms of the sum and the difference, float32 keeps the small difference that matters here.
    total, difference = original.float() + adversarial - LEVELS, original.float() - adversarial
    planes = torch.cat([total, difference, total.square(), difference.square()], 2)[None].permute(0, 3, 1, 2)
    for shape in ((window, 1), (1, window)):
        planes = conv2d(planes, planes.new_full((planes.shape[1], 1, *shape), 1 / window), groups=planes.shape[1])
    total, difference, total_squares, difference_squares = planes.contiguous().chunk(4, 1)
    unbiased = window**2 / max(window**2 - 1, 1)
    terms = [
        ((total + LEVELS).square(), difference.square(), 0.01),
        (
            unbiased * (total_squares - total.square()),
            unbiased * (difference_squares - difference.square()),
            0.03,
        ),
    ]
    brightness, structure = (1 - 2 * apart / (shared + apart + 2 * (k * LEVELS) ** 2) for shared, apart, k in terms)
    return float((brightness * structure).mean())
