"""What counts as fooling the model, and which way that lies."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from greenfly.schemas.replies import SUCCESS_MARGIN

# Attacks aim a little further, as float32 logits vary in their last digits with the batch size.
SEARCH_MARGIN = 2 * SUCCESS_MARGIN


@dataclass(frozen=True)
class Goal:
    """For each image, the class to leave or, if `targeted`, the class to reach."""

    classes: Tensor  # N×1
    targeted: bool

    @classmethod
    def of(cls, scores: Tensor, labels: list[int], targets: Sequence[int | str]) -> "Goal":
        """It is untargeted if there are no `targets`. `least_likely` is the wrong class of the lowest clean score."""
        classes = torch.tensor(labels, device=scores.device)[:, None]
        if not targets:
            return cls(classes, False)
        last = scores.scatter(1, classes, torch.inf).argmin(1).tolist()
        wanted = [target if isinstance(target, int) else worst for target, worst in zip(targets, last, strict=True)]
        return cls(torch.tensor(wanted, device=scores.device)[:, None], True)

    @property
    def sign(self) -> int:
        return -1 if self.targeted else 1

    def rivals(self, logits: Tensor) -> Tensor:
        return logits.scatter(1, self.classes, -torch.inf)

    def margin(self, logits: Tensor) -> Tensor:
        """Returns the N×1 distance past the decision boundary, in logits. It is positive where the goal is met."""
        return self.sign * (self.rivals(logits).amax(1, keepdim=True) - logits.gather(1, self.classes))

    def log_odds(self, logits: Tensor) -> Tensor:
        """Rises and falls with the cross-entropy, but never saturates."""
        return self.sign * (self.rivals(logits).logsumexp(1, keepdim=True) - logits.gather(1, self.classes))

    def margins(self, draws: Tensor) -> Tensor:
        """N×…, from N×…×classes logits."""
        return self.repeated(draws.shape[1:-1].numel()).margin(draws.flatten(0, -2)).view(draws.shape[:-1])

    def repeated(self, times: int) -> "Goal":
        return Goal(self.classes.expand(-1, times).reshape(-1, 1), self.targeted)

    def median_margin(self, draws: Tensor) -> Tensor:
        """N×views, from N×views×draws×classes logits: the margin that at least half of the draws reach."""
        return self.margins(draws).sort(2).values[..., draws.shape[2] // 2]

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
