"""Views: transformations of the perturbed images."""

import math
from collections.abc import Iterator
from typing import Annotated, ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn import functional as F

from ..models.operations import placed
from .job import Job
from .parts import Amount, Count, Share, View


class Diverse(View):
    """DI: sometimes enlarge the images a little and place them at random on a black frame `growth` times their size.

    One draw serves the whole chunk. The frame is resized back only for a surrogate that takes no other size.
    """

    probability: Share = 0.7
    growth: Annotated[float, Field(ge=1, le=4)] = 330 / 299

    def __call__(self, images: Tensor, job: Job) -> Iterator[Tensor]:
        framed = _framed(images, job, self.probability, 1, self.growth)
        if framed is not images and not all(model.takes(framed.shape[2:], images) for model in job.surrogates):
            framed = F.interpolate(framed, images.shape[2:], mode="bilinear")
        yield framed


class SameSizeDiverse(View):
    """DI that keeps the images' size: they become at least `smallest` times as large, and the frame is resized back.

    The defaults are RDI's.
    """

    probability: Share = 1.0
    smallest: Annotated[float, Field(ge=0.25, le=1)] = 1.0
    growth: Annotated[float, Field(ge=1, le=4)] = 340 / 299

    def __call__(self, images: Tensor, job: Job) -> Iterator[Tensor]:
        framed = _framed(images, job, self.probability, self.smallest, self.growth)
        yield F.interpolate(framed, images.shape[2:], mode="nearest")


def _framed(images: Tensor, job: Job, probability: float, smallest: float, growth: float) -> Tensor:
    height, width = images.shape[2:]
    least, frame = math.ceil(height * smallest), (int(height * growth + 1e-6), int(width * growth + 1e-6))
    if job.random.random() >= probability or frame[0] == least or frame[1] == math.ceil(width * smallest):
        return images
    rows = job.random.randrange(least, frame[0])
    columns = min(frame[1] - 1, max(1, round(rows * width / height)))
    top, left = job.random.randrange(frame[0] - rows), job.random.randrange(frame[1] - columns)
    resized = F.interpolate(images, (rows, columns), mode="nearest")
    return placed(resized, top, left, frame)


class Cells(View):
    """Everywhere: the whole image, then `shown` cells of a `grid` by `grid` layout, each alone on the mean colour."""

    grid: Count = 4
    shown: Count = 9

    @model_validator(mode="after")
    def _enough_cells(self) -> Self:
        if self.shown > self.grid**2:
            raise ValueError(f"a grid of {self.grid} has only {self.grid**2} cells to show")
        return self

    def cost(self) -> int:
        return 1 + self.shown

    def __call__(self, images: Tensor, job: Job) -> Iterator[Tensor]:
        yield images
        rows, columns = (torch.arange(n, device=images.device) // -(-n // self.grid) for n in images.shape[2:])
        cells, mean = rows[:, None] * self.grid + columns, job.surrogates[0].classifier.mean
        mean = mean if mean.shape[1] == images.shape[1] else mean.mean()
        for cell in job.random.sample(range(self.grid**2), self.shown):
            yield torch.where(cells == cell, images, mean)


class Scales(View):
    """SI: copies at full brightness, a half, a quarter and so on."""

    copies: Count = 5

    def cost(self) -> int:
        return self.copies

    def __call__(self, images: Tensor, job: Job) -> Iterator[Tensor]:
        return (images / 2**index for index in range(self.copies))


class MixIn(View):
    """Admix: add a faint copy of another image of the chunk, from another class if there is one."""

    min_images: ClassVar[int] = 2

    partners: Count = 3
    strength: Amount = 0.2

    def cost(self) -> int:
        return self.partners

    def __call__(self, images: Tensor, job: Job) -> Iterator[Tensor]:
        count = len(job.images)
        for _ in range(self.partners):
            appeal = job.uniform((count, count)) + (job.labels[:, None] != job.labels)
            partners = job.images[appeal.fill_diagonal_(-1).argmax(1)]
            yield images + self.strength * partners.repeat_interleave(len(images) // count, 0)
