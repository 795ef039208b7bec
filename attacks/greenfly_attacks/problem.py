"""A batch to attack, and the attacks' only way to the model.

Attacks see an image as a row of D levels, from 0 to 255, so a batch is N×D and a value for each image is N×1.
Their state always covers the whole batch; a mask says which images are still being worked on.
"""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from greenfly.errors import InvalidInput
from greenfly.parameters import LEVELS
from greenfly_attacks.defences import Defended, Model
from greenfly_attacks.goal import Goal
from greenfly_attacks.steps import Step

SUCCESS_MARGIN = 0.001
# Attacks aim a little further, as float32 logits vary in their last digits with the batch size.
SEARCH_MARGIN = 2 * SUCCESS_MARGIN
_STEPS_BETWEEN_SYNCS = 4
_PASSES_REMEMBERED = 3

Search = Generator[Step, None, Tensor]
"""An attack under way, which returns N×D whole levels."""


class Pass:
    """One forward pass, from which gradients can be taken until the attack next yields."""

    def __init__(self, problem: "Problem", images: Tensor, active: Tensor, differentiable: bool) -> None:
        self._problem, self._active = problem, active
        whole = problem.lockstep or active.all() or not active.any()  # Many models cannot take an empty batch.
        self._rows = None if whole else active[:, 0].nonzero()[:, 0]
        self._inputs = self._select(images).detach().requires_grad_(differentiable)
        generators = problem.generators if self._rows is None else [problem.generators[row] for row in self._rows]
        with torch.set_grad_enabled(differentiable):
            draws = problem.defended.sample(problem.as_images(self._inputs / LEVELS), generators)
            self._outputs = draws.mean(1)  # Its gradient is the expectation over the noise (EOT).
        self.draws = self._spread(draws.detach())
        if not (problem.lockstep or problem.defended.random):
            problem.recent.append((images.clone(), active, self.draws))

    @cached_property
    def logits(self) -> Tensor:
        """Over random draws: their mean, with the margin set one deviation lower, so that luck is not success."""
        mean, goal = self.draws.mean(1), self._problem.goal
        if self.draws.shape[1] == 1:
            return mean
        deviation, margin = torch.std_mean(goal.margins(self.draws), 1, keepdim=True)
        return mean.scatter_add(1, goal.classes, goal.sign * (goal.margin(mean) - margin + deviation))

    @property
    def margin(self) -> Tensor:
        return self._problem.goal.margin(self.logits)

    def fooled(self, confidence: float = 0) -> Tensor:
        return self._active & (self.margin >= SEARCH_MARGIN + confidence)

    def gradient(self, weights: Tensor, needed: Tensor | None = None, more: bool = False) -> Tensor:
        """Of the weighted sum of the logits, by level; zero where not `needed`. `more` keeps the graph."""
        needed = self._active if needed is None else needed & self._active
        self._problem.gradients += needed * self.draws.shape[1]
        gradient = None
        if self._outputs.requires_grad and (self._problem.lockstep or needed.any()):
            (gradient,) = torch.autograd.grad(
                self._outputs,
                self._inputs,
                self._select(weights * needed),
                retain_graph=more,
                allow_unused=True,
            )
        if not more:
            self._outputs = self._outputs.detach()
        gradient = self._spread(torch.zeros_like(self._inputs) if gradient is None else gradient.nan_to_num_(0, 0, 0))
        if self._problem.flat is None:
            self._problem.flat = needed & (gradient.abs().amax(1, keepdim=True) == 0)
        return gradient

    def _select(self, values: Tensor) -> Tensor:
        return values if self._rows is None else values[self._rows]

    def _spread(self, values: Tensor) -> Tensor:
        if self._rows is None:
            return values
        return values.new_zeros(len(self._active), *values.shape[1:]).index_copy_(0, self._rows, values)


