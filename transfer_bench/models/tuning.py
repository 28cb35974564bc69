"""Making a fast, frozen copy of a classifier, and checking that it still computes the same function."""

import copy
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Literal

import torch
from torch import Tensor, nn

from ..errors import InputError, unknown
from ..hardware import native_bfloat16
from . import cudnn, folding, fusion, onednn
from .classifier import Classifier
from .replay import Replays

Precision = Literal["auto", "32", "bf16"]
Kernels = Mapping[type[nn.Module], Any]
"""For a kind of layer, its faster form."""

# How far the copy's logits may be from the original's, as a share of the largest.
TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 0.2}


def parse_precision(precision: str | int) -> Precision:
    choices: tuple[Precision, ...] = ("auto", "32", "bf16")
    if str(precision) not in choices:
        raise unknown("precision", precision, choices)
    return choices[choices.index(str(precision))]


@dataclass
class Tuned:
    """A private copy of a classifier, and how its input must be laid out."""

    classifier: Classifier
    dtype: torch.dtype = torch.float32
    layout: torch.memory_format = torch.contiguous_format
    kernels: Kernels = field(default_factory=dict)
    replays: Replays | None = None
    folded: dict[str, dict[str, nn.Module]] = field(default_factory=dict)
    """For each folded convolution, the original pair of layers by name."""
    set_aside: dict[str, nn.Module] = field(default_factory=dict)
    """The folded layers that originals have replaced for now."""

    def __call__(self, images: Tensor, replay: Hashable = None) -> Tensor:
        prepared = self.classifier.prepare(images).to(self.dtype).contiguous(memory_format=self.layout)
        if self.replays is None or replay is None:
            return self.classifier.module(prepared).float()
        return self.replays(prepared, (replay, frozenset(self.set_aside))).to(torch.float32, copy=True)

    def unfold(self, name: str) -> None:
        """Give a folded convolution its own output back, for an attack that reads or changes it."""
        network = self.classifier.module
        for key, layer in self.folded.get(name, {}).items() if name not in self.set_aside else ():
            self.set_aside[key] = network.get_submodule(key)
            network.set_submodule(key, layer.to(self.classifier.mean.device, self.dtype))
            speed_up(layer, self.kernels)

    def refold(self) -> None:
        while self.set_aside:
            self.classifier.module.set_submodule(*self.set_aside.popitem())


def kernels_for(device: torch.device, dtype: torch.dtype) -> Kernels:
    if onednn.available(device) and dtype == torch.float32:
        return {nn.Conv2d: onednn.OnednnConv2d, nn.Linear: onednn.OnednnLinear}
    return {nn.Conv2d: cudnn.CudnnConv2d} if cudnn.available(device) else {}


def speed_up(network: nn.Module, kernels: Kernels) -> None:
    """Give each suitable layer of a frozen network its faster form, in place."""
    for layer in network.modules():
        if (faster := kernels.get(type(layer))) and folding.is_plain(layer, type(layer)) and faster.suits(layer):
            layer.__class__ = faster


def frozen_copy(model: Classifier, device: torch.device) -> Classifier:
    # Hooks such as weight_norm's leave computed tensors on a layer, which deepcopy refuses.
    computed = (value for layer in model.modules() for value in vars(layer).values() if isinstance(value, Tensor))
    memo = {id(value): value.detach().clone() for value in computed if not value.is_leaf}
    with torch.no_grad():  # TorchScript would copy its weights as steps of a graph
        return copy.deepcopy(model, memo).to(device, torch.float32).eval().requires_grad_(False)


def tune(plain: Classifier, example: Tensor, expected: Tensor, precision: Precision) -> Tuned:
    """The fastest copy of the frozen `plain` whose logits on `example` are the `expected` ones."""
    wants_bf16 = precision == "bf16" or (precision == "auto" and native_bfloat16(example.device))
    dtypes = [torch.bfloat16] * wants_bf16 + [torch.float32] * (precision != "bf16")
    pairs = folding.foldable_pairs(plain.module)
    # A forward pass with `.view` breaks on channels-last, and one with float32 constants on bfloat16.
    layouts = (torch.channels_last, torch.contiguous_format)
    for dtype, folds, layout, fuses in product(dtypes, [pairs, []] if pairs else [[]], layouts, (True, False)):
        kernels = kernels_for(example.device, dtype) if layout == torch.channels_last else {}
        if fuses and not kernels:
            continue
        tuned = Tuned(folding.sharing_copy(plain), layout=layout, kernels=kernels)
        network = tuned.classifier.module
        tuned.folded = {conv: folding.fold(network, conv, norm) for conv, norm in folds}
        tuned.classifier.requires_grad_(False)
        if fuses:
            fusion.fuse(network)
        if layout == torch.channels_last:
            for parameter in network.parameters():
                if parameter.ndim == 4:
                    parameter.data = parameter.data.contiguous(memory_format=layout)
        if not agrees(tuned, example, expected):  # in float32 first, where a wrong fold cannot hide in rounding
            continue
        tuned.dtype, tuned.replays = dtype, Replays(network) if example.is_cuda else None
        speed_up(network.to(dtype), kernels)
        # oneDNN's kernels would pack every weight once more just for this check.
        if (dtype == torch.float32 and example.is_cpu) or agrees(tuned, example, expected, dtype):
            return tuned
    if precision == "bf16":
        raise InputError(f"{plain.name} does not give its own logits in bfloat16. Use precision 32 or auto.")
    return Tuned(plain)  # a network that draws random numbers never agrees with itself


def agrees(
    model: Callable[[Tensor], Tensor], example: Tensor, expected: Tensor, dtype: torch.dtype = torch.float32
) -> bool:
    """`example` is one image. It goes in twice, as a `.view` may work on one image and fail on more."""
    try:
        with torch.no_grad():
            error = (model(torch.cat([example, example])) - expected).abs().max()
    except Exception:
        return False
    return bool(error <= TOLERANCE[dtype] * expected.abs().max())
