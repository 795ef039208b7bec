"""Judges finished 8-bit images by the model's logits for them, never by what an attack believes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from greenfly.parameters import LEVELS
from greenfly.pixels import Pixels
from greenfly.replies import Norms
from greenfly_attacks.likeness import norms_between
from greenfly_attacks.passes import SUCCESS_MARGIN
from greenfly_attacks.problem import Problem


@dataclass(frozen=True)
class Verdict:
    """`margins` and `after` have an entry for the image and, if there is one, another for its `jpeg`."""

    margins: list[float]
    success_rate: float | None  # Against a random defence.
    already_adversarial: bool
    zero_gradient: bool
    before: Tensor  # Probabilities.
    after: Tensor
    norms: Norms
    gradients: int
    details: dict[str, float]
    jpeg: bytes | None

    @property
    def success(self) -> bool:
        return min(self.margins) >= SUCCESS_MARGIN


def verify(problem: Problem, returned: Sequence[Pixels]) -> list[Verdict]:
    jpegs: list[bytes | None] = [None] * len(returned)
    if canvas := problem.canvas:
        originals, jpegs = canvas.photos, [canvas.jpeg(photo) for photo in returned]
        inputs = torch.cat([canvas.model_inputs(*files) for files in zip(returned, jpegs, strict=True)])
        logits = problem.judge(inputs.to(problem.originals) / LEVELS)
    else:
        originals = problem.to_return(problem.originals)
        logits = problem.judge_levels(torch.from_numpy(np.stack(returned)).to(problem.originals).flatten(1))
    if not (logits.isfinite().all() and problem.before.isfinite().all()):
        raise ArithmeticError("the model returned logits that are not finite")

    rates = [None] * len(returned)
    if problem.defended.random:
        rates = (problem.goal.margins(logits) >= SUCCESS_MARGIN).cpu().double().mean(2).amin(1).tolist()
    before, after = (draws.softmax(3).mean(2).cpu() for draws in (problem.before, logits))
    flat = torch.zeros_like(problem.open) if problem.flat is None else problem.flat
    counts = torch.cat([flat, problem.open, problem.gradients], 1).tolist()
    details = {name: values[:, 0].tolist() for name, values in problem.details.items()}
    margins = problem.goal.usual_margin(logits).tolist()
    return [
        Verdict(
            margins=margins[row],
            success_rate=rates[row],
            zero_gradient=bool(was_flat),
            already_adversarial=not was_open,
            before=before[row, 0],
            after=after[row],
            norms=norms_between(originals[row], returned[row]),
            gradients=gradients,
            details={name: values[row] for name, values in details.items()},
            jpeg=jpegs[row],
        )
        for row, (was_flat, was_open, gradients) in enumerate(counts)
    ]
