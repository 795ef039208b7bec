"""Attacks on any PyTorch classifier, which end on 8-bit images."""

from greenfly_attacks.custom import CustomAttack, GradientAttack
from greenfly_attacks.library import Examples, attack

__all__ = ["CustomAttack", "Examples", "GradientAttack", "attack"]
