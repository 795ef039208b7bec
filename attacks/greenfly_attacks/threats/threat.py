"""What every threat model provides."""

from abc import ABC, abstractmethod

from torch import Tensor


class Threat(ABC):
    """The set of images that an attack may return for each original. Its methods take and return N×D levels."""

    @abstractmethod
    def random_point(self, run: int) -> Tensor:
        """Returns a start inside the set, and another for each `run`."""

    @abstractmethod
    def steepest(self, gradient: Tensor) -> Tensor:
        """Returns the change of size 1 that gains the most along `gradient`."""

    @abstractmethod
    def project(self, images: Tensor) -> Tensor:
        """Returns the nearest images inside the set and the range of levels. May overwrite its argument."""

    @abstractmethod
    def quantise(self, images: Tensor) -> Tensor:
        """Rounds `images` that are inside the set to whole levels that are inside it too."""

    def allows_low_precision(self, progress: float) -> bool:
        """Whether the model's rounding error is harmless at this share of a run."""
        return False
