"""CPU layers that return their own backward function, for the input gradient only.

A float32 forward pass makes the logits, the ReLU masks and the pooling choices exact. Given those, the backward
pass is linear, and running it in bfloat16 leaves the gradient's direction all but unchanged.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

Backward = Callable[[Any], Sequence[Any]]
"""From the output's gradient to each input's."""
Kernel = Callable[..., tuple[Any, Backward]]
"""Takes a `Precision` and the inputs."""

_onednn = torch.ops.mkldnn
_aten = torch.ops.aten


class Precision(NamedTuple):
    forward: torch.dtype
    backward: torch.dtype | None  # None if there will be no backward pass.


class _PackedConvolution:
    """Lays its weights out for oneDNN once; a stock convolution does that on every call."""

    def __init__(self, conv: nn.Conv2d, weight: Tensor, padding: Sequence[int], input_shape: Sequence[int]) -> None:
        self._geometry = (list(padding), list(conv.stride), list(conv.dilation), conv.groups)
        self._plain = weight.contiguous()
        self._layouts: dict[bytes, Tensor] = {}
        self._weights = {1: self._pack(input_shape)}

    def _pack(self, input_shape: Sequence[int]) -> Tensor:
        packed: Tensor = _onednn._reorder_convolution_weight(self._plain, *self._geometry, list(input_shape))
        return self._layouts.setdefault(_onednn._get_mkldnn_serialized_md(packed).numpy().tobytes(), packed)

    def __call__(self, images: Tensor, bias: Tensor | None = None, then: str = "none") -> Tensor:
        count = images.shape[0]
        if count not in self._weights:  # A few layers' layouts depend on the batch size.
            self._weights[count] = self._pack(images.shape)
        images = images.contiguous(memory_format=torch.channels_last)
        convolve = _onednn._convolution_pointwise.default
        result: Tensor = convolve(images, self._weights[count], bias, *self._geometry, then, [], "")
        return result


class Convolution:
    def __init__(self, conv: nn.Conv2d, relu: bool, shapes: tuple[torch.Size, torch.Size], dtype: torch.dtype) -> None:
        input_shape, output_shape = shapes
        padding = [int(side) for side in conv.padding]
        self._bias, self._relu = conv.bias, relu
        weight = conv.weight.to(dtype)
        self._forward = {
            each.dtype: _PackedConvolution(conv, each, padding, input_shape) for each in {conv.weight, weight}
        }
        reach = [step * (size - 1) for step, size in zip(conv.dilation, conv.kernel_size, strict=True)]
        self._transposed: Callable[[Tensor], Tensor]
        if conv.stride == (1, 1):  # The transpose is then a convolution too, which has the faster kernels.
            flipped = weight.unflatten(0, (conv.groups, -1)).transpose(1, 2).flatten(0, 1).flip(2, 3)
            full = [far - side for far, side in zip(reach, padding, strict=True)]
            self._transposed = _PackedConvolution(conv, flipped, full, output_shape)
        else:
            unread = [
                (input_shape[2 + axis] + 2 * padding[axis] - reach[axis] - 1) % conv.stride[axis] for axis in (0, 1)
            ]
            geometry = (padding, unread, list(conv.stride), list(conv.dilation), conv.groups)
            packed = _onednn._reorder_convolution_transpose_weight(weight.contiguous(), *geometry, list(output_shape))
            self._transposed = lambda gradient: _onednn._convolution_transpose_pointwise.default(
                gradient.contiguous(memory_format=torch.channels_last), packed, None, *geometry, "none", [], ""
            )

    def __call__(self, precision: Precision, images: Tensor) -> tuple[Tensor, Backward]:
        convolve = self._forward[precision.forward]
        output = convolve(images.to(precision.forward), self._bias, "relu" if self._relu else "none")
        through_relu = _relu_backward(precision.backward, output) if self._relu else lambda gradient: [gradient]
        return output, lambda gradient: [self._transposed(*through_relu(gradient))]


def linear(layer: nn.Linear, dtype: torch.dtype) -> Kernel:
    """A large layer is bound by reading its weights, which a stock product also copies on every call."""
    weight, transposed = (
        _onednn._reorder_linear_weight(each.contiguous(), None) for each in (layer.weight, layer.weight.to(dtype).T)
    )
    bias = layer.bias

    def multiply(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        product: Tensor = _onednn._linear_pointwise.default(rows.to(weight.dtype), weight, bias, "none", [], "")
        return product

    return lambda _, rows: (multiply(rows, weight, bias), lambda gradient: [multiply(gradient, transposed)])


def _relu_backward(dtype: torch.dtype | None, output: Tensor) -> Backward:
    mask = None if dtype is None else output.to(dtype)
    return lambda gradient: [_aten.threshold_backward.default(gradient, mask, 0)]


def relu(precision: Precision, values: Tensor) -> tuple[Tensor, Backward]:
    output = values.relu()
    return output, _relu_backward(precision.backward, output)


def max_pool(pool: nn.MaxPool2d) -> Kernel:
    geometry = (pool.kernel_size, pool.stride, pool.padding, pool.dilation, pool.ceil_mode)

    def kernel(precision: Precision, images: Tensor) -> tuple[Tensor, Backward]:
        output, chosen = _aten.max_pool2d_with_indices.default(images, *geometry)
        shape = images.shape

        def backward(gradient: Tensor) -> list[Tensor]:
            like = torch.empty(shape, dtype=gradient.dtype, memory_format=torch.channels_last)
            return [_aten.max_pool2d_with_indices_backward.default(gradient, like, *geometry, chosen)]

        return output, backward

    return kernel


def concatenate(precision: Precision, *parts: Tensor) -> tuple[Tensor, Backward]:
    widths = [part.shape[1] for part in parts]
    return torch.cat(parts, 1), lambda gradient: gradient.split(widths, 1)


def split(widths: list[int]) -> Kernel:
    return lambda _, whole: (whole.split(widths, 1), lambda gradients: [torch.cat(gradients, 1)])


def add(precision: Precision, left: Tensor, right: Tensor) -> tuple[Tensor, Backward]:
    return left + right, lambda gradient: [gradient, gradient]


def through_autograd(function: Callable[..., Tensor]) -> Kernel:
    """For the cheap operations that have no kernel here."""

    def kernel(precision: Precision, *inputs: Tensor) -> tuple[Tensor, Backward]:
        with torch.set_grad_enabled(precision.backward is not None):
            leaves = [value.detach().float().requires_grad_() for value in inputs]
            output = function(*leaves)

        def backward(gradient: Tensor) -> list[Tensor]:
            gradients = torch.autograd.grad(output, leaves, gradient.float(), retain_graph=True)
            return [each.to(precision.backward) for each in gradients]

        return output.detach(), backward

    return kernel
