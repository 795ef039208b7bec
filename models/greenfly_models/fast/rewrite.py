"""Rewrites a traced network into an equal one with fewer and larger operations."""

import operator
import threading
from collections.abc import Callable
from copy import deepcopy
from operator import attrgetter
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

Layer = TypeVar("Layer", bound=nn.Module)

_AS_LAYERS: dict[object, type[nn.Module]] = {
    functional.relu: nn.ReLU,
    torch.relu: nn.ReLU,
    functional.silu: nn.SiLU,
    functional.hardswish: nn.Hardswish,
    functional.max_pool2d: nn.MaxPool2d,
    functional.avg_pool2d: nn.AvgPool2d,
}


_TRACING = threading.Lock()


class _Tracer(fx.Tracer):
    """Tracing patches every module in the process. The caller's other threads must go on as if it did not."""

    def __init__(self) -> None:
        super().__init__()
        self._thread = threading.get_ident()

    def call_module(self, m: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        own = threading.get_ident() == self._thread
        return super().call_module(m, forward, args, kwargs) if own else forward(*args, **kwargs)

    def getattr(self, attr: str, attr_val: Any, parameter_proxy_cache: dict[str, Any]) -> Any:
        own = threading.get_ident() == self._thread
        return super().getattr(attr, attr_val, parameter_proxy_cache) if own else attr_val

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        """An `Adapter` has to see the call inside a final softmax or sigmoid."""
        return not isinstance(m, nn.Softmax | nn.Sigmoid) and super().is_leaf_module(m, module_qualified_name)


def rewrite(model: nn.Module) -> fx.GraphModule:
    """Returns a faster, equal graph, and leaves `model` as it is. Raises if it cannot be traced."""
    tracer = _Tracer()
    with _TRACING:
        graph = tracer.trace(model)
    network = fx.GraphModule(tracer.root, graph)
    for rule in _RULES:
        _drop_unused(network)
        for node in list(network.graph.nodes):
            if not node._erased:
                rule(network, node)
    network.delete_all_unused_submodules()
    network.recompile()
    return network


def layer_of(network: fx.GraphModule, node: object, kind: type[Layer]) -> Layer | None:
    if isinstance(node, fx.Node) and node.op == "call_module":
        layer = network.get_submodule(str(node.target))
        if type(layer) is kind:
            return layer
    return None


def sole_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _drop_unused(network: fx.GraphModule) -> None:
    for node in reversed(network.graph.nodes):
        if not node.users and node.op not in ("placeholder", "output") and not _works_in_place(network, node):
            network.graph.erase_node(node)


def _works_in_place(network: fx.GraphModule, node: fx.Node) -> bool:
    name = getattr(node.target, "__name__", str(node.target))
    layer = network.get_submodule(name) if node.op == "call_module" else None
    return name.endswith(("_", "setitem")) or bool(node.kwargs.get("inplace") or getattr(layer, "inplace", False))


def _become(network: fx.GraphModule, node: fx.Node, layer: nn.Module) -> None:
    """Under a name of its own, since other nodes may call the old layer."""
    node.op, node.target, node.args, node.kwargs = "call_module", f"rewritten_{node.name}", node.args[:1], {}
    network.add_submodule(node.target, layer.eval().requires_grad_(False))


def _bypass(network: fx.GraphModule, node: fx.Node) -> None:
    node.replace_all_uses_with(node.all_input_nodes[0])
    network.graph.erase_node(node)


def _use_layers(network: fx.GraphModule, node: fx.Node) -> None:
    if node.op == "call_function" and node.target in _AS_LAYERS and len(node.all_input_nodes) == 1:
        _become(network, node, _AS_LAYERS[node.target](*node.args[1:], **node.kwargs))


def _use_batch_norm_layers(network: fx.GraphModule, node: fx.Node) -> None:
    """A subclass of the layer, such as timm's BatchNormAct2d, is traced as a call of the function."""
    if node.target is not functional.batch_norm or node.kwargs["training"]:
        return
    sources = [*node.args[1:], node.kwargs["weight"], node.kwargs["bias"]]
    stored = [
        attrgetter(str(each.target))(network) for each in sources if isinstance(each, fx.Node) and each.op == "get_attr"
    ]
    if len(stored) == len(sources):
        norm = nn.BatchNorm2d(len(stored[0]), cast(float, node.kwargs["eps"]), device=stored[0].device)
        norm.load_state_dict(
            dict(zip(("running_mean", "running_var", "weight", "bias"), stored, strict=True)), strict=False
        )
        _become(network, node, norm)


def _out_of_place(network: fx.GraphModule, node: fx.Node) -> None:
    """A plan differentiates an activation that has no kernel on its own, and so needs its input unchanged."""
    layer = network.get_submodule(str(node.target)) if node.op == "call_module" else None
    if len(node.all_input_nodes) == 1 and sole_user(node.all_input_nodes[0]) and type(layer) is not nn.ReLU:
        if layer and getattr(layer, "inplace", False):
            (layer := deepcopy(layer)).inplace = False  # type: ignore[assignment]
            _become(network, node, layer)
        elif node.kwargs.get("inplace"):
            node.update_kwarg("inplace", False)


def _skip_no_ops(network: fx.GraphModule, node: fx.Node) -> None:
    if layer_of(network, node, nn.Identity) or layer_of(network, node, nn.Dropout):
        _bypass(network, node)


def _fold_batch_norm(network: fx.GraphModule, node: fx.Node) -> None:
    conv, user = layer_of(network, node, nn.Conv2d), sole_user(node)
    if conv and user and (norm := layer_of(network, user, nn.BatchNorm2d)) and norm.track_running_stats:
        _become(network, node, fuse_conv_bn_eval(conv, norm))
        _bypass(network, user)


def _pointwise(network: fx.GraphModule, node: fx.Node | None) -> nn.Conv2d | None:
    conv = layer_of(network, node, nn.Conv2d)
    plain = conv and (conv.kernel_size, conv.stride, conv.padding, conv.groups) == ((1, 1), (1, 1), (0, 0), 1)
    return conv if plain else None


def _average_after_mixing(network: fx.GraphModule, node: fx.Node) -> None:
    """A 3×3 average and a 1×1 convolution commute, and there are far fewer channels to average afterwards."""
    pool, user = layer_of(network, node, nn.AvgPool2d), sole_user(node)
    if not (pool and user and (conv := _pointwise(network, user))):
        return
    if (pool.kernel_size, pool.stride, pool.padding, pool.count_include_pad) == (3, 1, 1, True):
        channels = conv.out_channels
        average = nn.Conv2d(channels, channels, 3, padding=1, groups=channels, device=conv.weight.device)
        _become(network, node, _with(conv, conv.weight, None))
        _become(network, user, _with(average, torch.full_like(average.weight, 1 / 9), conv.bias))


def _merge_siblings(network: fx.GraphModule, node: fx.Node) -> None:
    """1×1 convolutions of one input become one, so their gradients need no adding up."""
    siblings = {user: conv for user in sorted(node.users) if (conv := _pointwise(network, user))}
    if len(siblings) < 2:
        return
    convs = list(siblings.values())
    biases = [conv.weight.new_zeros(conv.out_channels) if conv.bias is None else conv.bias for conv in convs]
    with network.graph.inserting_before(next(iter(siblings))):
        merged = network.graph.call_function(torch.conv2d, (node,))
        parts = network.graph.call_function(torch.split, (merged, [conv.out_channels for conv in convs], 1))
    _become(network, merged, _with(convs[0], torch.cat([conv.weight for conv in convs]), torch.cat(biases)))
    for index, sibling in enumerate(siblings):
        sibling.op, sibling.target, sibling.args = "call_function", operator.getitem, (parts, index)
        if (user := sole_user(sibling)) and layer_of(network, user, nn.ReLU):
            _become(network, user, nn.ReLU())  # Autograd forbids changing one part of a split in place.


def _pool_first(network: fx.GraphModule, node: fx.Node) -> None:
    """ReLU and max pooling commute, and a quarter of the values are left after pooling."""
    user = sole_user(node)
    if layer_of(network, node, nn.ReLU) and user and (pool := layer_of(network, user, nn.MaxPool2d)):
        _become(network, node, deepcopy(pool))
        _become(network, user, nn.ReLU())


def _with(conv: nn.Conv2d, weight: Tensor, bias: Tensor | None) -> nn.Conv2d:
    conv = deepcopy(conv)
    conv.weight, conv.bias = nn.Parameter(weight), None if bias is None else nn.Parameter(bias)
    conv.out_channels = len(weight)
    return conv


_RULES = (
    _use_layers,
    _use_batch_norm_layers,
    _skip_no_ops,
    _fold_batch_norm,
    _out_of_place,
    _average_after_mixing,
    _merge_siblings,
    _pool_first,
)
