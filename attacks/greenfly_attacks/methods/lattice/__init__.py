"""Greenfly's own minimal attack, which only ever looks at 8-bit images. docs/attacks.md explains the choices."""

from torch import Tensor

from greenfly.schemas.parameters import Lattice
from greenfly_attacks.methods.lattice.projected import walk_by_projection
from greenfly_attacks.methods.lattice.reshared import walk_through_resharing
from greenfly_attacks.methods.lattice.scaled import walk_by_scaling
from greenfly_attacks.methods.lattice.walk import Walk
from greenfly_attacks.search.state import Search
from greenfly_attacks.steps import Steps
from greenfly_attacks.transforms.reshared import ResharedPhotos


def lattice(
    search: Search, parameters: Lattice, active: Tensor | None = None, start: Tensor | None = None
) -> Steps[Tensor]:
    """`active` and `start` let another attack go on from its own perturbation, where it has not yet succeeded."""
    walk = Walk(search, parameters, search.needs_attack if active is None else active)
    if parameters.norm != "l2":
        steps = walk_by_projection(walk, start)
    elif active is None and isinstance(photos := search.access.photos, ResharedPhotos):
        steps = walk_through_resharing(walk, photos)
    else:
        steps = walk_by_scaling(walk, start)
    for done, _ in enumerate(steps, 1):
        yield done, max(done, parameters.steps)
    return walk.best.images
