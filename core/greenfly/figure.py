"""The original, the perturbation and the adversarial image side by side."""

import io
import threading
from textwrap import shorten

from matplotlib.figure import Figure

from greenfly.pixels import Pixels
from greenfly.replies import AttackResult, Prediction

DRAWING = threading.Lock()  # matplotlib is not thread-safe.


def draw_figure(original: Pixels, amplified: Pixels, adversarial: Pixels, result: AttackResult) -> bytes:
    norms = result.norms
    outcome = "already adversarial" if result.already_adversarial else "fooled" if result.success else "not fooled"
    sizes = f"L2 {norms.l2:.3g}\nL∞ {round(norms.linf * 255)}/255\n{norms.l0:,} values changed"
    panels = [
        (original, "Original", _top_three(result.before)),
        (amplified, f"Perturbation, amplified {result.perturbation_scale:.3g}×", sizes),
        (adversarial, f"Adversarial: {outcome}", _top_three(result.after)),
    ]
    file = io.BytesIO()
    with DRAWING:
        figure = Figure(figsize=(11, 4.6), dpi=100)
        figure.subplots_adjust(left=0.02, right=0.98, top=0.93, bottom=0.17, wspace=0.05)
        for axes, (pixels, title, caption) in zip(figure.subplots(1, 3), panels, strict=True):
            axes.imshow(pixels, cmap="gray", vmin=0, vmax=255)
            axes.set(title=title, xticks=[], yticks=[], frame_on=False)
            axes.set_xlabel(caption, parse_math=False, fontsize=11, linespacing=1.4)
        figure.savefig(file, format="png", metadata={"Software": None}, pil_kwargs={"compress_level": 1})
    return file.getvalue()


def _top_three(predictions: list[Prediction]) -> str:
    return "\n".join(f"{shorten(each.label, 36, placeholder='…')} {each.probability:.1%}" for each in predictions[:3])
