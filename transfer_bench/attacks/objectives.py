"""Objectives on the logits. Each is raised by the attack, whether it is targeted or not."""

from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from .job import Job
from .parts import Amount, Objective, Seen


class OnLogits(Objective):
    """A score of each row's logits, averaged over an image's branches."""

    def score(self, logits: Tensor, labels: Tensor, targets: Tensor | None) -> Tensor:
        raise NotImplementedError

    def bind(self, job: Job) -> Callable[[Seen], Tensor]:
        def per_image(seen: Seen) -> Tensor:
            piece = seen.piece
            targets = None if job.targets is None else piece.per_row(job.targets)
            return piece.per_image(self.score(seen.logits, piece.per_row(job.labels), targets))

        return per_image


def pick(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.gather(1, classes[:, None])[:, 0]


def others(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.scatter(1, classes[:, None], -torch.inf)


def margin(logits: Tensor, labels: Tensor, targets: Tensor | None) -> Tensor:
    """How far the logits are past the point of success. Below zero, the attack has failed."""
    classes = labels if targets is None else targets
    lead = pick(logits, classes) - others(logits, classes).amax(1)
    return -lead if targets is None else lead


class CrossEntropy(OnLogits):
    """The label's cross-entropy, or minus the target's."""

    def score(self, logits: Tensor, labels: Tensor, targets: Tensor | None) -> Tensor:
        if targets is None:
            return F.cross_entropy(logits, labels, reduction="none")
        return -F.cross_entropy(logits, targets, reduction="none")


class Logit(OnLogits):
    """The target's logit, or minus the label's. Unlike cross-entropy, its gradient never fades."""

    def score(self, logits: Tensor, labels: Tensor, targets: Tensor | None) -> Tensor:
        return -pick(logits, labels) if targets is None else pick(logits, targets)


class LogitOrOdds(OnLogits):
    """The target's logit, or the log-odds against the label: cross-entropy's direction, with nothing to round away."""

    def score(self, logits: Tensor, labels: Tensor, targets: Tensor | None) -> Tensor:
        return others(logits, labels).logsumexp(1) - pick(logits, labels) if targets is None else pick(logits, targets)


class LogitMargin(CrossEntropy):
    """Cross-entropy of the logits divided by the gap between the largest two, which is a constant to the gradient."""

    def score(self, logits: Tensor, labels: Tensor, targets: Tensor | None) -> Tensor:
        first, second = logits.detach().topk(2).values.T
        return super().score(logits / (first - second).clamp_min(1e-6)[:, None], labels, targets)


class PoincareTriplet(OnLogits):
    """Po+Trip: minus the Poincare distance to the target, and a hinge that pushes the logits away from the label."""

    targeted: ClassVar[bool | None] = True

    weight: Amount = 0.01
    margin: Amount = 0.007

    def score(self, logits: Tensor, labels: Tensor, targets: Tensor | None) -> Tensor:
        assert targets is not None
        edge = 1 - 1e-5
        u, v = F.normalize(logits, p=1), edge * F.one_hot(targets, logits.shape[1])
        room = (1 - u.square().sum(1)).clamp_min(1e-12) * (1 - edge**2)
        distance = torch.arccosh(1 + 2 * (u - v).square().sum(1) / room)
        cosines = F.normalize(logits).abs()
        return -distance - self.weight * (pick(cosines, labels) - pick(cosines, targets) + self.margin).clamp(0, 2.1)
