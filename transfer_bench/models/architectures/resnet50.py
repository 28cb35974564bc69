"""ResNet-50 (He, Zhang, Ren and Sun, CVPR 2016) for small images."""

from torch import nn

from .common import Blueprint, Residual, conv_bn, residual_net


def bottleneck(inputs: int, outputs: int, stride: int, stage: int) -> nn.Module:
    inner = outputs // 4
    last = conv_bn(inner, outputs, 1, relu=False)
    nn.init.zeros_(last.get_parameter("1.weight"))  # each block starts as its shortcut, which speeds short runs
    branch = nn.Sequential(conv_bn(inputs, inner, 1), conv_bn(inner, inner, 3, stride), last)
    return Residual(branch, inputs, outputs, stride)


def build(blueprint: Blueprint) -> nn.Module:
    return residual_net(blueprint, bottleneck, depths=(3, 4, 6, 3), expansion=4)
