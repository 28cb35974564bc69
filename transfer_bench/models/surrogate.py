"""A classifier as attacks see it: tuned, frozen, and counting its passes."""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from ..errors import InputError
from ..hardware import reuse_freed_memory, true_float32
from .classifier import Classifier
from .inference import checked_logits
from .tuning import Precision, Tuned, frozen_copy, tune

CPU_PIECE_VALUES = {torch.float32: 6_500_000, torch.bfloat16: 3_300_000}
"""The size of a piece's largest activation: eight and four images on ResNet-50 at 224 px.

Larger pieces fall out of the last-level cache; smaller ones read the weights from memory too often.
"""
GPU_MEMORY_SHARE = 0.15
"""The share of a GPU's memory for one piece's convolution and linear outputs. Other layers take as much again."""


class Trace(NamedTuple):
    """One forward pass: its logits, and the outputs of the layers that were asked for."""

    logits: Tensor
    features: dict[str, Tensor]


class _Enough(Exception):
    """Ends a forward pass once every layer that was asked for has run."""


class Surrogate:
    """A tuned copy of `model` on the device of `example`, a few of the images to be attacked.

    With no `precision` it is `model` itself, which the caller keeps in eval mode: for one that is still learning.
    """

    def __init__(self, model: Classifier, example: Tensor, precision: Precision | None = "auto") -> None:
        self.name, self.passes, self._token = model.name, 0, object()
        reuse_freed_memory()
        self._takes: dict[tuple[int, ...], bool] = {}
        plain, example = frozen_copy(model, example.device) if precision else model, example[:1]
        with true_float32():
            logits = self._measure(plain, example)
            self._tuned = tune(plain, example, logits, precision) if precision else Tuned(model)
        self.classes = logits.shape[1]
        self.ends_in_softmax = bool(logits.min() >= 0 and abs(logits.sum() - 1) < 1e-4 and logits.std() > 0)
        if self.ends_in_softmax:
            message = "returns probabilities, so their logarithms are attacked. Remove its softmax for exact logits."
            warnings.warn(f"{self.name} {message}", stacklevel=2)
        self.classifier = self._tuned.classifier
        self.precision = "bf16" if self._tuned.dtype == torch.bfloat16 else "32"

    def _measure(self, plain: Classifier, example: Tensor) -> Tensor:
        """Run the example once, noting how large the activations and the stages' maps are."""
        sizes, sides = [example.numel()], {}
        self._mixes_images = False
        calls: Counter[str] = Counter()

        def note(name: str, layer: nn.Module, inputs: Any, output: Any) -> None:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                sizes.append(output.numel())
            if name and isinstance(output, Tensor):
                calls[name] += 1
            if name in plain.stages and isinstance(output, Tensor):
                sides[name] = min(plain.as_map(output).shape[2:])

        with ExitStack() as hooks:
            for name, layer in plain.module.named_modules():
                hooks.enter_context(layer.register_forward_hook(partial(note, name)))
                self._mixes_images |= isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer.running_var is None
            logits = checked_logits(plain, example.expand(1 + self._mixes_images, -1, -1, -1))[:1]
        self.layers_run, self._once = list(calls), {name for name in calls if calls[name] == 1}
        self._pixels, self._largest, self._total = example[0, 0].numel(), max(sizes), sum(sizes)
        self.has_maps = bool(plain.stages) and sides.keys() == set(plain.stages)
        self.cam_stage = max(
            (index for index, name in enumerate(plain.stages, 1) if sides.get(name, 0) >= 4), default=1
        )
        """The deepest stage whose map is at least 4x4: Grad-CAM's default layer."""
        return logits

    @property
    def identity(self) -> Hashable:
        """Equal for as long as the surrogate computes, and rounds, in the same way."""
        return self._token, frozenset(self._tuned.set_aside)

    def refreshed(self) -> Self:
        """As it was when new, so that it rounds as a new one would: an attack may have had layers unfolded."""
        self._tuned.refold()
        return self

    def __call__(self, images: Tensor) -> Tensor:
        self.passes += len(images)
        output = self._tuned(images)
        return output.clamp_min(1e-37).log() if self.ends_in_softmax else output

    def piece_size(self, images: Tensor) -> int:
        """How many such images to send through at once."""
        if self._mixes_images:
            return len(images)
        growth = 1 if self.classifier.input_size else images.shape[2] * images.shape[3] / self._pixels
        if images.is_cuda:
            memory = torch.cuda.get_device_properties(images.device).total_memory
            return max(1, int(GPU_MEMORY_SHARE * memory / (self._total * growth * self._tuned.dtype.itemsize)))
        return max(2, int(CPU_PIECE_VALUES[self._tuned.dtype] / (self._largest * growth)))

    def takes(self, size: tuple[int, ...], like: Tensor) -> bool:
        """Whether the network accepts this height and width. One with a flattening head may take only its own."""
        if size not in self._takes:
            try:
                with torch.no_grad():
                    logits = self._tuned(like.new_zeros(1, like.shape[1], *size))
                self._takes[size] = logits.shape == (1, self.classes)
            except RuntimeError, AssertionError, ValueError:
                self._takes[size] = False
        return self._takes[size]

    def layer(self, layer: int | str, *, unfold: bool = True) -> nn.Module:
        name = self.classifier.layer_name(layer)
        if unfold:
            self._tuned.unfold(name)
        return self.classifier.module.get_submodule(name)

    def rewrite(self, layer: int | str, change: Callable[[Tensor], Tensor], *, unfold: bool = True) -> RemovableHandle:
        """Pass a layer's output through `change`. Use the result in a `with` block, which undoes it.

        A change that commutes with BatchNorm need not `unfold` a convolution that has absorbed one.
        """
        return self.layer(layer, unfold=unfold).register_forward_hook(lambda module, inputs, output: change(output))

    def trace(self, images: Tensor, layers: Sequence[str] = (), *, logits: bool = True) -> Trace:
        """Without `logits`, no layer after the last of `layers` runs, and the trace's logits are empty."""
        features: dict[str, Tensor] = {}

        def keep(name: str, output: Tensor) -> Tensor:
            features[name] = output
            if not logits and features.keys() == set(layers) and self._once.issuperset(layers):
                raise _Enough
            return output.clone()  # the next layer may work in place

        for name in layers:  # all before any hook, as unfolding replaces layers
            self._tuned.unfold(name)
        outputs = images.new_empty(len(images), 0)
        with ExitStack() as hooks, suppress(_Enough):
            for name in dict.fromkeys(layers):
                hooks.enter_context(self.rewrite(name, partial(keep, name)))
            outputs = self(images)
        if silent := set(layers) - features.keys():
            raise InputError(f"The layer {min(silent)!r} of {self.name} does not run in its forward pass.")
        return Trace(outputs, features)
