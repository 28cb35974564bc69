"""Making a fast, frozen copy of a classifier, and checking that it still computes the same function."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product
from typing import Literal

import torch
from torch import Tensor, nn

from ..errors import InputError, unknown
from ..hardware import native_bfloat16
from . import convolution, folding
from .classifier import Classifier

Precision = Literal["auto", "32", "bf16"]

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
    packed: bool = False
    folded: dict[str, dict[str, nn.Module]] = field(default_factory=dict)
    """For each folded convolution, the original pair of layers by name."""
    set_aside: dict[str, nn.Module] = field(default_factory=dict)
    """The folded layers that originals have replaced for now."""

    def __call__(self, images: Tensor) -> Tensor:
        prepared = self.classifier.prepare(images).to(self.dtype).contiguous(memory_format=self.layout)
        return self.classifier.module(prepared).float()

    def unfold(self, name: str) -> None:
        """Give a folded convolution its own output back, for an attack that reads or changes it."""
        network = self.classifier.module
        for key, layer in self.folded.get(name, {}).items() if name not in self.set_aside else ():
            self.set_aside[key] = network.get_submodule(key)
            network.set_submodule(key, layer.to(self.classifier.mean.device, self.dtype))
            if self.packed:
                convolution.speed_up(layer)

    def refold(self) -> None:
        while self.set_aside:
            self.classifier.module.set_submodule(*self.set_aside.popitem())


def frozen_copy(model: Classifier, device: torch.device) -> Classifier:
    # Hooks such as weight_norm's leave computed tensors on a layer, which deepcopy refuses.
    computed = (value for layer in model.modules() for value in vars(layer).values() if isinstance(value, Tensor))
    memo = {id(value): value.detach().clone() for value in computed if not value.is_leaf}
    return copy.deepcopy(model, memo).to(device, torch.float32).eval().requires_grad_(False)


def tune(plain: Classifier, example: Tensor, expected: Tensor, precision: Precision) -> Tuned:
    """The fastest copy of the frozen `plain` whose logits on `example` are the `expected` ones."""
    wants_bf16 = precision == "bf16" or (precision == "auto" and native_bfloat16(example.device))
    dtypes = [torch.bfloat16] * wants_bf16 + [torch.float32] * (precision != "bf16")
    pairs = folding.foldable_pairs(plain.module)
    # A forward pass with `.view` breaks on channels-last, and one with float32 constants on bfloat16.
    layouts = (torch.channels_last, torch.contiguous_format)
    for dtype, folds, layout in product(dtypes, [pairs, []] if pairs else [[]], layouts):
        tuned = Tuned(folding.sharing_copy(plain), layout=layout)
        network = tuned.classifier.module
        tuned.folded = {conv: folding.fold(network, conv, norm) for conv, norm in folds}
        tuned.classifier.requires_grad_(False)
        if layout == torch.channels_last:
            for parameter in network.parameters():
                if parameter.ndim == 4:
                    parameter.data = parameter.data.contiguous(memory_format=layout)
        if not agrees(tuned, example, expected):  # in float32 first, where a wrong fold cannot hide in rounding
            continue
        if dtype != torch.float32:
            tuned.dtype = dtype
            network.to(dtype)
            if not agrees(tuned, example, expected, dtype):
                continue
        if layout == torch.channels_last and convolution.available(example.device):
            tuned.packed = True
            convolution.speed_up(network)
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
