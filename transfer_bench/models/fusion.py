"""Handing a ReLU, and the residual sum before it, to the convolution that feeds them.

Every layer stays where it was. Whether a run of layers is fused is decided at each call, so an attack may still hook
or replace any of them.
"""

import copy
import inspect
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional as F

from .folding import is_plain
from .frozen import FrozenConv2d


def _does_nothing(layer: nn.Module) -> bool:
    return is_plain(layer, nn.Identity)


def _is_relu(layer: Any) -> bool:
    if is_plain(layer, nn.Sequential) and len(layer) == 2:  # what folding leaves of timm's BatchNormAct2d
        return _does_nothing(layer[0]) and _is_relu(layer[1])
    return is_plain(layer, nn.ReLU)


def _rectified(layers: Sequence[nn.Module], x: Tensor, shortcut: Any, relu: Callable[[Tensor], Tensor] | None) -> Any:
    """`relu(layers(x) + shortcut)`. With no `relu` layer, the network called the function."""
    conv, *rest = layers
    watched = conv._forward_hooks or conv._backward_hooks or conv._backward_pre_hooks
    if (
        isinstance(conv, FrozenConv2d)
        and not watched
        and all(map(_does_nothing, rest))
        and (not relu or _is_relu(relu))
    ):
        return conv(x, rectify=True, shortcut=shortcut)
    for layer in layers:
        x = layer(x)
    return (relu or F.relu)(x if shortcut is None else x + shortcut)


class _OneLevel(fx.Tracer):
    proxy_buffer_attributes = True

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return True


def _chain(block: nn.Module, node: Any) -> list[fx.Node]:
    """The convolution that `node` comes from, and the idle layers between, if nothing else reads any of them."""
    if not isinstance(node, fx.Node) or node.op != "call_module" or (len(node.users), len(node.args)) != (1, 1):
        return []
    layer = block.get_submodule(str(node.target))
    if is_plain(layer, nn.Conv2d):
        return [node]
    earlier = _chain(block, node.args[0]) if _does_nothing(layer) else []
    return earlier and [*earlier, node]


def _fuse_at(block: nn.Module, relu: fx.Node) -> bool:
    by_layer = relu.op == "call_module" and _is_relu(block.get_submodule(str(relu.target)))
    if not (by_layer or relu.target in (F.relu, torch.relu)) or not relu.args:
        return False
    source, graph = relu.args[0], relu.graph
    options: list[tuple[Any, Any, list[fx.Node]]] = [(source, None, [])]
    if isinstance(source, fx.Node) and source.target is operator.add and len(source.users) == 1:
        first, second = source.args
        options = [(first, second, [source]), (second, first, [source])]
    for start, shortcut, sums in options:
        if start is not shortcut and (chain := _chain(block, start)):
            with graph.inserting_before(relu):
                layers = [graph.get_attr(str(node.target)) for node in chain]
                last = graph.get_attr(str(relu.target)) if by_layer else None
                relu.replace_all_uses_with(graph.call_function(_rectified, (layers, chain[0].args[0], shortcut, last)))
            for node in reversed([*chain, *sums, relu]):
                graph.erase_node(node)
            return True
    return False


def fuse(network: nn.Module) -> None:
    """In place, in each block whose own `forward` can be traced. The caller checks that the logits are the same."""
    for block in network.modules():
        if not any(is_plain(layer, nn.Conv2d) for layer in block.children()):
            continue
        with suppress(Exception):  # tracing runs the user's code on placeholders
            stand_in = copy.copy(block)
            graph = _OneLevel().trace(stand_in)
            stores = any(vars(block).get(key, stand_in) is not value for key, value in vars(stand_in).items())
            if stores or len(inspect.signature(block.forward).parameters) != 1:
                continue
            if sum(_fuse_at(block, node) for node in list(graph.nodes)):
                kind, forward = type(block), type(fx.GraphModule(block, graph)).forward
                block.__class__ = type(kind.__name__, (kind,), {"forward": forward})
