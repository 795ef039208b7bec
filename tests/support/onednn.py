"""oneDNN's operations with its rounding and its rules on types, for processors on which it has no bfloat16."""

from types import SimpleNamespace

import torch


def _rounding(operation):
    def run(values, weight, bias, *settings):
        assert values.dtype == weight.dtype
        *geometry, then, _, _ = settings
        output = operation(values.float(), weight.float(), bias if bias is None else bias.float(), *geometry)
        return (output.relu() if then == "relu" else output).to(values.dtype)

    return SimpleNamespace(default=run)


def _convolve(images, weight, bias, padding, stride, dilation, groups):
    return torch.conv2d(images, weight, bias, stride, padding, dilation, groups)


def _transposed(images, weight, bias, padding, unread, stride, dilation, groups):
    return torch.conv_transpose2d(images, weight, bias, stride, padding, unread, groups, dilation)


def _unpacked(weight, *_):
    return weight


EMULATED_ONEDNN = SimpleNamespace(
    _convolution_pointwise=_rounding(_convolve),
    _convolution_transpose_pointwise=_rounding(_transposed),
    _linear_pointwise=_rounding(torch.nn.functional.linear),
    _reorder_convolution_weight=_unpacked,
    _reorder_convolution_transpose_weight=_unpacked,
    _reorder_linear_weight=_unpacked,
    _get_mkldnn_serialized_md=lambda weight: torch.zeros(1),
)
