"""Views that cut the image into blocks and transform each."""

import math
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from ..models.operations import placed
from .job import Job
from .parts import Count, Share, View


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
            return _between(sorted(job.random.sample(range(1, side), min(side, self.blocks) - 1)), side)

        for _ in range(self.copies):
            heights, widths = lengths(images.shape[2]), lengths(images.shape[3])
            yield _by_block(images, heights, widths, lambda block: job.random.choice(operations)(block, job))


class BlockScaling(View):
    """S4ST: cut the images into two by three blocks, and shrink or enlarge each in place by up to `ratio`.

    One draw serves the whole chunk. No block is narrower than 30 pixels in 224.
    """

    ratio: Annotated[float, Field(ge=1, le=8)] = 1.9
    probability: Share = 0.9

    def __call__(self, images: Tensor, job: Job) -> Iterator[Tensor]:
        random = job.random

        def lengths(side: int, count: int) -> list[int]:
            least, count = max(1, round(side * 30 / 224)), min(count, side)
            spare = side - count * (least - 1)
            return [n + least - 1 for n in _between(sorted(random.sample(range(1, spare), count - 1)), spare)]

        def rescaled(block: Tensor) -> Tensor:
            if random.random() >= self.probability:
                return block
            scale, (height, width) = random.uniform(1 / self.ratio, self.ratio), block.shape[2:]
            rows, columns = (max(1, int(side * min(scale, 1 / scale))) for side in (height, width))
            top, left = random.randint(0, height - rows), random.randint(0, width - columns)
            if scale >= 1:
                window = block[:, :, top : top + rows, left : left + columns]
                return F.interpolate(window, (height, width), mode="bilinear")
            shrunk = F.interpolate(block, (rows, columns), mode="bilinear", antialias=True)
            return placed(shrunk, top, left, (height, width))

        down, across = random.choice([(2, 3), (3, 2)])
        yield _by_block(images, lengths(images.shape[2], down), lengths(images.shape[3], across), rescaled)


class BlockShuffle(View):
    """BSR: a copy's strips are shuffled, turned by up to `degrees`, and then each cut and shuffled crosswise."""

    copies: Count = 20
    blocks: Count = 3
    degrees: Annotated[float, Field(ge=0, le=180)] = 24.0

    def cost(self) -> int:
        return self.copies

    def __call__(self, images: Tensor, job: Job) -> Iterator[Tensor]:
        def shuffled(image: Tensor, axis: int) -> list[Tensor]:
            weights = list(accumulate(job.random.uniform(1, 2) for _ in range(self.blocks)))
            cuts = [round(image.shape[axis] * weight / weights[-1]) for weight in weights[:-1]]
            strips = [strip for strip in image.split(_between(cuts, image.shape[axis]), axis) if strip.numel()]
            return job.random.sample(strips, len(strips))

        for _ in range(self.copies):
            first, second = job.random.sample((2, 3), 2)
            turned = [_turned(strip, job.random.uniform(-1, 1) * self.degrees) for strip in shuffled(images, first)]
            yield torch.cat([torch.cat(shuffled(strip, second), second) for strip in turned], first)


def _turned(images: Tensor, degrees: float) -> Tensor:
    """Anticlockwise about the centre, at the same size, with black in the corners."""
    (count, _, height, width), angle = images.shape, math.radians(degrees)
    cos, sin = math.cos(angle), math.sin(angle)
    y, x = ((2 * torch.arange(side, device=images.device) + 1 - side) for side in (height, width))
    grid = torch.stack([(cos * x - sin * y[:, None]) / width, (sin * x + cos * y[:, None]) / height], 2)
    return F.grid_sample(images, grid.expand(count, -1, -1, -1), align_corners=False)


def _between(cuts: list[int], side: int) -> list[int]:
    return [end - start for start, end in pairwise([0, *cuts, side])]


def _by_block(images: Tensor, heights: list[int], widths: list[int], change: Callable[[Tensor], Tensor]) -> Tensor:
    strips = [torch.cat([change(block) for block in strip.split(widths, 3)], 3) for strip in images.split(heights, 2)]
    return torch.cat(strips, 2)
