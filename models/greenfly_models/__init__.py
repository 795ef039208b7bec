"""One checked classifier from any source, and its fast gradient."""

from greenfly_models.fast.tune import accelerate

__all__ = ["accelerate"]
