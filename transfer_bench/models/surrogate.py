"""A classifier as attacks see it: tuned, frozen, and counting its passes."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from ..errors import InputError, blaming
from ..hardware import reuse_freed_memory
from .classifier import Classifier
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


def checked_logits(model: Classifier, images: Tensor) -> Tensor:
    """The model's logits, or an error that says why it cannot classify such images."""
    channels, height, width = images.shape[1:]
    with blaming(f"{model.name} cannot take {width}x{height} images with {channels} channel(s)"), torch.no_grad():
        logits = model(images)
    if not isinstance(logits, Tensor) or logits.ndim != 2 or len(logits) != len(images) or logits.shape[1] < 2:
        found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise InputError(f"{model.name} must return one row of class logits per image, not {found}.")
    if not logits.isfinite().all():
        raise InputError(f"{model.name} returns NaN or infinite logits.")
    return logits


class Surrogate:
    """A tuned copy of `model` on the device of `example`, a few of the images to be attacked.

    With no `precision` it is `model` itself, which the caller keeps in eval mode: for one that is still learning.
    """

    def __init__(self, model: Classifier, example: Tensor, precision: Precision | None = "auto") -> None:
        self.name, self.passes = model.name, 0
        reuse_freed_memory()
        self._takes: dict[tuple[int, int], bool] = {}
        plain, example = frozen_copy(model, example.device) if precision else model, example[:1]
        logits = self._measure(plain, example)
        self.classes = logits.shape[1]
        self.ends_in_softmax = bool(logits.min() >= 0 and abs(logits.sum() - 1) < 1e-4 and logits.std() > 0)
        if self.ends_in_softmax:
            message = "returns probabilities, so their logarithms are attacked. Remove its softmax for exact logits."
            warnings.warn(f"{self.name} {message}", stacklevel=2)
        self._tuned = tune(plain, example, logits, precision) if precision else Tuned(model)
        self.classifier, self._folds = self._tuned.classifier, len(self._tuned.folded)
        self.precision = "bf16" if self._tuned.dtype == torch.bfloat16 else "32"

    def _measure(self, plain: Classifier, example: Tensor) -> Tensor:
        """Run the example once, noting how large the activations and the stages' maps are."""
        sizes, sides = [example.numel()], {}
        self._mixes_images = False
        self.layers_run: list[str] = []

        def note(name: str, layer: nn.Module, inputs: Any, output: Any) -> None:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                sizes.append(output.numel())
            if name and isinstance(output, Tensor) and name not in self.layers_run:
                self.layers_run.append(name)
            if name in plain.stages and isinstance(output, Tensor):
                sides[name] = min(plain.as_map(output).shape[2:])

        with ExitStack() as hooks:
            for name, layer in plain.module.named_modules():
                if not isinstance(layer, torch.jit.ScriptModule):  # which takes no hooks
                    hooks.enter_context(layer.register_forward_hook(partial(note, name)))
                self._mixes_images |= isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer.running_var is None
            logits = checked_logits(plain, example.expand(1 + self._mixes_images, -1, -1, -1))[:1]
        self._pixels, self._largest, self._total = example[0, 0].numel(), max(sizes), sum(sizes)
        self.has_maps = bool(plain.stages) and sides.keys() == set(plain.stages)
        self.cam_stage = max(
            (index for index, name in enumerate(plain.stages, 1) if sides.get(name, 0) >= 4), default=1
        )
        """The deepest stage whose map is at least 4x4: Grad-CAM's default layer."""
        return logits

    @property
    def unfolded(self) -> bool:
        """Whether an attack has had a folded layer restored."""
        return len(self._tuned.folded) < self._folds

    def __call__(self, images: Tensor) -> Tensor:
        self.passes += len(images)
        output = self._tuned(images)
        return output.clamp_min(1e-37).log() if self.ends_in_softmax else output

    def piece_size(self, images: Tensor) -> int:
        """How many such images to send through at once."""
        if self._mixes_images:
            return len(images)
        growth = 1 if self.classifier.input_size else images[0, 0].numel() / self._pixels
        if images.is_cuda:
            memory = torch.cuda.get_device_properties(images.device).total_memory
            return max(1, int(GPU_MEMORY_SHARE * memory / (self._total * growth * self._tuned.dtype.itemsize)))
        return max(2, int(CPU_PIECE_VALUES[self._tuned.dtype] / (self._largest * growth)))

    def takes(self, size: tuple[int, int], like: Tensor) -> bool:
        """Whether the network accepts this height and width. One with a flattening head may take only its own."""
        if size not in self._takes:
            try:
                with torch.no_grad():
                    logits = self._tuned(like.new_zeros(1, like.shape[1], *size))
                self._takes[size] = logits.shape == (1, self.classes)
            except (RuntimeError, AssertionError, ValueError):
                self._takes[size] = False
        return self._takes[size]

    def layer(self, layer: int | str) -> nn.Module:
        name = self.classifier.layer_name(layer)
        self._tuned.unfold(name)
        return self.classifier.module.get_submodule(name)

    def rewrite(self, layer: int | str, change: Callable[[Tensor], Tensor]) -> RemovableHandle:
        """Pass a layer's output through `change`. Use the result in a `with` block, which undoes it."""
        return self.layer(layer).register_forward_hook(lambda module, inputs, output: change(output))

    def rewrite_input(self, layer: str, change: Callable[[Tensor], Tensor]) -> RemovableHandle:
        """The same for a layer's input, which folding does not alter."""
        target = self.classifier.module.get_submodule(layer)
        return target.register_forward_pre_hook(lambda module, inputs: (change(inputs[0]), *inputs[1:]))

    def trace(self, images: Tensor, layers: Sequence[str] = ()) -> Trace:
        features: dict[str, Tensor] = {}

        def keep(name: str, output: Tensor) -> Tensor:
            features[name] = output
            return output.clone()  # the next layer may work in place

        for name in layers:  # all before any hook, as unfolding replaces layers
            self._tuned.unfold(name)
        with ExitStack() as hooks:
            for name in dict.fromkeys(layers):
                hooks.enter_context(self.rewrite(name, partial(keep, name)))
            logits = self(images)
        if silent := set(layers) - features.keys():
            raise InputError(f"The layer {min(silent)!r} of {self.name} does not run in its forward pass.")
        return Trace(logits, features)
