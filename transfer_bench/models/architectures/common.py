"""What the architectures share."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor, nn


@dataclass(frozen=True)
class Blueprint:
    """Everything that decides a network's shape."""

    arch: str
    width: float
    classes: int
    channels: int
    size: tuple[int, int]

    def scaled(self, channels: int) -> int:
        """A full-width channel count at this width, as a multiple of four."""
        return max(4, 4 * round(channels * self.width / 4))


def conv_bn(inputs: int, outputs: int, kernel: int, stride: int = 1, *, relu: bool = True) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), *([nn.ReLU(inplace=True)] if relu else []))


class ConvNet(nn.Sequential):
    """A stem, four stages and a linear head on the channel means."""

    stage_names = ("stage1", "stage2", "stage3", "stage4")

    def __init__(self, stem: nn.Module, stages: Sequence[nn.Module], features: int, classes: int) -> None:
        head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(features, classes))
        super().__init__(OrderedDict(stem=stem, **dict(zip(self.stage_names, stages, strict=True)), head=head))


class Residual(nn.Module):
    """`after(shortcut(x) + branch(x))`, where the shortcut projects only if the shape changes."""

    def __init__(self, branch: nn.Module, inputs: int, outputs: int, stride: int, *, relu: bool = True) -> None:
        super().__init__()
        self.branch = branch
        same_shape = stride == 1 and inputs == outputs
        self.shortcut = nn.Identity() if same_shape else conv_bn(inputs, outputs, 1, relu=False)
        # A strided 1x1 convolution would be the same, but oneDNN crashes on its weight gradient at small widths.
        self.subsample = nn.Identity() if stride == 1 else nn.AvgPool2d(1, stride)
        self.after = nn.ReLU(inplace=True) if relu else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.after(self.shortcut(self.subsample(x)) + self.branch(x))


def residual_net(
    blueprint: Blueprint, block: Callable[[int, int, int, int], nn.Module], depths: Sequence[int], expansion: int = 1
) -> ConvNet:
    """The ResNet body for small images. `block` takes inputs, outputs, stride and the stage's index."""
    inputs = blueprint.scaled(64)
    stem, stages = conv_bn(blueprint.channels, inputs, 3), []
    for stage, depth in enumerate(depths):
        outputs = blueprint.scaled(64 << stage) * expansion
        first = block(inputs, outputs, 2 if stage else 1, stage)
        stages.append(nn.Sequential(first, *(block(outputs, outputs, 1, stage) for _ in range(depth - 1))))
        inputs = outputs
    return ConvNet(stem, stages, inputs, blueprint.classes)


class ChannelGate(nn.Module):
    """Scales each channel by a gate computed from one descriptor per channel."""

    def __init__(self, describe: nn.Module, channels: int, *, bias: bool) -> None:
        super().__init__()
        hidden = max(4, channels // 16)
        self.describe = describe
        self.gate = nn.Sequential(
            nn.Flatten(), nn.Linear(channels, hidden, bias), nn.ReLU(), nn.Linear(hidden, channels, bias), nn.Sigmoid()
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(self.describe(x))[:, :, None, None]
