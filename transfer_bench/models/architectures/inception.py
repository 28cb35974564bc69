"""GoogLeNet (Szegedy et al., CVPR 2015) for small images: BatchNorm throughout, and no auxiliary heads."""

import torch
from torch import Tensor, nn

from .common import Blueprint, ConvNet, conv_bn

# Per stage: whether it starts by halving the map, and the channel counts a to f of each block.
STAGES = (
    (False, [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)]),
    (True, [(192, 96, 208, 16, 48, 64), (160, 112, 224, 24, 64, 64)]),
    (False, [(128, 128, 256, 24, 64, 64), (112, 144, 288, 32, 64, 64), (256, 160, 320, 32, 128, 128)]),
    (True, [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)]),
)


class Block(nn.Module):
    def __init__(self, inputs: int, a: int, b: int, c: int, d: int, e: int, f: int) -> None:
        super().__init__()
        self.outputs = a + c + e + f
        self.paths = nn.ModuleList(
            [
                conv_bn(inputs, a, 1),
                nn.Sequential(conv_bn(inputs, b, 1), conv_bn(b, c, 3)),
                nn.Sequential(conv_bn(inputs, d, 1), conv_bn(d, e, 3), conv_bn(e, e, 3)),
                nn.Sequential(nn.MaxPool2d(3, 1, 1), conv_bn(inputs, f, 1)),
            ]
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([path(x) for path in self.paths], 1)


def build(blueprint: Blueprint) -> nn.Module:
    inputs = blueprint.scaled(192)
    stem, stages = conv_bn(blueprint.channels, inputs, 3), []
    for halves, blocks in STAGES:
        stage = nn.Sequential(nn.MaxPool2d(3, 2, 1)) if halves else nn.Sequential()
        for counts in blocks:
            block = Block(inputs, *map(blueprint.scaled, counts))
            stage.append(block)
            inputs = block.outputs
        stages.append(stage)
    return ConvNet(stem, stages, inputs, blueprint.classes)
