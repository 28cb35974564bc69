"""A new attack in one part: momentum on the image and its mirror image."""

from collections.abc import Iterator

from torch import Tensor

import transfer_bench as tb
from transfer_bench.attacks import Attack, Iterative, Job, Momentum, View


class Mirror(View):
    probability: float = 0.5

    def __call__(self, images: Tensor, job: Job) -> Iterator[Tensor]:
        # Draw from job.random or job.rng, so that the seed decides the result.
        yield images.flip(3) if job.random.random() < self.probability else images


def flips(*, probability: float = 0.5) -> Attack:
    return Iterative(views=[Mirror(probability=probability)], rules=[Momentum()])


if __name__ == "__main__":
    tb.check_attack(flips())
    print("flips keeps the budget, the range, the seed and the model.")
