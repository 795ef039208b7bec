"""A batch to attack, and the attacks' only way to the model.

Attacks see an image as a row of D levels, from 0 to 255, so a batch is N×D and a value for each image is N×1.
Their state always covers the whole batch; a mask says which images are still being worked on.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from greenfly.errors import InvalidInput
from greenfly.parameters import LEVELS

SUCCESS_MARGIN = 0.001
# Attacks aim a little further, as float32 logits vary in their last digits with the batch size.
SEARCH_MARGIN = 2 * SUCCESS_MARGIN
_STEPS_BETWEEN_SYNCS = 4

Model = Callable[[Tensor], Tensor]
Search = Generator[tuple[int, int], None, Tensor]
"""An attack under way: it yields (steps done, steps planned) and returns N×D whole levels."""


@dataclass(frozen=True)
class Goal:
    """For each image, the class to leave or, if `targeted`, the class to reach."""

    classes: Tensor  # N×1
    targeted: bool

    @property
    def sign(self) -> int:
        return -1 if self.targeted else 1

    def rivals(self, logits: Tensor) -> Tensor:
        return logits.scatter(1, self.classes, -torch.inf)

    def margin(self, logits: Tensor) -> Tensor:
        """Positive where the goal is met."""
        return self.sign * (self.rivals(logits).amax(1, keepdim=True) - logits.gather(1, self.classes))

    def towards(self, logits: Tensor, rivals: Tensor) -> Tensor:
        """Weights on the logits that raise the margin against one rival for each image."""
        return self._against(torch.zeros_like(logits).scatter_(1, rivals, 1))

    def margin_weights(self, logits: Tensor) -> Tensor:
        return self.towards(logits, self.rivals(logits).argmax(1, keepdim=True))

    def cross_entropy_weights(self, logits: Tensor, sharpness: float = 1) -> Tensor:
        """The cross-entropy's derivative without its factor of 1 − p, which a saturated softmax rounds to zero."""
        return self._against((sharpness * self.rivals(logits)).softmax(1))

    def _against(self, rival_weights: Tensor) -> Tensor:
        return self.sign * rival_weights.scatter_(1, self.classes, -1)


class Pass:
    """One forward pass, from which gradients can be taken until the attack next yields."""

    def __init__(self, problem: "Problem", images: Tensor, active: Tensor, differentiable: bool) -> None:
        self._problem, self._active = problem, active
        self._rows = None if problem.lockstep or active.all() else active[:, 0].nonzero()[:, 0]
        self._inputs = self._select(images).detach().requires_grad_(differentiable)
        with torch.set_grad_enabled(differentiable):
            self._outputs = problem.model(problem.as_images(self._inputs / LEVELS))
        self.logits = self._spread(self._outputs.detach())

    @property
    def margin(self) -> Tensor:
        return self._problem.goal.margin(self.logits)

    def fooled(self, confidence: float = 0) -> Tensor:
        return self._active & (self.margin >= SEARCH_MARGIN + confidence)

    def gradient(self, weights: Tensor, needed: Tensor | None = None, more: bool = False) -> Tensor:
        """Of the weighted sum of the logits, by level; zero where not `needed`. `more` keeps the graph."""
        needed = self._active if needed is None else needed & self._active
        self._problem.gradients += needed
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
        if gradient is None:
            return torch.zeros_like(self._problem.originals)
        return self._spread(gradient.nan_to_num_(0, 0, 0))

    def _select(self, values: Tensor) -> Tensor:
        return values if self._rows is None else values[self._rows]

    def _spread(self, values: Tensor) -> Tensor:
        if self._rows is None:
            return values
        return values.new_zeros(len(self._active), values.shape[1]).index_copy_(0, self._rows, values)


class Problem:
    def __init__(
        self,
        model: Model,
        pixels: Tensor,
        labels: Sequence[int | None],
        targets: Sequence[int | Literal["least_likely"]] | None,
        seeds: Sequence[int],
        lockstep: bool | None = None,
    ) -> None:
        """`pixels` are N×H×W×C whole levels, of the model's type and on its device.

        In `lockstep`, finished images stay in the batch. That wastes arithmetic but keeps shapes fixed and the
        host from waiting for the device, which is the better trade on a GPU.
        """
        self.model, self.shape, self.originals = model, pixels.shape[1:], pixels.flatten(1)
        self.lockstep = pixels.is_cuda if lockstep is None else lockstep
        self.gradients = torch.zeros(len(pixels), 1, dtype=torch.long, device=pixels.device)
        self.details: dict[str, Tensor] = {}
        self._generators = [torch.Generator(pixels.device).manual_seed(seed) for seed in seeds]
        self._questions = 0

        self._everything = torch.ones_like(self.gradients, dtype=torch.bool)
        self._first_pass: Pass | None = Pass(self, self.originals, self._everything, differentiable=True)
        self.logits = self._first_pass.logits
        for index in (*labels, *(targets or ())):
            if isinstance(index, int) and not 0 <= index < self.logits.shape[1]:
                raise InvalidInput(f"The model has classes 0 to {self.logits.shape[1] - 1}, not {index}.")
        predicted = self.logits.argmax(1).tolist()
        self.labels = [guess if label is None else label for label, guess in zip(labels, predicted, strict=True)]
        classes = torch.tensor(self.labels, device=pixels.device)[:, None]
        if targets is not None:
            last = self.logits.scatter(1, classes, torch.inf).argmin(1).tolist()
            wanted = [
                worst if target == "least_likely" else target for target, worst in zip(targets, last, strict=True)
            ]
            classes = torch.tensor(wanted, device=pixels.device)[:, None]
        self.goal = Goal(classes, targets is not None)
        self.margin = self.goal.margin(self.logits)
        self.open = self.margin < SUCCESS_MARGIN  # The images that are not adversarial already.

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
        return torch.stack([draw(width, generator=g, dtype=like.dtype, device=like.device) for g in self._generators])
