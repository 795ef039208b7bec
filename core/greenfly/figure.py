"""The original, the perturbation and the adversarial image side by side, pixel for pixel."""

import math

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from greenfly.pixels import Pixels, as_image, encode_png
from greenfly.replies import AttackResult, Prediction
from greenfly.samples import FONT

_SMALLEST_PANEL = 250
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
    side = len(original) * math.ceil(_SMALLEST_PANEL / len(original))
    figure = Image.new("RGB", (3 * side + 4 * _GAP, _TITLE_HEIGHT + side + _CAPTION_HEIGHT), "white")
    draw, font = ImageDraw.Draw(figure), ImageFont.truetype(FONT, 14, layout_engine=ImageFont.Layout.BASIC)
    for column, (pixels, title, caption) in enumerate(panels):
        left = _GAP + column * (side + _GAP)
        figure.paste(as_image(pixels).resize((side, side), Image.Resampling.NEAREST), (left, _TITLE_HEIGHT))
        draw.text((left, 12), title, "black", font)
        draw.multiline_text((left, _TITLE_HEIGHT + side + 8), caption, "black", font, spacing=6)
    return encode_png(np.asarray(figure))


def _top_three(predictions: list[Prediction]) -> str:
    return "\n".join(
        f"{each.probability:.1%}  {' '.join(each.label.split())[:_LONGEST_LABEL]}" for each in predictions[:3]
    )
