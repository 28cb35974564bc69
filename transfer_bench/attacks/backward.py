"""Patches that change the surrogate's backward pass and leave its output alone."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.utils import _pair

from ..errors import InputError
from ..models.architectures.common import Residual
from ..models.operations import with_gradient_of
from ..models.surrogate import Surrogate
from .job import Job, Piece
from .parts import Patch, Share, together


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


class SmoothBackward(Patch):
    """BPA: ReLUs from the layer `start` on get SiLU's derivative, and max-pools share their gradient by a softmax.

    `start` defaults to the second block of stage 3, or to what follows stage 3 if that has no blocks.
    """

    start: str | None = None

    def _layers(self, model: Surrogate) -> list[nn.Module]:
        layers = dict(model.classifier.module.named_modules())
        names = list(layers)
        if self.start:
            first = names.index(model.classifier.layer_name(self.start))
        else:
            stage = model.classifier.layer_name(3)
            inside = [index for index, name in enumerate(names) if f"{name}.".startswith(f"{stage}.")]
            first = names.index(f"{stage}.1") if f"{stage}.1" in layers else inside[-1] + 1
        relus = [layers[name] for name in names[first:] if isinstance(layers[name], nn.ReLU)]
        return [*relus, *(layer for layer in layers.values() if isinstance(layer, nn.MaxPool2d))]

    def check(self, model: Surrogate, images: Tensor) -> None:
        if not self._layers(model):
            raise InputError(f"BPA changes ReLU and MaxPool2d layers, and finds none to change in {model.name}.")

    def bind(self, job: Job, model: Surrogate) -> Callable[[Piece], AbstractContextManager[Any]]:
        layers = self._layers(model)
        return lambda piece: together(map(_softened, layers))


@contextmanager
def _softened(layer: nn.Module) -> Iterator[None]:
    vars(layer)["forward"] = partial(_soft_pool, layer) if isinstance(layer, nn.MaxPool2d) else _soft_relu
    try:
        yield
    finally:
        del vars(layer)["forward"]


def _soft_relu(values: Tensor) -> Tensor:
    return with_gradient_of(F.relu(values), F.silu(values))


def _soft_pool(pool: nn.MaxPool2d, values: Tensor) -> Tensor:
    """The temperature is 10 for overlapping windows, as in ResNet's stem, and 1 for VGG's."""
    pooled = nn.MaxPool2d.forward(pool, values.detach())
    (high, wide), (down, across), (top, left) = _pair(pool.kernel_size), _pair(pool.stride), _pair(pool.padding)
    bottom = (pooled.shape[2] - 1) * down + high - top - values.shape[2]
    right = (pooled.shape[3] - 1) * across + wide - left - values.shape[3]
    windows = F.pad(values, (left, right, top, bottom)).unfold(2, high, down).unfold(3, wide, across).flatten(4)
    shares = (windows.detach() * (10 if high > down else 1)).softmax(4)
    return with_gradient_of(pooled, (shares * windows).sum(4))
