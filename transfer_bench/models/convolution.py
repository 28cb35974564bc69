"""Faster convolutions and linear layers on an x86 CPU, for weights that never change.

oneDNN's kernels already run near the processor's peak. What is left to save is the reordering of the weights on
every call, and multiplications.
"""

import platform
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.grad import conv2d_input

from ..hardware import native_bfloat16
from .folding import is_plain

TILE, PATCH = 4, 6
# Interpolation points whose rounding error in float32 is about that of a direct convolution.
POINTS = (0, 0.625, -0.625, 1.5, -1.5)
# Below these, Winograd's transforms and larger weights cost more than it saves.
MIN_CHANNELS, MIN_TILES = 64, 8
# Below these, calling a kernel from Python costs more than packed weights save.
MIN_PRODUCTS, MIN_LINEAR_WEIGHTS = 5_000_000, 100_000


def _working(dtype: torch.dtype) -> torch.dtype:
    """What products are computed in. Hardware with bfloat16 also sums in float32, and rounds only the result."""
    return dtype if native_bfloat16(torch.device("cpu")) else torch.float32


def _emulated(dtype: torch.dtype) -> bool:
    """Torch's own emulation is so slow that even the smallest layer gains from ours."""
    return _working(dtype) != dtype


class Packed:
    """A convolution whose weights are put in oneDNN's order once, through the operators of torch.compile.

    That order depends on the input's shape, and converting between two of them is very slow. So each new shape
    packs afresh from `weight()`, and shapes that get the same order share one copy.
    """

    def __init__(
        self,
        weight: Callable[[], Tensor],
        bias: Tensor | None = None,
        padding: Sequence[int] = (0, 0),
        stride: Sequence[int] = (1, 1),
        groups: int = 1,
    ) -> None:
        self.weight, self.geometry = weight, (padding, stride, (1, 1), groups)
        self.bias = None if bias is None else bias.to(_working(bias.dtype))
        self.by_shape: dict[tuple[int, ...], Tensor] = {}
        self.by_order: dict[bytes, Tensor] = {}

    def __call__(self, x: Tensor) -> Tensor:
        onednn, key = torch.ops.mkldnn, (torch.get_num_threads(), *x.shape)
        if key not in self.by_shape:
            weight = self.weight().to(x.dtype).contiguous(memory_format=torch.channels_last)
            packed = onednn._reorder_convolution_weight(weight, *self.geometry, x.shape)
            order = onednn._get_mkldnn_serialized_md(packed).numpy().tobytes()
            self.by_shape[key] = self.by_order.setdefault(order, packed)
        x = x.contiguous(memory_format=torch.channels_last)
        return onednn._convolution_pointwise(x, self.by_shape[key], self.bias, *self.geometry, "none", [], "")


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


@cache
@torch.inference_mode(False)
def _even() -> Tensor:
    """Values at the 36 points that come out as 1 in every pixel. They let the matrix product add the bias."""
    return (_transforms()[2].double().pinverse().sum(1)).float()


