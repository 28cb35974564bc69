"""A user's own networks and attacks, which tests also load by this file's path."""

import os
import time

import torch
from torch import nn
from torchvision.models.resnet import BasicBlock

import transfer_bench as tb
from transfer_bench.attacks.parts import Attack


class TinyResNet(nn.Module):
    def __init__(self, classes=10, channels=3):
        super().__init__()
        self.conv1, self.bn1, self.relu = nn.Conv2d(channels, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU()
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        self.layer1 = nn.Sequential(BasicBlock(8, 8))
        self.layer2 = nn.Sequential(BasicBlock(8, 16, 2, nn.Conv2d(8, 16, 1, 2)))
        self.layer3 = nn.Sequential(BasicBlock(16, 16), BasicBlock(16, 16))
        self.layer4 = nn.Sequential(BasicBlock(16, 24, 2, nn.Conv2d(16, 24, 1, 2)))
        self.fc = nn.Linear(24, classes)

    def to_stage3(self, x):
        return self.layer3(self.layer2(self.layer1(self.maxpool(self.relu(self.bn1(self.conv1(x)))))))

    def head(self, stage4):
        return self.fc(stage4.mean((2, 3)))

    def forward(self, x):
        return self.head(self.layer4(self.to_stage3(x)))


def with_statistics(module):
    """Give every BatchNorm values that a wrong fold would show."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d) and layer.running_var is not None:
            layer.running_mean.normal_(0, 0.2)
            layer.running_var.uniform_(0.3, 1)
            if layer.affine:
                layer.weight.data.uniform_(0.7, 1.5)
                layer.bias.data.normal_(0, 0.2)
    return module.eval()


def seeded_resnet(seed, **shape):
    torch.manual_seed(seed)
    return tb.Classifier(with_statistics(TinyResNet(**shape))).eval()


class Fixed(Attack):
    """Adds `value` everywhere, whatever the budget, and scribbles on what it was given."""

    value: float = 0.0

    def run(self, job):
        job.images.zero_()
        job.labels.zero_()
        yield torch.full_like(job.images, self.value)


class Slow(Attack):
    """Random, and slow enough to interrupt. It raises on the rank named by FAIL_RANK."""

    def run(self, job):
        if os.environ.get("FAIL_RANK") == os.environ.get("LOCAL_RANK", "0"):
            raise RuntimeError("this rank fails")
        time.sleep(float(os.environ.get("CHUNK_SECONDS", 0)))
        yield job.jitter(1)


class Staircase(nn.Module):
    """A defence that masks the gradient and protects nothing."""

    def forward(self, images):
        return (images * 100).round() / 100


def from_blueprint(blueprint):
    return TinyResNet(blueprint.classes, blueprint.channels)
