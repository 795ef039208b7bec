"""Runs any model with its linear layers and convolutions on the CPU kernels. Unlike a plan, it needs no trace."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from greenfly_models.fast import kernels

_SMALLEST_LINEAR = 2**12  # Weights. A smaller layer costs less than the detour.
_aten = torch.ops.aten


class Redirected(nn.Module):
    def __init__(self, model: nn.Module, backward_dtype: torch.dtype) -> None:
        super().__init__()
        self.model, self.backward_dtype = model, backward_dtype
        self._kernels: dict[object, kernels.Kernel] = {}
        self._stored = {id(each) for each in chain([None], model.parameters(), model.buffers())}

    def forward(self, images: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        with _Redirect(self._kernels, self._stored, kernels.Precision(dtype, self.backward_dtype)):
            logits: Tensor = self.model(images)
        return logits

    def low_precision(self, images: Tensor) -> Tensor:
        """Multiplies in bfloat16 where the processor has it, which is quicker but too inexact to decide success."""
        return self.forward(images, self.backward_dtype)


class _Redirect(TorchFunctionMode):
    """Only `stored` weights can be packed once. Those that a layer computes in each pass keep the stock call."""

    def __init__(self, known: dict[object, kernels.Kernel], stored: set[int], precision: kernels.Precision) -> None:
        super().__init__()
        self._known, self._stored, self._precision = known, stored, precision
        self._dtype = precision.backward or torch.float32

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is nn.functional.linear or function is _aten.linear.default:
            return self._linear(*args, **kwargs or {})
        if function is torch.conv2d or function is _aten.conv2d.default:
            return self._convolve(*args, **kwargs or {})
        return function(*args, **kwargs or {})

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if not {id(weight), id(bias)} <= self._stored or weight.numel() < _SMALLEST_LINEAR:
            return nn.functional.linear(input, weight, bias)
        return self._run((id(weight), id(bias)), lambda: kernels.linear(weight, bias, self._dtype), input)

    def _convolve(self, input: Tensor, weight: Tensor, bias: Tensor | None = None, *args: Any, **kwargs: Any) -> Tensor:
        geometry = kernels.Geometry.of(*args, **kwargs)
        if not {id(weight), id(bias)} <= self._stored or geometry is None:
            return torch.conv2d(input, weight, bias, *args, **kwargs)
        shape = (1, *input.shape[1:])
        key = (id(weight), id(bias), geometry, shape)
        return self._run(key, lambda: kernels.Convolution(weight, bias, geometry, shape, self._dtype), input)

    def _run(self, key: object, build: Callable[[], kernels.Kernel], values: Tensor) -> Tensor:
        if key not in self._known:
            self._known[key] = build()
        return kernels.differentiable(self._known[key], self._precision, values)
