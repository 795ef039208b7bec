"""Replays a model's forward and backward passes as CUDA graphs, since small batches are bound by launches.

As on the CPU, the forward pass is exact by default, and the backward one is not: it runs in TF32.
"""

from contextlib import nullcontext
from typing import Any, cast

import torch
from torch import Tensor, nn

from greenfly_models.precision import float32_precision
from greenfly_models.soft_relu import softening

_WARM_UP_PASSES = 2
# cuDNN takes seconds to plan for a new batch size, so batches are padded to a few sizes.
SMALL_SIZES = (1, 4, 16)
_LARGE_CAPTURES_KEPT = 2


def padded_size(count: int) -> int:
    return next((size for size in SMALL_SIZES if size >= count), 1 << (count - 1).bit_length())


class _Capture:
    def __init__(self, model: nn.Module, images: Tensor, low_precision: bool) -> None:
        self.images = images.requires_grad_()
        self.forward, self.backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        self.passes = 0

        def forward() -> Tensor:
            with float32_precision(exact=not low_precision):
                logits: Tensor = model(self.images)
            return logits

        def backward(logits: Tensor, weights: Tensor) -> Tensor:
            # The activations are retained so that one forward pass can serve several backward ones.
            with float32_precision(exact=False):
                return torch.autograd.grad(logits, self.images, weights, retain_graph=True)[0]

        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.enable_grad():
            with torch.cuda.stream(side):
                for _ in range(_WARM_UP_PASSES):
                    self.weights = torch.zeros_like(logits := forward())
                    backward(logits, self.weights)
                    del logits
            torch.cuda.current_stream().wait_stream(side)
            with torch.cuda.graph(self.forward, stream=side):
                self.logits = forward()
            with torch.cuda.graph(self.backward, pool=self.forward.pool(), stream=side):
                self.gradient = backward(self.logits, self.weights)

    def replay_forward(self, images: Tensor) -> None:
        self.images.detach()[: len(images)].copy_(images)
        self.forward.replay()
        self.passes += 1


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, capture: _Capture) -> Tensor:
        capture.replay_forward(images)
        context.capture, context.passes, context.images = capture, capture.passes, images
        return capture.logits.detach()[: len(images)].clone()

    @staticmethod
    def backward(context: Any, weights: Tensor) -> tuple[Tensor, None]:
        capture = context.capture
        if capture.passes != context.passes:  # A later pass has overwritten this one's activations.
            capture.replay_forward(context.images)
        capture.weights[: len(weights)].copy_(weights)
        capture.backward.replay()
        return capture.gradient[: len(weights)].clone(), None


class Graphed(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self._captures: dict[tuple[tuple[int, ...], bool], _Capture] = {}

    def forward(self, images: Tensor, low_precision: bool = False) -> Tensor:
        if softening.get():  # A replay would have the plain derivatives.
            with float32_precision(exact=not low_precision):
                return cast(Tensor, self.model(images))
        key = ((padded_size(len(images)), *images.shape[1:]), low_precision)
        capture = self._captures.pop(key, None)
        # A large batch that needs no gradient is not worth the memory of a graph that could give one.
        if capture is None and (images.requires_grad or len(images) <= SMALL_SIZES[-1]):
            large = [each for each in self._captures if each[0][0] > SMALL_SIZES[-1]]
            if len(images) > SMALL_SIZES[-1] and len(large) >= _LARGE_CAPTURES_KEPT:
                del self._captures[large[0]]
            blank = images.new_zeros(key[0]).contiguous(memory_format=torch.channels_last)
            capture = _Capture(self.model, blank, low_precision)
        if capture:
            self._captures[key] = capture
        with nullcontext() if capture else float32_precision(exact=not low_precision):
            logits: Tensor = _Replay.apply(images, capture) if capture else self.model(images)
        return logits

    def low_precision(self, images: Tensor) -> Tensor:
        """Runs in TF32, which is too inexact to decide success."""
        return self.forward(images, low_precision=True)

    def capture_up_to(self, batch_size: int, example: Tensor) -> None:
        """Captures the small batch sizes now, so that no request waits for them."""
        for size in SMALL_SIZES:
            for low_precision in (False, True) if size <= batch_size else ():
                self.forward(example.expand(size, -1, -1, -1), low_precision)
