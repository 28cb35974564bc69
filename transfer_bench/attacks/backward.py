"""Patches that scale or blur the gradient inside the surrogate, and leave its output alone."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.utils import _pair

from ..errors import InputError
from ..models.architectures.common import Residual
from ..models.surrogate import Surrogate
from .job import Job, Piece
from .parts import Patch, Share, together
from .threat import divide


class SkipGradient(Patch):
    """SGM: scale the gradient through each residual branch by `gamma`, except in a ResNet stage's first block."""

    gamma: Share | None = None

    def _branches(self, model: Surrogate) -> list[tuple[str, bool, float]]:
        """Each branch's layer, whether it is a convolution that may stay folded, and the default gamma."""
        found = []
        for name, block in model.classifier.module.named_modules():
            later, children = not name.endswith(".0"), dict(block.named_children())
            if isinstance(block, Residual) and later:
                found.append((f"{name}.branch", False, 0.2))
            elif type(block).__name__.endswith(("BasicBlock", "Bottleneck")) and "conv1" in children and later:
                found.append((f"{name}.conv1", True, 0.2))
            elif type(block).__name__.endswith("DenseLayer"):
                found.append((name, False, 0.5))
            elif {"attn", "mlp"} <= children.keys():
                found += [(f"{name}.attn", False, 0.5), (f"{name}.mlp", False, 0.5)]
            elif {"self_attention", "dropout", "mlp"} <= children.keys():  # torchvision's attention gives a tuple
                found += [(f"{name}.dropout", False, 0.5), (f"{name}.mlp", False, 0.5)]
        return found

    def check(self, model: Surrogate, images: Tensor) -> None:
        if not self._branches(model):
            raise InputError(f"SGM needs the blocks of a ResNet, DenseNet or ViT, and finds none in {model.name}.")

    def bind(self, job: Job, model: Surrogate) -> Callable[[Piece], AbstractContextManager[Any]]:
        def damp(default: float, values: Tensor) -> Tensor:
            return torch.lerp(values.detach(), values, default if self.gamma is None else self.gamma)

        branches = self._branches(model)
        return lambda piece: together(
            model.rewrite(name, partial(damp, default), unfold=not folded) for name, folded, default in branches
        )


class SkipGradientIfAny(SkipGradient):
    """The same, but a network with no residual branch is left as it is."""

    def check(self, model: Surrogate, images: Tensor) -> None:
        pass


class WeakChannels(Patch):
    """At the deepest stage, pass less of the gradient that would strengthen a channel, the stronger it already is.

    The attack then has to raise many features, where one network would settle for a few that others lack. The weight
    is 1 / (1 + the channel's magnitude over the mean of all). Gradient that weakens a channel takes the mean weight.
    A network with no known stages is left as it is.
    """

    def _layers(self, model: Surrogate) -> tuple[str, ...]:
        return model.classifier.stages[-1:] if model.has_maps else ()

    def check(self, model: Surrogate, images: Tensor) -> None:
        for name in self._layers(model):
            model.layer(name)

    def bind(self, job: Job, model: Surrogate) -> Callable[[Piece], AbstractContextManager[Any]]:
        def reweighted(features: Tensor) -> Tensor:
            maps = model.classifier.as_map(features.detach())
            sizes = maps.abs().mean((2, 3))
            weights = 1 / (1 + divide(sizes, sizes.mean(1, keepdim=True)))
            lean, own, even = (
                model.classifier.along_channels(values, features)
                for values in (maps.mean((2, 3)).sign(), weights, weights.mean(1, keepdim=True))
            )
            features = features.clone()  # the next layer may work in place
            if features.requires_grad:
                features.register_hook(lambda gradient: gradient * torch.where(gradient * lean < 0, even, own))
            return features

        return lambda piece: together(model.rewrite(name, reweighted) for name in self._layers(model))


class BlurredStrides(Patch):
    """Blur the gradient that leaves each strided convolution or pool, except one that reads the image.

    A stride prints its own grid on the gradient, and no other network shares that grid. The blur approximates the
    mean over the grid's offsets, at no cost in passes.
    """

    def bind(self, job: Job, model: Surrogate) -> Callable[[Piece], AbstractContextManager[Any]]:
        def strided(layer: nn.Module) -> bool:
            reads_image = isinstance(layer, nn.Conv2d) and layer.in_channels <= max(3, job.images.shape[1])
            windowed = isinstance(layer, nn.Conv2d | nn.MaxPool2d | nn.AvgPool2d)
            return windowed and not reads_image and max(_pair(layer.stride)) > 1

        names = [name for name in model.layers_run if strided(model.layer(name, unfold=False))]
        return lambda piece: together(
            model.layer(name, unfold=False).register_forward_pre_hook(_blur_gradient) for name in names
        )


def _blurred(values: Tensor) -> Tensor:
    """By [1, 2, 1] / 4 on each axis."""
    channels = values.shape[1]
    kernel = F.avg_pool2d(values.new_full((channels, 1, 2, 2), 0.25), 2, 1, 1)
    return F.conv2d(values, kernel, padding=1, groups=channels)


def _blur_gradient(layer: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Only the share that comes through this layer."""
    own = inputs[0].view_as(inputs[0])
    if own.requires_grad:
        own.register_hook(_blurred)
    return own, *inputs[1:]
