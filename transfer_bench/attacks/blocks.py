"""Views that cut the image into blocks and transform each."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional as F

from .job import Job
from .parts import Count, View


def _shrink_and_restore(block: Tensor, job: Job) -> Tensor:
    smaller = F.interpolate(block, [int(0.8 * side) + 1 for side in block.shape[2:]], mode="bilinear")
    return F.interpolate(smaller, block.shape[2:], mode="bilinear").clamp(0, 1)


def _low_pass(block: Tensor, job: Job) -> Tensor:
    """Remove the top 40% of the DCT's frequencies on each axis."""

    def projection(side: int) -> Tensor:
        places = torch.arange(side, device=block.device)
        waves = F.normalize(torch.cos(math.pi * places[: side - 2 * side // 5, None] * (places + 0.5) / side))
        return waves.T @ waves

    return projection(block.shape[2]) @ block @ projection(block.shape[3])


OPERATIONS: dict[str, Callable[[Tensor, Job], Tensor]] = {
    "roll rows": lambda block, job: block.roll(job.random.randrange(block.shape[2]), 2),
    "roll columns": lambda block, job: block.roll(job.random.randrange(block.shape[3]), 3),
    "flip rows": lambda block, job: block.flip(2),
    "flip columns": lambda block, job: block.flip(3),
    "turn": lambda block, job: block.flip(2, 3),
    "dim": lambda block, job: block * job.random.random(),
    "noise": lambda block, job: (block + job.uniform(block.shape, -16 / 255, 16 / 255)).clamp(0, 1),
    "resize": _shrink_and_restore,
    "low pass": _low_pass,
    "drop channels": lambda block, job: block * (job.uniform((*block.shape[:2], 1, 1)) >= 0.1) / 0.9,
}


class BlockTransforms(View):
    """SIA: each copy is cut at random into `blocks` by `blocks` parts, and each part gets one of ten operations."""

    copies: Count = 20
    blocks: Count = 3

    def cost(self) -> int:
        return self.copies

    def __call__(self, images: Tensor, job: Job) -> Iterator[Tensor]:
        operations = list(OPERATIONS.values())

        def lengths(side: int) -> list[int]:
            cuts = sorted(job.random.sample(range(1, side), min(side, self.blocks) - 1))
            return [end - start for start, end in pairwise([0, *cuts, side])]

        for _ in range(self.copies):
            heights, widths = lengths(images.shape[2]), lengths(images.shape[3])
            strips = [
                torch.cat([job.random.choice(operations)(block, job) for block in strip.split(widths, 3)], 3)
                for strip in images.split(heights, 2)
            ]
            yield torch.cat(strips, 2)
