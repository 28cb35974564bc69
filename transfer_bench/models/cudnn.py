"""Frozen convolutions on an NVIDIA GPU, where separate passes for the bias and the ReLU cost more than the product."""

import torch
from torch import Tensor
from torch.nn import functional as F

from .frozen import FrozenConv2d


class CudnnConv2d(FrozenConv2d):
    def gains(self, x: Tensor, rectify: bool) -> bool:
        return rectify

    def kernel(self, x: Tensor, rectify: bool, shortcut: Tensor | None) -> Tensor:
        x, geometry = x.contiguous(memory_format=torch.channels_last), (self.stride, self.padding, (1, 1), 1)
        if shortcut is None:
            return torch.cudnn_convolution_relu(x, self.weight, self.bias, *geometry)
        return torch.cudnn_convolution_add_relu(x, self.weight, shortcut, 1, self.bias, *geometry)

    def input_gradient(self, gradient: Tensor, shape: torch.Size) -> Tensor:
        if self.is_stem:
            return self.from_blocks(F.conv2d(gradient, self.stem_weight, padding=self.stem_padding), shape)
        axes = zip(shape[2:], self.padding, self.kernel_size, self.stride, strict=True)
        unread = [(side + 2 * pad - size) % step for side, pad, size, step in axes]
        return F.conv_transpose2d(gradient, self.weight, None, self.stride, self.padding, unread)


def available(device: torch.device) -> bool:
    return device.type == "cuda" and torch.version.hip is None and torch.backends.cudnn.is_available()
