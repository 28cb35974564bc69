"""SENet (Hu, Shen and Sun, CVPR 2018) on a pre-activation ResNet-18."""

from torch import nn

from .common import Blueprint, ChannelGate, Residual, conv_bn, residual_net


def block(inputs: int, outputs: int, stride: int, stage: int) -> nn.Module:
    branch = nn.Sequential(
        nn.BatchNorm2d(inputs),
        nn.ReLU(inplace=True),
        conv_bn(inputs, outputs, 3, stride),
        nn.Conv2d(outputs, outputs, 3, padding=1, bias=False),
        ChannelGate(nn.AdaptiveAvgPool2d(1), outputs, bias=True),
    )
    return Residual(branch, inputs, outputs, stride, relu=False)


def build(blueprint: Blueprint) -> nn.Module:
    return residual_net(blueprint, block, depths=(2, 2, 2, 2))
