"""Folding BatchNorm into the convolution before it, only where the network's graph proves that safe."""

import copy
from collections import Counter, OrderedDict

import torch
from torch import fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights


def sharing_copy[M: nn.Module](network: M) -> M:
    """A copy whose parameters can be replaced or converted without touching the original's, but share their memory."""
    return copy.deepcopy(network, {id(p): nn.Parameter(p.data, p.requires_grad) for p in network.parameters()})


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return _remainder(module) is not None or super().is_leaf_module(module, name)


def is_plain(module: nn.Module, kind: type[nn.Module]) -> bool:
    """Exactly `kind`, with no hook or replaced `forward` that could change what it computes."""
    hooks = (module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks)
    return type(module) is kind and not any(hooks) and "forward" not in vars(module)


def _remainder(norm: nn.Module) -> nn.Module | None:
    """What is left of a BatchNorm layer once its arithmetic has moved, or None if it cannot move.

    Its children keep their names, by which attacks find them.
    """
    if norm._buffers.get("running_var") is None or norm.training:  # tracing would record an attribute access
        return None
    if is_plain(norm, nn.BatchNorm2d):
        return nn.Identity()
    kind = type(norm)
    if (kind.__module__, kind.__name__) == ("timm.layers.norm_act", "BatchNormAct2d") and is_plain(norm, kind):
        return nn.Sequential(OrderedDict((name, norm.get_submodule(name)) for name in ("drop", "act")))
    return None


def foldable_pairs(network: nn.Module) -> list[tuple[str, str]]:
    """Each (convolution, BatchNorm) where both run once, nothing else reads the first's output or either's weights.

    A network whose control flow depends on its input has no fixed graph, so nothing in it is folded.
    """
    if not any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules()):
        return []
    try:
        # Tracing runs the user's forward on placeholders, which it might store.
        tracer = _Tracer()
        tracer.proxy_buffer_attributes = True
        graph = tracer.trace(_Caller(sharing_copy(network)))
    except Exception:
        return []
    layers = dict(_Caller(network).named_modules(remove_duplicate=False))
    names_of = Counter(map(id, layers.values()))
    calls = Counter(node.target for node in graph.nodes if node.op == "call_module")
    read = {str(node.target).rpartition(".")[0] for node in graph.nodes if node.op == "get_attr"}

    def alone(node: object) -> bool:
        if not isinstance(node, fx.Node) or node.op != "call_module":
            return False
        return calls[node.target] == 1 and names_of[id(layers[node.target])] == 1 and node.target not in read

    pairs = []
    for node in graph.nodes:
        if alone(node) and len(node.args) == 1 and alone(source := node.args[0]) and len(source.users) == 1:
            conv, norm = layers[source.target], layers[node.target]
            if is_plain(conv, nn.Conv2d) and _remainder(norm) is not None:
                pairs.append((source.target.removeprefix("network."), node.target.removeprefix("network.")))
    return pairs


class _Caller(nn.Module):
    """Calls the network with its input alone, so that tracing takes the defaults of any other arguments."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.network(images)


def fold(network: nn.Module, conv_name: str, norm_name: str) -> dict[str, nn.Module]:
    """Fold one pair in place. Returns the layers it replaced, by name."""
    conv, norm = network.get_submodule(conv_name), network.get_submodule(norm_name)
    remainder = _remainder(norm)
    assert isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d) and remainder is not None
    assert norm.running_mean is not None and norm.running_var is not None
    fused = sharing_copy(conv)
    fused.weight, fused.bias = fuse_conv_bn_weights(
        conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    )
    network.set_submodule(conv_name, fused)
    network.set_submodule(norm_name, remainder.eval())
    return {conv_name: conv, norm_name: norm}
