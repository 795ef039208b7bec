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
from greenfly.pixels import Pixels
from greenfly_attacks.canvas import Canvas
from greenfly_attacks.defences import Defended, Model
from greenfly_attacks.goal import Goal
from greenfly_attacks.passes import SUCCESS_MARGIN, Pass
from greenfly_attacks.steps import Step

_STEPS_BETWEEN_SYNCS = 4
_PASSES_REMEMBERED = 3
_STREAM_STRIDE = 0x2545F491  # Far from the next seed that a user would try.

Search = Generator[Step, None, Tensor]
"""An attack under way, which returns N×D whole levels."""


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
        canvas: Canvas | None = None,
    ) -> None:
        """`pixels` are N×H×W×C whole levels, of the model's type and on its device. With a `canvas`, they are its grid.

        In `lockstep`, finished images stay in the batch. That wastes arithmetic but keeps shapes fixed and the
        host from waiting for the device, which is the better trade on a GPU.
        """
        self.defended, self.seeds = Defended(model, defence), seeds
        self.canvas, self.views = canvas, 2 if canvas and canvas.quality else 1
        self.l2_unit = LEVELS / (canvas.block if canvas else 1)  # The levels that have an L2 of 1 in the returned file.
        self.shape, self.originals = pixels.shape[1:], pixels.flatten(1)
        self.lockstep = pixels.is_cuda if lockstep is None else lockstep
        self.gradients = torch.zeros(len(pixels), 1, dtype=torch.long, device=pixels.device)
        self.flat: Tensor | None = None  # Where the first gradient was zero.
        self._recent: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=_PASSES_REMEMBERED)
        self.details: dict[str, Tensor] = {}
        self.generators = [torch.Generator(pixels.device).manual_seed(seed) for seed in seeds]
        self._questions = 0

        everything = torch.ones_like(self.gradients, dtype=torch.bool)
        self._first_pass: Pass | None = None
        self._first_pass = first_pass = self.forward(self.originals, everything)
        self.before = first_pass.draws
        if self.defended.random:
            self.before = self.judge(self.model_inputs(self.originals, range(len(pixels))))
        scores = self.before[:, 0].softmax(2).mean(1) if self.defended.random else self.before[:, 0, 0]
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
        self.open = self.goal.usual_margin(self.before).amin(1, keepdim=True) < SUCCESS_MARGIN  # Not adversarial yet.
        self.logits = first_pass.logits
        self.margin = self.goal.margin(self.logits).clamp(max=SUCCESS_MARGIN)

    def judge(self, inputs: Tensor) -> Tensor:
        """The N×views×draws×classes logits that decide success, for (N·views)×C×H×W model inputs."""
        seeds = [seed for seed in self.seeds for _ in range(self.views)]
        return torch.unflatten(self.defended.judge(inputs, seeds), 0, (-1, self.views))

    def judge_levels(self, images: Tensor) -> Tensor:
        """The same without a canvas. An exact pass that was just made on the very same pixels is not made again."""
        if not self._recent:
            return self.judge(self.as_images(images / LEVELS))
        draws, unseen = torch.empty_like(self.before), torch.ones_like(self.open[:, 0])
        for seen, active, seen_draws in self._recent:
            same = active[:, 0] & ((seen - images).abs_().amax(1) == 0)
            draws[same], unseen[same] = seen_draws[same], False
        if unseen.any():
            draws[unseen] = self.judge(self.as_images(images[unseen] / LEVELS))
        return draws

    def as_images(self, rows: Tensor) -> Tensor:
        """An N×C×H×W view, channels-last in memory."""
        return rows.view(-1, *self.shape).permute(0, 3, 1, 2)

    def model_inputs(self, images: Tensor, rows: Sequence[int]) -> Tensor:
        return (self.canvas.views(self.as_images(images), rows) if self.canvas else self.as_images(images)) / LEVELS

    def forward(self, images: Tensor, active: Tensor, differentiable: bool = True, rough: bool = False) -> Pass:
        """A `rough` pass may use quicker arithmetic, so it must not decide success."""
        first_pass, self._first_pass = self._first_pass, None
        if first_pass and images is self.originals:
            first_pass.active = active
            return first_pass
        del first_pass  # Its graph goes before the next is built.
        now = Pass(self, images, active, differentiable, rough)
        if not (rough or self.lockstep or self.defended.random or self.canvas):
            self._recent.append((images.clone(), active, now.draws))
        return now

    def to_return(self, images: Tensor) -> list[Pixels]:
        grids = images.to(torch.uint8).view(-1, *self.shape).cpu().numpy()
        return [self.canvas.paint(row, grid) if self.canvas else grid for row, grid in enumerate(grids)]

    def release(self) -> None:
        """An unused first pass and this problem would keep each other, and a graph, alive."""
        self._first_pass = None

    def may_hold(self, mask: Tensor) -> bool:
        """Whether work under this mask is worth doing. In lockstep, asking would cost more than the work."""
        return self.lockstep or bool(mask.any())

    def all_done(self, active: Tensor) -> bool:
        """In lockstep it looks only now and then; masks make the extra steps change nothing."""
        self._questions += 1
        if self.lockstep and self._questions % _STEPS_BETWEEN_SYNCS:
            return False
        return not active.any()

    def clip(self, perturbation: Tensor) -> Tensor:
        """The perturbed images."""
        return (self.originals + perturbation).clamp_(0, LEVELS)

    def random(self, draw: Callable[..., Tensor], stream: int, width: int | None = None) -> Tensor:
        """`torch.rand` or `torch.randn`, from each image's own seed.

        Each use names its own `stream`, since how often the batch has drawn so far depends on an image's mates.
        """
        like, generator = self.originals, torch.Generator(self.originals.device)
        options = {"generator": generator, "dtype": like.dtype, "device": like.device}
        drawn = []
        for seed in self._own_seeds:
            generator.manual_seed(seed + stream * _STREAM_STRIDE)
            drawn.append(draw(width or like.shape[1], **options))
        return torch.stack(drawn)

    @cached_property
    def _own_seeds(self) -> list[int]:
        """A dataset's images share one seed, and must not share its luck."""
        sums = self.originals.sum(1, dtype=torch.float64).tolist()
        return [seed + int(total) for seed, total in zip(self.seeds, sums, strict=True)]