class Winograd:
    """A 3x3 convolution with padding 1, in 36 multiplications a tile where the direct form takes 144."""

    def __init__(self, weight: Callable[[], Tensor], bias: Tensor | None = None) -> None:
        def at_points() -> Tensor:
            kernels = weight().float()
            return (_transforms()[0] @ kernels.flatten(0, 1).flatten(1).T).view(-1, kernels.shape[1], 1, 1)

        self.direct = Packed(weight, bias, (1, 1))
        # One matrix product for each of the 36 points, as a grouped 1x1 convolution over the tiles.
        self.multiply = Packed(
            at_points, None if bias is None else torch.outer(_even(), bias.float()).flatten(), groups=PATCH**2
        )

    @staticmethod
    def suits(conv: nn.Conv2d) -> bool:
        wide = all(channels >= MIN_CHANNELS and channels % 16 == 0 for channels in conv.weight.shape[:2])
        exact = _working(conv.weight.dtype) == torch.float32  # the transforms would magnify bfloat16's rounding
        return wide and exact and (conv.kernel_size, conv.stride, conv.padding) == ((3, 3), (1, 1), (1, 1))

    def __call__(self, x: Tensor) -> Tensor:
        count, channels, height, width = x.shape
        rows, columns = -(-height // TILE), -(-width // TILE)
        tiles = count * rows * columns
        if tiles < MIN_TILES or min(height, width) < TILE:
            return self.direct(x)
        _, to_points, to_pixels = _transforms()
        padded = x.new_empty(count, rows * TILE + 2, columns * TILE + 2, channels)  # F.pad would write it all twice
        padded[:, 1 : height + 1, 1 : width + 1] = x.permute(0, 2, 3, 1)
        padded[:, 0] = padded[:, height + 1 :] = padded[:, :, 0] = padded[:, :, width + 1 :] = 0
        patches = padded.unfold(1, PATCH, TILE).unfold(2, PATCH, TILE).movedim(3, 5).reshape(tiles, PATCH**2, channels)
        points = torch.bmm(to_points.expand(tiles, -1, -1), patches)
        products = self.multiply(points.view(1, 1, tiles, -1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        blocks = torch.bmm(to_pixels.expand(tiles, -1, -1), products.reshape(tiles, PATCH**2, -1))
        pixels = blocks.view(count, rows, columns, TILE, TILE, -1).transpose(2, 3).flatten(3, 4).flatten(1, 2)
        # Never a view: the next layer may work in place.
        return pixels[:, :height, :width].permute(0, 3, 1, 2).contiguous(memory_format=torch.channels_last).detach()


def _turned(weight: Tensor) -> Tensor:
    return weight.flip(2, 3).transpose(0, 1)


class _Frozen(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, conv: FrozenConv2d | FrozenLinear) -> Tensor:
        ctx.conv, ctx.shape = conv, x.shape
        return conv.forward_kernel(x.to(_working(x.dtype))).to(x.dtype)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.conv.input_gradient(gradient.to(_working(gradient.dtype)), ctx.shape).to(gradient.dtype), None


class FrozenConv2d(nn.Conv2d):
    """A convolution that prepares its weights, for each direction, on first use."""

    padding: tuple[int, int]

    @staticmethod
    def suits(conv: nn.Conv2d) -> bool:
        if isinstance(conv.padding, str) or (conv.groups, conv.dilation, conv.padding_mode) != (1, (1, 1), "zeros"):
            return False
        return all(pad < size for pad, size in zip(conv.padding, conv.kernel_size, strict=True))

    def forward(self, x: Tensor) -> Tensor:
        products = x.numel() * self.out_channels * self.kernel_size[0] * self.kernel_size[1]
        worthwhile = products >= MIN_PRODUCTS or _emulated(x.dtype)
        return _Frozen.apply(x, self) if x.ndim == 4 and worthwhile else super().forward(x)

    @cached_property
    def forward_kernel(self) -> Packed | Winograd:
        if Winograd.suits(self):
            return Winograd(self.weight.detach, self.bias)
        return Packed(self.weight.detach, self.bias, self.padding, self.stride)

    @cached_property
    def backward_kernel(self) -> Packed | Winograd:
        """At stride 1, the input gradient is a convolution with the weights turned round."""
        turned = partial(_turned, self.weight)
        padding = [size - 1 - pad for pad, size in zip(self.padding, self.kernel_size, strict=True)]
        return Winograd(turned) if Winograd.suits(self) else Packed(turned, padding=padding)

    @cached_property
    def stem_kernel(self) -> Packed:
        """An image's three channels cannot fill a vector register. A 2x2 block's twelve, padded to sixteen, can."""
        height, width = self.kernel_size
        blocks = F.pixel_unshuffle(F.pad(self.weight, (0, width % 2, 0, height % 2, 0, 4 - self.in_channels)), 2)
        return Packed(partial(_turned, blocks), padding=[size - 1 for size in blocks.shape[2:]])

    def input_gradient(self, gradient: Tensor, shape: torch.Size) -> Tensor:
        if self.stride == (1, 1):
            return self.backward_kernel(gradient)
        if self.kernel_size == (1, 1):
            spaced = torch.empty(shape, dtype=gradient.dtype, memory_format=torch.channels_last).zero_()
            spaced[:, :, :: self.stride[0], :: self.stride[1]] = self.backward_kernel(gradient)
            return spaced
        if self.stride == (2, 2) and self.in_channels <= 4:
            full, (top, left) = F.pixel_shuffle(self.stem_kernel(gradient), 2)[:, : self.in_channels], self.padding
            return F.pad(full, (-left, shape[3] + left - full.shape[3], -top, shape[2] + top - full.shape[2]))
        return conv2d_input(shape, self.weight.to(gradient.dtype), gradient, self.stride, self.padding)


def _on_tokens(weight: Tensor, bias: Tensor | None = None) -> Callable[[Tensor], Tensor]:
    """A matrix product, as a packed 1x1 convolution along one row of tokens."""
    packed = Packed(lambda: weight[:, :, None, None], bias)

    def product(x: Tensor) -> Tensor:
        row = packed(x.reshape(1, 1, -1, x.shape[-1]).permute(0, 3, 1, 2))
        return row.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1).detach()  # never a view

    return product


class FrozenLinear(nn.Linear):
    """The same for a transformer's linear layers."""

    @staticmethod
    def suits(linear: nn.Linear) -> bool:
        return linear.weight.numel() >= MIN_LINEAR_WEIGHTS or _emulated(linear.weight.dtype)

    def forward(self, x: Tensor) -> Tensor:
        return _Frozen.apply(x, self) if x.ndim > 2 else super().forward(x)

    @cached_property
    def forward_kernel(self) -> Callable[[Tensor], Tensor]:
        return _on_tokens(self.weight.detach(), self.bias)

    @cached_property
    def backward_kernel(self) -> Callable[[Tensor], Tensor]:
        return _on_tokens(self.weight.detach().T)

    def input_gradient(self, gradient: Tensor, shape: torch.Size) -> Tensor:
        return self.backward_kernel(gradient)


def available(device: torch.device) -> bool:
    x86 = device.type == "cpu" and platform.machine().lower() in ("x86_64", "amd64")
    return x86 and torch.backends.mkldnn.is_available()


def speed_up(network: nn.Module) -> None:
    """Give each suitable layer of a frozen network its faster form, in place."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and is_plain(layer, nn.Conv2d) and FrozenConv2d.suits(layer):
            layer.__class__ = FrozenConv2d
        elif isinstance(layer, nn.Linear) and is_plain(layer, nn.Linear) and FrozenLinear.suits(layer):
            layer.__class__ = FrozenLinear
