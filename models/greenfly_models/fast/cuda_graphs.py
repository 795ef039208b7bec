"""Replays a model's forward and backward passes as CUDA graphs, since small batches are bound by launches."""

from typing import Any

import torch
from torch import Tensor, nn

_WARM_UP_PASSES = 3
_KEPT_SHAPES = 2


class _Capture:
    def __init__(self, model: nn.Module, example: Tensor) -> None:
        self.images = example.detach().clone().requires_grad_()
        self.forward, self.backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        self.passes = 0
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.enable_grad():
            with torch.cuda.stream(side):
                for _ in range(_WARM_UP_PASSES):
                    torch.autograd.grad(model(self.images).sum(), self.images)
            torch.cuda.current_stream().wait_stream(side)
            with torch.cuda.graph(self.forward, stream=side):
                self.logits: Tensor = model(self.images)
            self.weights = torch.zeros_like(self.logits)
            # The activations are retained so that one forward pass can serve several backward ones.
            with torch.cuda.graph(self.backward, pool=self.forward.pool(), stream=side):
                (self.gradient,) = torch.autograd.grad(self.logits, self.images, self.weights, retain_graph=True)

    def replay_forward(self, images: Tensor) -> None:
        self.images.detach().copy_(images)
        self.forward.replay()
        self.passes += 1


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, capture: _Capture) -> Tensor:
        capture.replay_forward(images)
        context.capture, context.passes, context.images = capture, capture.passes, images
        return capture.logits.detach().clone()

    @staticmethod
    def backward(context: Any, weights: Tensor) -> tuple[Tensor, None]:
        capture = context.capture
        if capture.passes != context.passes:  # A later pass has overwritten this one's activations.
            capture.replay_forward(context.images)
        capture.weights.copy_(weights)
        capture.backward.replay()
        return capture.gradient.clone(), None


class Graphed(nn.Module):
    """Captures a batch shape when it comes twice running, so a lone prediction never pays for a capture."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self._captures: dict[object, _Capture] = {}
        self._last_key: object = None

    def forward(self, images: Tensor) -> Tensor:
        # A graph keeps the kernels that it was captured with, so one made under TF32 must not serve an exact pass.
        key = (images.shape, torch.backends.cudnn.allow_tf32, torch.get_float32_matmul_precision())
        repeated, self._last_key = key == self._last_key, key
        capture = self._captures.pop(key, None)
        if capture is None and repeated and images.requires_grad:
            if len(self._captures) >= _KEPT_SHAPES:
                del self._captures[next(iter(self._captures))]
            capture = _Capture(self.model, images)
        if capture is not None:
            self._captures[key] = capture
        logits: Tensor = self.model(images) if capture is None else _Replay.apply(images, capture)
        return logits
