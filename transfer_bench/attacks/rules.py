"""Gradient rules: what happens between the raw gradient and the step."""

from typing import ClassVar

import torch
from pydantic import field_validator
from torch import Tensor

from ..models.operations import blurred
from .job import Job
from .parts import Amount, Count, Gradient, Rule, Share
from .threat import divide


def normalised(gradient: Tensor) -> Tensor:
    """Scaled to a mean magnitude of 1 in each image."""
    return divide(gradient, gradient.abs().mean((1, 2, 3), keepdim=True))


class Smooth(Rule):
    """TI: blur each channel of the gradient with a Gaussian of `size` points across six standard deviations."""

    size: Count = 5

    @field_validator("size")
    @classmethod
    def _odd(cls, size: int) -> int:
        if size % 2 == 0:
            raise ValueError("the kernel's size must be odd")
        return size

    def wrap(self, gradient: Gradient, job: Job) -> Gradient:
        bell = torch.exp(-(torch.linspace(-3, 3, self.size) ** 2) / 2)
        taps = (bell / bell.sum()).tolist()
        return lambda delta: blurred(gradient(delta), taps)


class Momentum(Rule):
    """MI: a decaying sum of normalised gradients. With `nesterov` (NI), each is taken where that sum is heading."""

    remembers: ClassVar[bool] = True
    accumulates: ClassVar[bool] = True

    decay: Amount = 1.0
    nesterov: bool = False
    normalise: bool = True

    def wrap(self, gradient: Gradient, job: Job) -> Gradient:
        total = torch.zeros_like(job.images)

        def accumulated(delta: Tensor) -> Tensor:
            nonlocal total
            if self.nesterov:
                delta = delta + job.step_size * self.decay * job.threat.pixel_scale(delta) * total
            latest = gradient(delta)
            total = (normalised(latest) if self.normalise else latest).add(total, alpha=self.decay)
            return total

        return accumulated


class VarianceTuning(Rule):
    """VMI: add how the previous step's gradient differed from the mean of its neighbours within `radius` budgets."""

    remembers: ClassVar[bool] = True

    neighbours: Count = 20
    radius: Amount = 1.5

    def cost(self) -> int:
        return self.neighbours + 1

    def wrap(self, gradient: Gradient, job: Job) -> Gradient:
        variance = torch.zeros_like(job.images)

        def tuned(delta: Tensor) -> Tensor:
            nonlocal variance
            here, previous = gradient(delta), variance
            nearby = sum(gradient(delta + job.jitter(self.radius)) for _ in range(self.neighbours))
            variance = nearby / self.neighbours - here
            return here + previous

        return tuned


class GuidedSampling(Rule):
    """MEF: the mean gradient at points within `radius` budgets, each pushed along its own history of gradients."""

    remembers: ClassVar[bool] = True

    samples: Count = 20
    radius: Amount = 2.0
    push: Amount = 0.15
    decay: Amount = 0.9

    def cost(self) -> int:
        return self.samples

    def wrap(self, gradient: Gradient, job: Job) -> Gradient:
        guides = job.images.new_zeros(self.samples, *job.images.shape)
        reach = self.push * job.threat.budget * job.threat.pixel_scale(job.images)

        def averaged(delta: Tensor) -> Tensor:
            total = torch.zeros_like(delta)
            for guide in guides:
                here = gradient(delta + job.jitter(self.radius) + reach * guide)
                guide.mul_(-self.decay).add_(normalised(here))
                total += here
            return total / self.samples

        return averaged


class FlatRegion(Rule):
    """PGN: at points within `radius` budgets, mix in the gradient one step downhill, to favour flat maxima."""

    samples: Count = 20
    radius: Amount = 3.0
    balance: Share = 0.5

    def cost(self) -> int:
        return 2 * self.samples

    def wrap(self, gradient: Gradient, job: Job) -> Gradient:
        step = job.step_size * job.threat.pixel_scale(job.images)

        def mixed(point: Tensor) -> Tensor:
            here = gradient(point)
            return torch.lerp(here, gradient(point - step * normalised(here)), self.balance)

        def averaged(delta: Tensor) -> Tensor:
            draws = (mixed(delta + job.jitter(self.radius)) for _ in range(self.samples))
            return sum(draws, torch.zeros_like(delta)) / self.samples

        return averaged
