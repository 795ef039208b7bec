"""What the search keeps in every norm: the best image, the way still to go and the rival classes."""

import torch
from torch import Tensor

from greenfly.schemas.parameters import Lattice
from greenfly_attacks.search.best import BestSoFar
from greenfly_attacks.search.passes import Pass
from greenfly_attacks.search.state import Search
from greenfly_attacks.threats.geometry import safe_divisor

_FARTHEST_FORECAST = 2


def taper(start: float, end: float, share: float, power: float = 1) -> float:
    return end + (start - end) * float(max(1 - share, 0) ** power)


class Walk:
    def __init__(self, search: Search, parameters: Lattice, active: Tensor) -> None:
        self.search, self.parameters, self.active, self.best = search, parameters, active, BestSoFar(search)
        self.whole_way = search.required_margin - search.margin  # In logits.
        self.ruled_out = torch.zeros_like(search.logits, dtype=torch.bool)

    def offer(self, images: Tensor, size: Tensor, now: Pass) -> Tensor:
        return self.best.offer(images, size, now.fooled(), now.active)

    def growth(self, to_go: Tensor, aim: float | Tensor) -> Tensor:
        """The share by which the radius should grow to land `aim` past the boundary: a secant through the original."""
        return (to_go + aim * self.whole_way) / safe_divisor(self.whole_way - to_go)

    def gradient(self, now: Pass, active: Tensor, sharpness: float, foresight: float = 1) -> Tensor:
        """Favours the rivals that will lead at the boundary if the logits go on as they have, not today's runner-up."""
        logits = now.logits
        if not self.search.goal.targeted:
            ahead = foresight * self.growth(now.to_go, 0).clamp(0, _FARTHEST_FORECAST)
            logits = (logits + ahead * (logits - self.search.logits)).masked_fill(self.ruled_out, -torch.inf)
        return now.gradient(self.search.goal.cross_entropy_weights(logits, sharpness), active)

    def rule_out_rival(self, logits: Tensor) -> None:
        rivals = self.search.goal.rivals(logits).masked_fill(self.ruled_out, -torch.inf)
        self.ruled_out.scatter_(1, rivals.argmax(1, keepdim=True), True)
