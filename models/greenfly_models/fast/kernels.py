"""CPU layers that return their own backward function, for the input gradient only.

A float32 forward pass makes the logits, the ReLU masks and the pooling choices exact. Given those, the backward
pass is linear, and running it in bfloat16 leaves the gradient's direction all but unchanged.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.utils import _pair

from greenfly_models.soft_relu import soft_slope, softening

Backward = Callable[[Any], Sequence[Any]]
"""From the output's gradient to each input's."""
Kernel = Callable[..., tuple[Any, Backward]]
"""Takes a `Precision` and the inputs."""

_onednn = torch.ops.mkldnn
_aten = torch.ops.aten


class Precision(NamedTuple):
    forward: torch.dtype
    backward: torch.dtype | None  # None if there will be no backward pass.


class Geometry(NamedTuple):
    """A convolution's settings, in the order that oneDNN takes them."""

    padding: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int

    @classmethod
    def of(cls, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1) -> "Geometry | None":
        """Takes the arguments of `conv2d`. Returns None for a padding that is given by name."""
        return None if isinstance(padding, str) else cls(_pair(padding), _pair(stride), _pair(dilation), groups)


class _AsOneOperation(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, kernel: Kernel, precision: Precision) -> Tensor:
        output, context.backward_kernel = kernel(precision, values)
        result: Tensor = output.float().detach()  # Autograd forbids changing a view from here in place.
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.backward_kernel(gradient)[0].float(), None, None


def differentiable(kernel: Kernel, precision: Precision, values: Tensor) -> Tensor:
    """Runs a kernel of one input as an autograd operation, from float32 to float32."""
    if not (torch.is_grad_enabled() and values.requires_grad):
        precision = precision._replace(backward=None)
    output: Tensor = _AsOneOperation.apply(values, kernel, precision)
    return output


class _PackedConvolution:
    """Lays its weights out for oneDNN once; a stock convolution does that on every call."""

    def __init__(self, weight: Tensor, geometry: Geometry, input_shape: Sequence[int]) -> None:
        self._geometry, self._plain = geometry, weight.contiguous()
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
    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        geometry: Geometry,
        input_shape: Sequence[int],
        dtype: torch.dtype,
        relu: bool = False,
    ) -> None:
        self._bias, self._relu, self._dtype = bias, relu, dtype
        padding, stride, dilation, groups = geometry
        weights = {torch.float32: weight, dtype: (weight := weight.to(dtype))}
        self._forward = {kind: _PackedConvolution(each, geometry, input_shape) for kind, each in weights.items()}
        reach = [step * (size - 1) for step, size in zip(dilation, weight.shape[2:], strict=True)]
        moves = [divmod(input_shape[2 + axis] + 2 * padding[axis] - reach[axis] - 1, stride[axis]) for axis in (0, 1)]
        output_shape = [input_shape[0], len(weight), *(count + 1 for count, _ in moves)]
        self._transposed: Callable[[Tensor], Tensor]
        if stride == (1, 1):  # The transpose is then a convolution too, which has the faster kernels.
            flipped = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).flip(2, 3)
            full = tuple(far - side for far, side in zip(reach, padding, strict=True))
            self._transposed = _PackedConvolution(flipped, geometry._replace(padding=full), output_shape)
        else:
            settings = (padding, [unread for _, unread in moves], stride, dilation, groups)
            packed = _onednn._reorder_convolution_transpose_weight(weight.contiguous(), *settings, output_shape)
            self._transposed = lambda gradient: _onednn._convolution_transpose_pointwise.default(
                gradient.contiguous(memory_format=torch.channels_last), packed, None, *settings, "none", [], ""
            )

    def __call__(self, precision: Precision, images: Tensor) -> tuple[Tensor, Backward]:
        convolve = self._forward[precision.forward]
        fused = self._relu and not softening.get()
        output = convolve(images.to(precision.forward), self._bias, "relu" if fused else "none")
        through_relu = _relu_backward(precision.backward, output) if fused else lambda gradient: [gradient]
        if self._relu and not fused:
            output, through_relu = relu(precision, output)
        return output, lambda gradient: [self._transposed(*through_relu(gradient.to(self._dtype)))]


def linear(weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Kernel:
    """A stock product copies its weights on every call, and on some processors uses narrower vectors than oneDNN."""
    transposed = _onednn._reorder_linear_weight(weight.to(dtype).T.contiguous())

    @cache
    def packed(kind: torch.dtype) -> tuple[Tensor, Tensor | None]:
        return _onednn._reorder_linear_weight(weight.to(kind).contiguous()), None if bias is None else bias.to(kind)

    def multiply(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        product: Tensor = _onednn._linear_pointwise.default(rows.to(weight.dtype), weight, bias, "none", [], "")
        return product

    def kernel(precision: Precision, rows: Tensor) -> tuple[Tensor, Backward]:
        kind = precision.forward if rows.dim() > 2 else torch.float32  # A head would gain little, and round the logits.
        return multiply(rows, *packed(kind)), lambda gradient: [multiply(gradient, transposed)]

    return kernel


def _relu_backward(dtype: torch.dtype | None, output: Tensor) -> Backward:
    mask = None if dtype is None else output.to(dtype)
    return lambda gradient: [_aten.threshold_backward.default(gradient, mask, 0)]


def relu(precision: Precision, values: Tensor) -> tuple[Tensor, Backward]:
    output = values.relu()
    if softening.get():
        slope = soft_slope(values).to(precision.backward)
        return output, lambda gradient: [gradient * slope]
    return output, _relu_backward(precision.backward, output)


def silu(precision: Precision, values: Tensor) -> tuple[Tensor, Backward]:
    """Keeps the slope, as the stock backward pass would compute the exponential again."""
    gate = values.sigmoid()
    output = values * gate
    slope = gate.lerp_(gate.new_ones(()), output).to(precision.backward) if precision.backward else gate
    return output, lambda gradient: [gradient * slope]


def hardswish(precision: Precision, values: Tensor) -> tuple[Tensor, Backward]:
    kept = values.to(precision.backward or values.dtype)
    return _aten.hardswish.default(values), lambda gradient: [_aten.hardswish_backward(gradient.to(kept.dtype), kept)]


def gate(precision: Precision, images: Tensor, gates: Tensor) -> tuple[Tensor, Backward]:
    """Scales each channel, as in squeeze-and-excitation."""

    def backward(gradient: Tensor) -> list[Tensor]:
        return [gradient * gates.to(gradient.dtype), (gradient * images).sum((2, 3), keepdim=True).to(gradient.dtype)]

    return images * gates.to(images.dtype), backward


def channel_mean(precision: Precision, images: Tensor) -> tuple[Tensor, Backward]:
    shape = images.shape
    return images.mean((2, 3), keepdim=True), lambda gradient: [(gradient / shape[2:].numel()).expand(shape)]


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
