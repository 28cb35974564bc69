"""Patches that soften the all-or-nothing derivatives of ReLU and max-pooling, and leave the output alone."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.utils import _pair

from ..errors import InputError
from ..models.operations import with_gradient_of
from ..models.surrogate import Surrogate
from .job import Job, Piece
from .parts import Patch, Share, together


class SoftGates(Patch):
    """The deepest `share` of the ReLU layers pass gradient by sigmoid(x / (`width` * the channel's root mean square)).

    Which units are just on or just off is an accident of one network. A ReLU that follows a sum is left alone, so
    that the shortcuts stay exact.
    """

    share: Share = 0.55
    width: Annotated[float, Field(gt=0)] = 0.6

    def bind(self, job: Job, model: Surrogate) -> Callable[[Piece], AbstractContextManager[Any]]:
        def relu(values: Tensor) -> Tensor:
            follows_sum = values.grad_fn is not None and values.grad_fn.name() == "AddBackward0"
            return F.relu(values) if follows_sum else _SoftGate.apply(values, self.width)

        layers = [layer for layer in model.classifier.module.modules() if isinstance(layer, nn.ReLU)]
        deepest = layers[round(len(layers) * (1 - self.share)) :]
        return lambda piece: together(_replaced(layer, relu) for layer in deepest)


class _SoftGate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, width: float) -> Tensor:
        axes = (2, 3) if values.ndim == 4 else -1  # a vector has no channels, so it is measured whole
        spread = values.square().mean(axes, keepdim=True).sqrt_().clamp_min_(1e-20)
        ctx.save_for_backward((values / (width * spread)).sigmoid_())
        return F.relu(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * ctx.saved_tensors[0], None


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
        return lambda piece: together(
            _replaced(layer, partial(_soft_pool, layer) if isinstance(layer, nn.MaxPool2d) else _soft_relu)
            for layer in layers
        )


@contextmanager
def _replaced(layer: nn.Module, forward: Callable[[Tensor], Tensor]) -> Iterator[None]:
    vars(layer)["forward"] = forward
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
