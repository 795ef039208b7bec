"""What a model gives an attacker, and what an attack needs."""

from typing import Literal, get_args

Access = Literal["gradients", "scores", "labels"]
"""Each includes those after it."""

IN_WORDS: dict[Access, str] = {"gradients": "gradients", "scores": "scores but no gradients", "labels": "only labels"}


def suffices(gives: Access, needs: Access) -> bool:
    return get_args(Access).index(gives) <= get_args(Access).index(needs)
