"""An attack's only way to the model. It leaves finished images out of the batch, and counts its passes."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from greenfly.schemas.parameters import LEVELS
from greenfly_attacks.batch import Batch
from greenfly_attacks.search.masks import Masks
from greenfly_attacks.transforms.expectation import TransformedModel
from greenfly_attacks.transforms.photo import PhotoPipeline


class Outputs(NamedTuple):
    draws: Tensor  # N×views×draws×classes logits. A JPEG is a second view, and a random transform has several draws.
    backward: Callable[[Tensor, Tensor, bool], Tensor]  # Takes N×views×classes weights, a mask and `retain_graph`.


class ModelAccess:
    def __init__(self, model: TransformedModel, photos: PhotoPipeline, seeds: list[int], lockstep: bool | None = None):
        classifier, self.model, self.photos, self.seeds = model.classifier, model, photos, seeds
        grid, mask = torch.from_numpy(photos.grid), None if photos.mask is None else torch.from_numpy(photos.mask)
        self.batch = Batch(grid.to(classifier.device, classifier.dtype), seeds, photos.block, mask)
        self.masks = Masks(classifier.device.type == "cuda" if lockstep is None else lockstep)
        self.gradients, self.queries = (self.batch.per_image(0).long() for _ in range(2))
        self.zero_gradient: Tensor | None = None  # Where the first gradient was zero.
        self._generators = [torch.Generator(classifier.device).manual_seed(seed) for seed in seeds if model.random]

    def __call__(self, images: Tensor, active: Tensor, differentiable: bool, low_precision: bool = False) -> Outputs:
        """`active` is N×K, for N·K rows of `images`. K is 1, unless several attempts share a pass with no gradient."""
        tries, differentiable = active.shape[1], differentiable and self.model.classifier.gives == "gradients"
        whole = self.masks.lockstep or active.all() or not active.any()  # Many models cannot take an empty batch.
        index = None if whole else active.flatten().nonzero()[:, 0]
        rows = [row // tries for row in (range(len(images)) if index is None else index.tolist())]

        def select(values: Tensor) -> Tensor:
            return values if index is None else values[index]

        def spread(part: Tensor) -> Tensor:
            return part if index is None else part.new_zeros(len(images), *part.shape[1:]).index_copy_(0, index, part)

        inputs = select(self.batch.confined(images)).detach().requires_grad_(differentiable)
        generators = [self._generators[row] for row in rows if self._generators for _ in range(self.photos.views)]
        with torch.set_grad_enabled(differentiable):
            seen = self.photos.differentiable_inputs(self.batch.as_images(inputs), rows) / LEVELS
            logits = self.model.sample(seen, generators, low_precision=low_precision).unflatten(0, (len(rows), -1))
            mean = logits.mean(2)  # Its gradient is the expectation over the transform (EOT).
        draws = spread(logits.detach())
        self.queries += active.sum(1, keepdim=True) * draws.shape[1:3].numel()

        def backward(weights: Tensor, needed: Tensor, retain_graph: bool) -> Tensor:
            nonlocal mean
            self.gradients += needed * draws.shape[1:3].numel()
            found = None
            if mean.requires_grad and self.masks.maybe_any(needed):
                (found,) = torch.autograd.grad(mean, inputs, select(weights), retain_graph, allow_unused=True)
            mean = mean if retain_graph else mean.detach()
            gradient = spread(torch.zeros_like(inputs) if found is None else found.nan_to_num_(0, 0, 0))
            gradient = self.batch.masked(gradient)
            if self.zero_gradient is None:
                self.zero_gradient = needed & (gradient.abs().amax(1, keepdim=True) == 0)
            return gradient

        return Outputs(draws, backward)
