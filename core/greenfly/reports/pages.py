"""Pages that need no other file, and in which every name stays text."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from greenfly.schemas.formatting import MEASURES, counted, percent, settings, size


def render(template: Path, **values: Any) -> str:
    """Fills in a `template`, which may extend base.html."""
    loader = FileSystemLoader([template.parent, Path(__file__).parent])
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"percent": percent, "size": size, "counted": counted, "settings": settings, "steps": _steps}
    return environment.get_template(template.name).render(norm_names=MEASURES, **values)


def _steps(preprocessing: dict[str, Any]) -> str:
    """Says in words what a provenance's `preprocessing` does."""

    def sides(value: Any) -> str:
        return "×".join(map(str, [value] * 2 if isinstance(value, int) else value))

    resize, crop = preprocessing["resize"], sides(preprocessing["size"])
    verb = {"stretch": "stretched to", "cover": "scaled to cover", "inside": "scaled to fit"}[preprocessing["fit"]]
    words = [f"short side to {resize}" if isinstance(resize, int) else f"{verb} {sides(resize)}"]
    words[0] += f" ({preprocessing['interpolation']})"
    words += [] if not isinstance(resize, int) and sides(resize) == crop else [f"centre {crop}"]
    words += ["grey"] * (preprocessing["channels"] == 1)
    if any(preprocessing["mean"]) or set(preprocessing["std"]) != {1}:
        words += [f"{key} {' '.join(f'{value:.3g}' for value in preprocessing[key])}" for key in ("mean", "std")]
    return ", ".join(words)
