"""A model's own attack defaults: tables of parameters, by `attack` or by `attack:norm`."""

import math
from typing import Any

from greenfly.descriptions import Preprocessing, as_pair
from greenfly.schemas.parameters import budget_defaults
from greenfly.schemas.requests import resolve_parameters, tidy_fields

Defaults = dict[str, dict[str, Any]]


def defaults_for(spec: Preprocessing) -> Defaults:
    """Scales Inception's defaults. Larger images have larger L2 budgets, and need smaller changes in each value."""
    side = round(math.sqrt(math.prod(as_pair(spec.size))))
    return budget_defaults(l2=side / 100) | {"cw": {"learning_rate": round(1.3 / side, 4)}}


def overridden(inherited: Defaults, stated: Defaults) -> Defaults:
    """Returns the `inherited` defaults, with only the parameters that are `stated` changed. Raises for a wrong one."""
    merged = {key: dict(values) for key, values in inherited.items()}
    for key, typed in sorted(stated.items(), key=lambda item: ":" in item[0]):
        key, values = key.strip().lower(), tidy_fields(typed.items())
        attack, _, norm = key.partition(":")
        resolve_parameters(attack, {"norm": norm} if norm else {}, False, {key: values})
        if "norm" in values and "epsilon" in values:  # A budget belongs to its norm.
            merged.setdefault(f"{attack}:{str(values['norm']).lower()}", {})["epsilon"] = values.pop("epsilon")
        for other in (each for each in merged if each.startswith(f"{key}:")):
            merged[other] = {
                name: value for name, value in merged[other].items() if name == "epsilon" or name not in values
            }
        merged[key] = merged.get(key, {}) | values
    return merged
