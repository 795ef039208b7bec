"""What an attack is given, and the rules that it follows.

An attack is a generator that yields (steps done, steps planned) and returns N×D levels. Its state covers the whole
batch, and an N×1 mask, which starts as `needs_attack`, says which images it still works on. It updates with
`torch.where`, never drops rows, and lets no image affect another. docs/development.md explains each rule.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from greenfly.schemas.replies import SUCCESS_MARGIN
from greenfly_attacks.search.goal import SEARCH_MARGIN, Goal
from greenfly_attacks.search.model_access import ModelAccess, Outputs
from greenfly_attacks.search.passes import Pass
from greenfly_attacks.transforms.reshared import ResharedPhotos
from greenfly_models.classifier import Classifier

_DEVIATIONS = 4.5  # Of the model's rounding error, which is itself measured only to within a half.
_LEAST_SHARE = 2**-8  # Of the clean margin, for photos whose logits are far larger than those it was measured on.
_SHARE_FOR_RESHARING = 0.3  # Likewise.


class Unrounded(NamedTuple):
    """What a minimal attack that works in floats returns. The pipeline then finds a short 8-bit version of it."""

    images: Tensor
    fooled: Tensor
    tolerance: float = 0.03  # How much longer than the shortest that version may be, as a share.


class Search:
    def __init__(self, access: ModelAccess, labels: Sequence[int | None], targets: Sequence[int | str] = ()) -> None:
        """Classifies the clean images. A missing label is the model's own prediction."""
        self.access, self.batch, self.masks, self.originals = access, access.batch, access.masks, access.batch.originals
        everything = self.batch.per_image(1).bool()
        clean = access(self.originals, everything, differentiable=True)
        self._clean: Outputs | None = clean  # Most attacks start with this very pass.
        self.before, scores = clean.draws, clean.draws[:, 0, 0]
        if access.model.random:
            self.before = access.model.judge(access.photos.model_inputs(access.photos.originals), self.batch.seeds)
            scores = self.before[:, 0].softmax(2).mean(1)
            access.queries += self.before.shape[1:3].numel()
        predicted = scores.argmax(1).tolist()
        self.labels = [guess if label is None else label for label, guess in zip(labels, predicted, strict=True)]
        self.goal = Goal.of(scores, self.labels, targets)
        self.already_adversarial = self.goal.median_margin(self.before).amin(1, keepdim=True) >= SUCCESS_MARGIN
        self.needs_attack = ~self.already_adversarial
        self.required_margin = self.batch.per_image(SEARCH_MARGIN)
        self.surrogates: Sequence[Classifier] = ()
        self.target_images: Tensor | None = None  # Where none was given, the row is the original.
        self.logits = Pass(clean, self.goal, everything, self.required_margin).logits
        self.margin = self.goal.margin(self.logits).clamp(max=SUCCESS_MARGIN)
        if isinstance(access.photos, ResharedPhotos):  # A few lucky draws must not end a search.
            self.required_margin = (-_SHARE_FOR_RESHARING * self.margin).clamp(min=SEARCH_MARGIN)
        self.corruptions: dict[str, Tensor] = {}  # N×severities: whether each met the goal.
        self.details: dict[str, Tensor] = {}  # N×1 values for the reply, such as C&W's c.

    def aim_past_rounding(self, confidence: float) -> None:
        """Raises the required margin, so that an example at the boundary also holds in TF32 and float16."""
        measured = _DEVIATIONS * self.access.model.classifier.rounding_error()
        allowance = (-_LEAST_SHARE * self.margin).clamp(min=measured)
        self.required_margin = allowance.clamp(min=SEARCH_MARGIN + confidence).maximum(self.required_margin)

    def forward(self, images: Tensor, active: Tensor, differentiable: bool = True, low_precision: bool = False) -> Pass:
        """Runs the model on the `active` rows of N×D `images`. A `low_precision` pass must not decide success."""
        outputs, self._clean = self._clean if images is self.originals else None, None
        outputs = outputs or self.access(images, active, differentiable, low_precision)
        return Pass(outputs, self.goal, active, self.required_margin)

    def fools(self, images: Tensor, active: Tensor) -> Tensor:
        """Asks only whether each of N×K×D `images` fools the model, in every view and draw. `active` is N×K."""
        at_once, answers = max(self.access.model.classifier.batch_size // len(images), 1), []
        for part, asked in zip(images.split(at_once, 1), active.split(at_once, 1), strict=True):
            fooled = torch.zeros_like(asked)
            if self.masks.maybe_any(asked):
                draws = self.access(part.flatten(0, 1), asked, differentiable=False).draws
                fooled = self.goal.margins(draws.unflatten(0, asked.shape)).amin((2, 3)) >= self.required_margin
            answers.append(asked & fooled)
        return torch.cat(answers, 1)
