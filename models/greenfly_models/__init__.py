"""Architectures, weights and the fast gradient."""

from greenfly_models.fast.tune import accelerate

__all__ = ["accelerate"]
