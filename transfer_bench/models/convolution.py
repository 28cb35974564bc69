"""Faster float32 convolutions on a CPU, for weights that never change.

The direct kernels already run near the processor's peak, so the gain has to come from fewer multiplications.
"""

from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .folding import is_plain

TILE, PATCH = 4, 6
# Interpolation points whose rounding error in float32 is about that of a direct convolution.
POINTS = (0, 0.625, -0.625, 1.5, -1.5)
# Below these, transforming the tiles or reading the larger weights costs more than is saved.
MIN_CHANNELS, MIN_TILES, MIN_SIDE = 96, 8, 4


@cache
@torch.inference_mode(False)
def _transforms() -> tuple[Tensor, Tensor, Tensor]:
    """Winograd's F(4x4, 3x3) as matrices over flattened patches: for the kernel, the input and the output."""

    def vandermonde(columns: int) -> Tensor:
        finite = torch.tensor(POINTS, dtype=torch.float64)[:, None] ** torch.arange(columns)
        return torch.cat([finite, torch.eye(columns, dtype=torch.float64)[-1:]])  # the last point is infinity

    sides = [vandermonde(3), vandermonde(PATCH).inverse().T.contiguous(), vandermonde(TILE).T.contiguous()]
    kernel, inputs, outputs = (torch.kron(side, side).float() for side in sides)
    return kernel, inputs, outputs


def _spread(weight: Tensor) -> Tensor:
    """(outputs, inputs, 3, 3) weights as 36 matrices of inputs by outputs."""
    return (_transforms()[0] @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(-1, weight.shape[1], weight.shape[0])


def _winograd(x: Tensor, spread: Tensor, bias: Tensor | None) -> Tensor:
    """A 3x3 convolution with padding 1, in 36 multiplications a tile where the direct form takes 144."""
    _, to_points, to_pixels = _transforms()
    count, channels, height, width = x.shape
    rows, columns = -(-height // TILE), -(-width // TILE)
    padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, 1, columns * TILE + 1 - width, 1, rows * TILE + 1 - height))
    patches = padded.unfold(1, PATCH, TILE).unfold(2, PATCH, TILE).permute(4, 5, 0, 1, 2, 3).reshape(PATCH**2, -1)
    products = torch.bmm((to_points @ patches).view(PATCH**2, -1, channels), spread)
    tiles = (to_pixels @ products.view(PATCH**2, -1)).view(TILE, TILE, count, rows, columns, -1)
    pixels = tiles.permute(2, 3, 0, 4, 1, 5).reshape(count, rows * TILE, columns * TILE, -1)[:, :height, :width]
    result = torch.empty(count, pixels.shape[3], height, width, dtype=x.dtype, memory_format=torch.channels_last)
    torch.add(pixels.permute(0, 3, 1, 2), 0 if bias is None else bias[:, None, None], out=result)
    return result


class _Frozen(torch.autograd.Function):
    """A linear layer that supplies its own forward pass and input gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: "WinogradConv2d | StemConv2d") -> Tensor:
        ctx.layer, ctx.size = layer, x.shape[2:]
        return layer.output(x)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.input_gradient(gradient, ctx.size), None


class WinogradConv2d(nn.Conv2d):
    @staticmethod
    def suits(conv: nn.Conv2d) -> bool:
        shape = (conv.kernel_size, conv.stride, conv.padding)
        return shape == ((3, 3), (1, 1), (1, 1)) and min(conv.weight.shape[:2]) >= MIN_CHANNELS

    @cached_property
    def forward_weight(self) -> Tensor:
        return _spread(self.weight)

    @cached_property
    def backward_weight(self) -> Tensor:
        return _spread(self.weight.flip(2, 3).transpose(0, 1))

    def forward(self, x: Tensor) -> Tensor:
        pays = x.ndim == 4 and min(x.shape[2:]) >= MIN_SIDE and x[:, 0].numel() >= MIN_TILES * TILE**2
        return _Frozen.apply(x, self) if pays else super().forward(x)

    def output(self, x: Tensor) -> Tensor:
        return _winograd(x, self.forward_weight, self.bias)

    def input_gradient(self, gradient: Tensor, size: torch.Size) -> Tensor:
        return _winograd(gradient, self.backward_weight, None)


class StemConv2d(nn.Conv2d):
    """A stride-2 layer on the image itself.

    Its input gradient has three channels, too few to fill a vector register. Computed for each 2x2 block of pixels
    at once, it has twelve, padded to sixteen.
    """

    @staticmethod
    def suits(conv: nn.Conv2d) -> bool:
        square = conv.kernel_size[0] == conv.kernel_size[1] and isinstance(conv.padding, tuple)
        return square and conv.stride == (2, 2) and conv.in_channels <= 4

    @cached_property
    def backward_weight(self) -> Tensor:
        odd = self.kernel_size[0] % 2
        weight = F.pad(self.weight, (0, odd, 0, odd, 0, 4 - self.in_channels))
        return F.pixel_unshuffle(weight, 2).transpose(0, 1).flip(2, 3).contiguous(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        return _Frozen.apply(x, self)

    def output(self, x: Tensor) -> Tensor:
        return super().forward(x)

    def input_gradient(self, gradient: Tensor, size: torch.Size) -> Tensor:
        weight, (top, left) = self.backward_weight, map(int, self.padding)
        full = F.pixel_shuffle(F.conv2d(gradient, weight, padding=weight.shape[2] - 1), 2)[:, : self.in_channels]
        return F.pad(full, (-left, size[1] + left - full.shape[3], -top, size[0] + top - full.shape[2]))


def speed_up(network: nn.Module) -> None:
    """Give each suitable convolution of a frozen network its faster form, in place."""
    for conv in network.modules():
        if not (isinstance(conv, nn.Conv2d) and is_plain(conv, nn.Conv2d)):
            continue
        if (conv.groups, conv.dilation, conv.padding_mode) == (1, (1, 1), "zeros"):
            conv.__class__ = next((kind for kind in (WinogradConv2d, StemConv2d) if kind.suits(conv)), nn.Conv2d)
