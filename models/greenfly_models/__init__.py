"""One checked classifier from any source, and its fast gradient."""

from greenfly_models.fast.accelerated import accelerate

__all__ = ["accelerate"]
