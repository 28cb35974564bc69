"""Layers whose weights never change, so that each kind of device can give them faster kernels."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def turned(weight: Tensor) -> Tensor:
    return weight.flip(2, 3).transpose(0, 1)


class Frozen(torch.autograd.Function):
    """A layer's `kernel`, with its `input_gradient` for a backward pass."""

    @staticmethod
    def forward(ctx: Any, layer: Any, x: Tensor, rectify: bool, shortcut: Tensor | None) -> Tensor:
        output = layer.kernel(x, rectify, shortcut)
        ctx.layer, ctx.shape = layer, x.shape
        ctx.save_for_backward(*[output] * rectify)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        for output in ctx.saved_tensors:
            gradient = torch.ops.aten.threshold_backward.default(gradient, output, 0)
        _, of_input, _, of_shortcut = ctx.needs_input_grad
        by_input = ctx.layer.input_gradient(gradient, ctx.shape) if of_input else None
        return None, by_input, None, gradient if of_shortcut else None


class FrozenConv2d(nn.Conv2d):
    """With `rectify`, it also adds any `shortcut` and applies a ReLU, before its output leaves the registers."""

    padding: tuple[int, int]

    @staticmethod
    def suits(conv: nn.Conv2d) -> bool:
        if isinstance(conv.padding, str) or (conv.groups, conv.dilation, conv.padding_mode) != (1, (1, 1), "zeros"):
            return False
        return all(pad < size for pad, size in zip(conv.padding, conv.kernel_size, strict=True))

    def gains(self, x: Tensor, rectify: bool) -> bool:
        """Whether `kernel` is faster on `x` than torch's own."""
        raise NotImplementedError

    def kernel(self, x: Tensor, rectify: bool, shortcut: Tensor | None) -> Tensor:
        raise NotImplementedError

    def input_gradient(self, gradient: Tensor, shape: torch.Size) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor, rectify: bool = False, shortcut: Tensor | None = None) -> Tensor:
        if x.ndim == 4 and self.gains(x, rectify) and (shortcut is None or self._fits(x, shortcut)):
            return Frozen.apply(self, x, rectify, shortcut)
        output = super().forward(x) if shortcut is None else super().forward(x) + shortcut
        return output.relu_() if rectify else output

    @property
    def is_stem(self) -> bool:
        return self.stride == (2, 2) and self.in_channels <= 4

    @cached_property
    def stem_weight(self) -> Tensor:
        """Gives a stem's input gradient in 2x2 blocks. Three channels cannot fill a register; sixteen can."""
        height, width = self.kernel_size
        blocks = F.pixel_unshuffle(F.pad(self.weight, (0, width % 2, 0, height % 2, 0, 4 - self.in_channels)), 2)
        return turned(blocks).contiguous(memory_format=torch.channels_last)

    @property
    def stem_padding(self) -> list[int]:
        return [size - 1 for size in self.stem_weight.shape[2:]]

    def from_blocks(self, blocks: Tensor, shape: torch.Size) -> Tensor:
        full, (top, left) = F.pixel_shuffle(blocks, 2)[:, : self.in_channels], self.padding
        return F.pad(full, (-left, shape[3] + left - full.shape[3], -top, shape[2] + top - full.shape[2]))

    def _fits(self, x: Tensor, shortcut: object) -> bool:
        """The kernels neither broadcast nor convert."""
        axes = zip(x.shape[2:], self.padding, self.kernel_size, self.stride, strict=True)
        shape = len(x), self.out_channels, *((side + 2 * pad - size) // step + 1 for side, pad, size, step in axes)
        return isinstance(shortcut, Tensor) and (shortcut.shape, shortcut.dtype) == (shape, x.dtype)
