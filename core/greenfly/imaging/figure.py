"""The original, the perturbation and the adversarial image side by side: pixel for pixel, unless they are large."""

import math

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from greenfly.imaging.pixels import Pixels, as_image, encode_png, fitted
from greenfly.imaging.samples import FONT
from greenfly.schemas.replies import AttackResult, Prediction

_SMALLEST_PANEL, _LARGEST_PANEL = 250, 640
_GAP, _TITLE_HEIGHT, _CAPTION_HEIGHT = 14, 36, 76
_LONGEST_LABEL = 24


def draw_figure(original: Pixels, amplified: Pixels, adversarial: Pixels, result: AttackResult) -> bytes:
    norms = result.norms
    sizes = f"L2 {norms.l2:.3g}\nL∞ {round(norms.linf * 255)}/255\n{norms.l0:,} values changed"
    panels = [
        (original, "Original", _top_three(result.before)),
        (amplified, f"Perturbation, amplified {result.perturbation_scale:.3g}×", sizes),
        (adversarial, f"Result: {result.outcome}", _top_three(result.after)),
    ]
    pictures = [as_image(fitted(pixels, _LARGEST_PANEL, sharp=pixels is amplified)) for pixels, *_ in panels]
    width, height = (side * math.ceil(_SMALLEST_PANEL / max(pictures[0].size)) for side in pictures[0].size)
    side = max(width, _SMALLEST_PANEL)
    figure = Image.new("RGB", (3 * side + 4 * _GAP, _TITLE_HEIGHT + height + _CAPTION_HEIGHT), "white")
    draw, font = ImageDraw.Draw(figure), ImageFont.truetype(FONT, 14, layout_engine=ImageFont.Layout.BASIC)
    for column, (_, title, caption) in enumerate(panels):
        left = _GAP + column * (side + _GAP)
        figure.paste(pictures[column].resize((width, height), Image.Resampling.NEAREST), (left, _TITLE_HEIGHT))
        draw.text((left, 12), title, "black", font)
        draw.multiline_text((left, _TITLE_HEIGHT + height + 8), caption, "black", font, spacing=6)
    return encode_png(np.asarray(figure))


def _top_three(predictions: list[Prediction]) -> str:
    return "\n".join(
        f"{each.probability:.1%}  {' '.join(each.label.split())[:_LONGEST_LABEL]}" for each in predictions[:3]
    )
