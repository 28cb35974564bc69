"""White-box attacks that look for the smallest change. They have their own loops, and by default no budget."""

import math
from collections.abc import Iterator
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from ..errors import InputError
from ..models.surrogate import Surrogate
from .job import Job
from .objectives import margin, others, pick
from .parts import Amount, Attack, Count, Share
from .threat import Threat


class CarliniWagner(Attack):
    """Minimises the squared L2 change plus a constant times the logit gap, searching for each image's constant.

    The model always sees the image as it would be scored, so a success survives rounding and any budget.
    """

    default_epsilon: ClassVar[float] = 1.0

    rounds: Count = 9
    constant: Amount = 1e-3
    confidence: Amount = 0.0
    rate: Amount = 0.01

    def cost(self) -> int:
        return self.rounds

    def default_steps(self, threat: Threat) -> int:
        return 1000

    def run(self, job: Job) -> Iterator[Tensor]:
        images, threat, done = job.images, job.threat, 0

        def gap(logits: Tensor, rows: slice) -> Tensor:
            return -margin(logits, job.labels[rows], None if job.targets is None else job.targets[rows])

        def hinge(logits: Tensor, rows: slice) -> Tensor:
            return gap(logits, rows).clamp_min(-self.confidence)

        def each(values: Tensor) -> Tensor:
            return values[:, None, None, None]

        origin = torch.atanh(0.999999 * (2 * images - 1))
        best, least = torch.zeros_like(images), images.new_full([len(images)], torch.inf)
        constant, low, high = torch.full_like(least, self.constant), torch.zeros_like(least), least.clone()
        for _ in range(self.rounds):
            w = torch.zeros_like(images)
            adam = torch.optim.Adam([w], self.rate)
            succeeded, active, earlier = least < 0, least >= 0, torch.full_like(least, torch.inf)
            for step in range(job.steps):
                squashed = torch.tanh(origin + w)
                delta = (squashed + 1) / 2 - images
                scored = threat.apply(images, delta)
                logits, push = job.differentiate(scored, hinge)
                size = (scored - images).square().sum((1, 2, 3))
                fooled = active & (gap(logits, slice(None)) < -self.confidence)
                better = fooled & (size < least)
                best, least = torch.where(each(better), scored - images, best), torch.where(better, size, least)
                succeeded |= fooled
                job.had_gradient |= fooled  # past the hinge, an image needs none
                w.grad = (2 * delta + each(constant) * push) * (1 - squashed**2) / 2
                adam.step()
                if (done := done + 1) % self.rounds == 0:
                    yield best
                if (step + 1) % max(100, job.steps // 10) == 0:  # an image whose loss has stalled ends its round
                    loss = delta.square().sum((1, 2, 3)) + constant * (hinge(logits, slice(None)) + self.confidence)
                    active, earlier = active & (loss <= 0.9999 * earlier), loss
                    if not active.any():
                        break
            low, high = torch.where(succeeded, low, constant), torch.where(succeeded, constant, high)
            constant = torch.where(high.isinf(), 10 * constant, (low + high) / 2)
        yield best


class SaliencyMap(Attack):
    """JSMA: each step adds `theta` to the pair of values that best raises the target and lowers the other classes.

    It stops on success, when no pair helps, or once a share `gamma` of the values has changed.
    """

    default_epsilon: ClassVar[float] = 1.0
    max_values: ClassVar[int] = 4096

    theta: Annotated[float, Field(ge=-1, le=1)] = 1.0
    gamma: Share = 0.1

    def default_steps(self, threat: Threat) -> int:
        return math.ceil(self.gamma * self.max_values / 2) or 1

    def check(self, model: Surrogate, images: Tensor) -> None:
        if (values := images[0].numel()) > self.max_values:
            raise InputError(
                f"JSMA weighs every pair of values, so it takes up to {self.max_values} an image, not {values}."
            )

    def run(self, job: Job) -> Iterator[Tensor]:
        images, sign = job.images, math.copysign(1, self.theta)
        targets = others(job.differentiate(images)[0], job.labels).argmax(1) if job.targets is None else job.targets
        delta = torch.zeros_like(images)
        free = (images < 0.99 if sign > 0 else images > 0.01).flatten(1)
        active = torch.ones_like(job.labels, dtype=torch.bool)
        for _ in range(math.ceil(self.gamma * images[0].numel() / 2)):
            logits, raises, total = job.differentiate(
                job.threat.apply(images, delta), lambda z, rows: pick(z, targets[rows]), lambda z, rows: z.sum(1)
            )
            active &= logits.argmax(1) == job.labels if job.targets is None else logits.argmax(1) != targets
            delta = delta.clone(memory_format=torch.contiguous_format)
            for index in active.nonzero().flatten().tolist():
                places = free[index].nonzero().flatten()
                a, b = (sign * gradient[index].flatten()[places] for gradient in (raises, raises - total))
                saliency = ((a[:, None] + a).relu_() * (b[:, None] + b).relu_()).fill_diagonal_(0)
                if len(places) < 2 or saliency.max() <= 0:
                    active[index] = False
                    continue
                pair = places[list(divmod(int(saliency.argmax()), len(places)))]
                delta[index].view(-1)[pair] += self.theta
                free[index, pair] = False
            yield job.threat.project(images, delta)
            if not active.any():
                return