class Problem:
    def __init__(
        self,
        model: Model,
        pixels: Tensor,
        labels: Sequence[int | None],
        targets: Sequence[int | Literal["least_likely"]] | None,
        seeds: Sequence[int],
        lockstep: bool | None = None,
        defence: str | None = None,
    ) -> None:
        """`pixels` are N×H×W×C whole levels, of the model's type and on its device.

        In `lockstep`, finished images stay in the batch. That wastes arithmetic but keeps shapes fixed and the
        host from waiting for the device, which is the better trade on a GPU.
        """
        self.defended, self.seeds = Defended(model, defence), seeds
        self.shape, self.originals = pixels.shape[1:], pixels.flatten(1)
        self.lockstep = pixels.is_cuda if lockstep is None else lockstep
        self.gradients = torch.zeros(len(pixels), 1, dtype=torch.long, device=pixels.device)
        self.flat: Tensor | None = None  # Where the first gradient was zero.
        self.recent: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=_PASSES_REMEMBERED)
        self.details: dict[str, Tensor] = {}
        self.generators = [torch.Generator(pixels.device).manual_seed(seed) for seed in seeds]
        self._questions = 0

        everything = torch.ones_like(self.gradients, dtype=torch.bool)
        self._first_pass: Pass | None = Pass(self, self.originals, everything, differentiable=True)
        self.before = self.judge(self.originals) if self.defended.random else self._first_pass.draws
        scores = self.before.softmax(2).mean(1) if self.defended.random else self.before[:, 0]
        for index in (*labels, *(targets or ())):
            if isinstance(index, int) and not 0 <= index < scores.shape[1]:
                raise InvalidInput(f"The model has classes 0 to {scores.shape[1] - 1}, not {index}.")
        predicted = scores.argmax(1).tolist()
        self.labels = [guess if label is None else label for label, guess in zip(labels, predicted, strict=True)]
        classes = torch.tensor(self.labels, device=pixels.device)[:, None]
        if targets is not None:
            last = scores.scatter(1, classes, torch.inf).argmin(1).tolist()
            wanted = [
                worst if target == "least_likely" else target for target, worst in zip(targets, last, strict=True)
            ]
            classes = torch.tensor(wanted, device=pixels.device)[:, None]
        self.goal = Goal(classes, targets is not None)
        self.open = self.goal.usual_margin(self.before) < SUCCESS_MARGIN  # Not adversarial already.
        self.logits = self._first_pass.logits
        self.margin = self.goal.margin(self.logits).clamp(max=SUCCESS_MARGIN)

    def judge(self, images: Tensor) -> Tensor:
        """The N×draws×classes logits that decide success.

        Every pass is exact, so one that was just made on the very same pixels is not made again.
        """
        if not self.recent:
            return self.defended.judge(self.as_images(images / LEVELS), self.seeds)
        draws, unseen = torch.empty_like(self.before), torch.ones_like(self.open[:, 0])
        for seen, active, seen_draws in self.recent:
            same = active[:, 0] & ((seen - images).abs_().amax(1) == 0)
            draws[same], unseen[same] = seen_draws[same], False
        if unseen.any():
            draws[unseen] = self.defended.judge(self.as_images(images[unseen] / LEVELS), [])
        return draws

    def as_images(self, rows: Tensor) -> Tensor:
        """An N×C×H×W view, channels-last in memory."""
        return rows.view(-1, *self.shape).permute(0, 3, 1, 2)

    def forward(self, images: Tensor, active: Tensor, differentiable: bool = True) -> Pass:
        first_pass, self._first_pass = self._first_pass, None
        if first_pass and images is self.originals:
            first_pass._active = active
            return first_pass
        del first_pass  # Its graph goes before the next is built.
        return Pass(self, images, active, differentiable)

    def release(self) -> None:
        """An unused first pass and this problem would keep each other, and a graph, alive."""
        self._first_pass = None

    def all_done(self, active: Tensor) -> bool:
        """In lockstep it looks only now and then; masks make the extra steps change nothing."""
        self._questions += 1
        if self.lockstep and self._questions % _STEPS_BETWEEN_SYNCS:
            return False
        return not active.any()

    def clip(self, perturbation: Tensor) -> Tensor:
        """The perturbed images."""
        return (self.originals + perturbation).clamp_(0, LEVELS)

    def random(self, draw: Callable[..., Tensor], width: int | None = None) -> Tensor:
        """`torch.rand` or `torch.randn`, from each image's own seed."""
        like = self.originals
        width = width or like.shape[1]
        return torch.stack([draw(width, generator=g, dtype=like.dtype, device=like.device) for g in self.generators])
