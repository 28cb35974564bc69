"""Objectives on the logits. Each is raised by the attack, whether it is targeted or not."""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional as F

from .job import Job
from .parts import Objective, Seen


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
