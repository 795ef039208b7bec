"""An attack's files. The verified ones are stored; the rest are drawn from them on demand, so they cannot disagree."""

import io
from base64 import b64encode
from collections.abc import Callable
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from greenfly.imaging.figure import draw_figure
from greenfly.imaging.pixels import Pixels, decode_png, encode_png
from greenfly.schemas.replies import ADVERSARIAL, ADVERSARIAL_JPEG, ORIGINAL, AttackResult


def amplification(linf: float) -> float:
    """Returns the factor that spreads a perturbation of this L∞ over the whole range of levels."""
    return 127 / max(round(linf * 255), 1)


def amplified(perturbation: NDArray[np.int16], scale: float) -> Pixels:
    scaled = perturbation * np.float32(scale)
    scaled += np.float32(128.5)
    return scaled.astype(np.uint8)


def data_uri(image: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{b64encode(image).decode()}"


class Artifacts:
    def __init__(self, result: AttackResult, read_stored: Callable[[str], bytes]) -> None:
        # No closure holds `self`, so a large photo's pixels go with it and do not wait for the garbage collector.
        self._result, self._read_stored = result, (read := cache(read_stored))
        self._pixels = cache(lambda name: decode_png(read(name)))

    def file(self, name: str) -> bytes:
        match name:
            case "perturbation.png":
                sparse = self._result.norms.l0 < self.perturbation.size / 2  # Only then is it worth the time.
                return encode_png(self._amplified(), compress=sparse)
            case "perturbation.npy":
                file = io.BytesIO()
                np.save(file, self.perturbation)
                return file.getvalue()
            case "figure.png":
                return draw_figure(self._pixels(ORIGINAL), self._amplified(), self._pixels(ADVERSARIAL), self._result)
        return self._read_stored(name)

    def inline_images(self) -> dict[str, str]:
        images = {name: data_uri(self.file(f"{name}.png")) for name in ("original", "adversarial", "perturbation")}
        return images | ({"jpeg": data_uri(self.file(ADVERSARIAL_JPEG), "jpeg")} if self._result.jpeg else {})

    @cached_property
    def perturbation(self) -> NDArray[np.int16]:
        return np.subtract(self._pixels(ADVERSARIAL), self._pixels(ORIGINAL), dtype=np.int16)

    def _amplified(self) -> Pixels:
        return amplified(self.perturbation, self._result.perturbation_scale)
