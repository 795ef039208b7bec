"""Runs a rewritten network on the CPU kernels, as one autograd operation.

It needs no compiler and no warm-up, so the first request is as fast as the rest.
"""

import operator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx, nn

from greenfly_models.fast import kernels
from greenfly_models.fast.rewrite import layer_of, sole_user

_LARGE_LINEAR = 2**20  # Weights.
_ACTIVATIONS = {nn.ReLU: kernels.relu, nn.SiLU: kernels.silu, nn.Hardswish: kernels.hardswish}


@dataclass
class _Step:
    kernel: kernels.Kernel
    inputs: list[str]
    outputs: list[str]
    last_reads: list[str] = field(default_factory=list)


class _ShapeRecorder(fx.Interpreter):
    """Does what is needed of torch's `ShapeProp`, which takes a second to import."""

    def run_node(self, n: fx.Node) -> Any:
        if isinstance(value := super().run_node(n), Tensor):
            n.meta["shape"] = value.shape
        return value


class Plan(nn.Module):
    def __init__(self, network: fx.GraphModule, example: Tensor, backward_dtype: torch.dtype) -> None:
        """Raises if the network does something that a plan cannot follow."""
        super().__init__()
        self.backward_dtype = backward_dtype
        _ShapeRecorder(network).run(example)
        [first], [last] = network.graph.find_nodes(op="placeholder"), network.graph.find_nodes(op="output")
        self._input, self._output = first.name, last.args[0].name
        self._steps: list[_Step] = []
        planned = {self._input, last.name}
        for node in network.graph.nodes:
            if node.name not in planned and node.op != "get_attr":
                self._steps.append(_plan_step(network, node, backward_dtype))
                planned.update(self._steps[-1].outputs)
        last_readers = {name: step for step in self._steps for name in step.inputs}
        for name, reader in last_readers.items():
            reader.last_reads.append(name)

    def forward(self, images: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        return kernels.differentiable(self._run, kernels.Precision(dtype, self.backward_dtype), images)

    def low_precision(self, images: Tensor) -> Tensor:
        """Runs in bfloat16 where the processor has it, which is quicker but too inexact to decide success."""
        return self.forward(images, self.backward_dtype)

    def _run(self, precision: kernels.Precision, images: Tensor) -> tuple[Tensor, kernels.Backward]:
        values, tape = {self._input: images}, []
        for step in self._steps:
            output, backward = step.kernel(precision, *[values[name] for name in step.inputs])
            values.update(zip(step.outputs, output if isinstance(output, tuple) else [output], strict=True))
            for name in step.last_reads:
                del values[name]
            if precision.backward:
                tape.append(backward)
        return values[self._output], lambda gradient: [self._run_backward(gradient, tape)]

    def _run_backward(self, gradient: Tensor, tape: list[kernels.Backward]) -> Tensor:
        gradients = {self._output: gradient}
        for step, backward in zip(reversed(self._steps), reversed(tape), strict=True):
            incoming = [gradients.pop(name) for name in step.outputs]
            for name, part in zip(step.inputs, backward(incoming if len(incoming) > 1 else incoming[0]), strict=True):
                gradients[name] = gradients[name] + part if name in gradients else part
        return gradients[self._input]


def _plan_step(network: fx.GraphModule, node: fx.Node, dtype: torch.dtype) -> _Step:
    inputs = [source for source in node.all_input_nodes if source.op != "get_attr"]
    names, user = [source.name for source in inputs], sole_user(node)
    conv = layer_of(network, node, nn.Conv2d)
    geometry = conv and kernels.Geometry.of(conv.stride, conv.padding, conv.dilation, conv.groups)
    if conv and geometry and conv.padding_mode == "zeros":
        end = user if user and layer_of(network, user, nn.ReLU) else node
        kernel = kernels.Convolution(conv.weight, conv.bias, geometry, _shape(inputs[0]), dtype, relu=end is not node)
        return _Step(kernel, names, [end.name])
    if (dense := layer_of(network, node, nn.Linear)) and dense.weight.numel() >= _LARGE_LINEAR:
        return _Step(kernels.linear(dense.weight, dense.bias, dtype), names, [node.name])
    for kind, activation in _ACTIVATIONS.items():
        if layer_of(network, node, kind):
            return _Step(activation, names, [node.name])
    if node.target is operator.mul and len(inputs) == 2 and _shape(inputs[1]) == (*_shape(inputs[0])[:2], 1, 1):
        return _Step(kernels.gate, names, [node.name])
    if (node.target, node.args[1:], node.kwargs) == ("mean", ((2, 3),), {"keepdim": True}):
        return _Step(kernels.channel_mean, names, [node.name])
    if pool := layer_of(network, node, nn.MaxPool2d):
        return _Step(kernels.max_pool(pool), names, [node.name])
    if node.target is torch.cat and node.args == (inputs, 1):
        return _Step(kernels.concatenate, names, [node.name])
    if node.target is operator.add and len(inputs) == 2 and _shape(inputs[0]) == _shape(inputs[1]):
        return _Step(kernels.add, names, [node.name])
    if node.target is torch.split and node.args[2:] == (1,):
        parts = sorted(node.users, key=lambda part: part.args[1])  # type: ignore[arg-type, return-value]
        return _Step(kernels.split([_shape(part)[1] for part in parts]), names, [part.name for part in parts])
    return _Step(kernels.through_autograd(_alone(network, node, inputs)), names, [node.name])


def _alone(network: fx.GraphModule, node: fx.Node, inputs: list[fx.Node]) -> fx.GraphModule:
    """One node as a function of `inputs`, holding on to none of the network's other weights."""
    _shape(node)
    graph = fx.Graph()
    sources = {source: graph.placeholder(source.name) for source in inputs}
    graph.output(graph.node_copy(node, lambda source: sources.get(source) or graph.node_copy(source)))
    return fx.GraphModule(network, graph)


def _shape(node: fx.Node) -> torch.Size:
    """Raises for a node whose value is not one tensor."""
    return torch.Size(node.meta["shape"])
