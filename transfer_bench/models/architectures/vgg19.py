"""VGG-19 with BatchNorm (Simonyan and Zisserman, ICLR 2015), with one linear layer as its head."""

from torch import nn

from .common import Blueprint, ConvNet, conv_bn


def build(blueprint: Blueprint) -> nn.Module:
    groups, inputs = [], blueprint.channels
    for index, (channels, depth) in enumerate([(64, 2), (128, 2), (256, 4), (512, 4), (512, 4)]):
        outputs = blueprint.scaled(channels)
        pool = [nn.MaxPool2d(2, ceil_mode=True)] if index else []
        rest = [conv_bn(outputs, outputs, 3) for _ in range(depth - 1)]
        groups.append(nn.Sequential(*pool, conv_bn(inputs, outputs, 3), *rest))
        inputs = outputs
    return ConvNet(groups[0], groups[1:], inputs, blueprint.classes)
