"""FcaNet (Qin, Zhang, Wu and Li, ICCV 2021) on a ResNet-18: SENet's gate, fed DCT coefficients for channel means."""

import math
from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .common import Blueprint, ChannelGate, Residual, conv_bn, residual_net

# The authors' sixteen best (row, column) frequencies on a 7x7 grid.
ROWS = (0, 0, 6, 0, 0, 1, 1, 4, 5, 1, 3, 0, 0, 0, 3, 2)
COLUMNS = (0, 1, 0, 5, 2, 0, 2, 0, 0, 6, 0, 4, 6, 3, 5, 2)
# The side that each stage's map is pooled to. Below 7, all sixteen frequencies would collapse into the first.
SIDES = (28, 14, 7, 7)


def _waves(frequencies: tuple[int, ...], side: int, length: int) -> Tensor:
    """DCT basis vectors of `side` points, pulled back through average pooling from `length` points."""
    u = torch.tensor(frequencies)[:, None] * (side // 7)
    waves = torch.cos(math.pi * u * (torch.arange(side) + 0.5) / side) * torch.where(u > 0, 2 / side, 1 / side).sqrt()
    return waves @ F.adaptive_avg_pool1d(torch.eye(length), side).T


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _basis(side: int, shape: torch.Size, device: torch.device, dtype: torch.dtype) -> Tensor:
    channels, height, width = shape
    with torch.autocast("cpu", enabled=False):
        planes = _waves(ROWS, side, height)[:, :, None] * _waves(COLUMNS, side, width)[:, None, :]
    per_channel = planes[torch.arange(channels) * len(ROWS) // channels]
    return per_channel[None].to(device, dtype, memory_format=torch.channels_last)


@torch.fx.wrap
def dct_descriptor(x: Tensor, side: int) -> Tensor:
    """One DCT coefficient of each channel; sixteen equal groups of channels take the sixteen frequencies."""
    return (x * _basis(side, x.shape[1:], x.device, x.dtype)).sum((2, 3))


class Frequencies(nn.Module):
    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, x: Tensor) -> Tensor:
        return dct_descriptor(x, self.side)


def block(inputs: int, outputs: int, stride: int, stage: int) -> nn.Module:
    branch = nn.Sequential(
        conv_bn(inputs, outputs, 3, stride),
        conv_bn(outputs, outputs, 3, relu=False),
        ChannelGate(Frequencies(SIDES[stage]), outputs, bias=False),
    )
    return Residual(branch, inputs, outputs, stride)


def build(blueprint: Blueprint) -> nn.Module:
    return residual_net(blueprint, block, depths=(2, 2, 2, 2))
