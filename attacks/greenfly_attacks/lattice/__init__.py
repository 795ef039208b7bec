"""Greenfly's own minimal attack, which only ever looks at 8-bit images. docs/attacks.md explains the choices."""

from torch import Tensor

from greenfly.parameters import Lattice
from greenfly_attacks.lattice.projected import walk_by_projection
from greenfly_attacks.lattice.scaled import walk_by_scaling
from greenfly_attacks.lattice.walk import Walk
from greenfly_attacks.problem import Problem, Search


def lattice(problem: Problem, parameters: Lattice, active: Tensor | None = None, start: Tensor | None = None) -> Search:
    """`active` and `start` let another attack go on from its own perturbation, where it has not yet succeeded."""
    walk = Walk(problem, parameters, problem.open if active is None else active)
    steps = walk_by_scaling(walk, start) if parameters.norm == "l2" else walk_by_projection(walk, start)
    for done, _ in enumerate(steps, 1):
        yield done, max(done, parameters.steps)
    return walk.best.images
