"""All that a label-only attack learns of the model: whether an 8-bit image fools it."""

import torch
from torch import Tensor

from greenfly_attacks.search.state import Search


class Oracle:
    """Answers while an image has queries left, and says no after that."""

    def __init__(self, search: Search, most_queries: int, active: Tensor) -> None:
        """`most_queries` includes those made so far, and the pipeline's last one."""
        self._search, self.active = search, active
        self._cost = search.access.photos.views * search.access.model.transform.draws
        self._limit = most_queries - search.before.shape[1:3].numel()

    @property
    def left(self) -> Tensor:
        return self.active * (self._limit - self._search.access.queries).clamp(min=0) // self._cost

    def __call__(self, images: Tensor, wanted: Tensor | bool = True, keep: int = 0) -> tuple[Tensor, Tensor]:
        """Returns which of N×K×D `images` fool the model, and which were asked about. It will `keep` so many back."""
        asked = (torch.arange(images.shape[1], device=images.device) < self.left - keep) & wanted
        return self._search.fools(images, asked), asked

    def fooled(self, images: Tensor, wanted: Tensor | bool = True) -> Tensor:
        """For N×D `images`."""
        return self(images[:, None], wanted)[0]
