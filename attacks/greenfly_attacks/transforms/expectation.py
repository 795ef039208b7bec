"""A classifier behind a transform, which may be random."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from greenfly_models.classifier import Classifier

JUDGING_DRAWS = 100
_JUDGING_SALT = 0x9E3779B9  # So that the judge's draws are none that the attack has seen.
_VALUES_JUDGED_AT_ONCE = 1_100_000


@dataclass(frozen=True)
class Transform:
    """What happens to images in [0, 1] just before the model. It must pass on a gradient, if only an estimate."""

    fixed: Callable[[Tensor], Tensor] = lambda images: images
    random: Callable[[Tensor, torch.Generator, int], Tensor] | None = None  # So many draws of one C×H×W image.
    draws: int = 1  # For each gradient.

    def then(self, draw_one: Callable[[Tensor, torch.Generator], Tensor]) -> "Transform":
        """Returns this transform followed by a random one, with a single draw of both for each gradient."""

        def both(image: Tensor, generator: torch.Generator, draws: int) -> Tensor:
            earlier = self.random(image, generator, draws) if self.random else image.expand(draws, *image.shape)
            return draw_one(earlier, generator)

        return Transform(self.fixed, both)


class TransformedModel:
    def __init__(self, classifier: Classifier, transform: Transform) -> None:
        self.classifier, self.transform, self.random = classifier, transform, transform.random is not None

    def sample(
        self, images: Tensor, generators: Sequence[torch.Generator], draws: int = 0, low_precision: bool = False
    ) -> Tensor:
        """Returns N×draws×classes logits for N×C×H×W `images`. A random transform needs a generator for each."""
        seen, draws = self.transform.fixed(images), draws or self.transform.draws
        if draw := self.transform.random:
            seen = torch.cat([draw(image, own, draws) for image, own in zip(seen, generators, strict=True)])
        return torch.unflatten(self.classifier(seen, low_precision), 0, (len(images), -1))

    @torch.no_grad()
    def judge(self, inputs: Tensor, seeds: Sequence[int]) -> Tensor:
        """Returns the N×views×draws×classes logits that decide success, for N×views×C×H×W 8-bit `inputs`."""
        images = inputs.flatten(0, 1).to(self.classifier.device, self.classifier.dtype) / 255
        if not self.random:
            return torch.unflatten(self.sample(images, []), 0, inputs.shape[:2])
        at_once = max(_VALUES_JUDGED_AT_ONCE // images[0].numel(), 1)
        counts = [min(at_once, JUDGING_DRAWS - done) for done in range(0, JUDGING_DRAWS, at_once)]
        rows = []
        for place, image in enumerate(images.split(1)):
            generator = torch.Generator(images.device).manual_seed(seeds[place // inputs.shape[1]] ^ _JUDGING_SALT)
            rows.append(torch.cat([self.sample(image, [generator], count) for count in counts], 1))
        return torch.unflatten(torch.cat(rows), 0, inputs.shape[:2])
