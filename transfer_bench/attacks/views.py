"""Views: transformations of the perturbed images."""

from collections.abc import Iterator
from typing import Annotated, ClassVar

from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from .job import Job
from .parts import Amount, Count, Share, View


class Diverse(View):
    """DI: sometimes enlarge the images a little and place them at random on a black frame `growth` times their size.

    One draw serves the whole chunk. The frame is resized back only for a surrogate that takes no other size.
    """

    probability: Share = 0.7
    growth: Annotated[float, Field(ge=1, le=4)] = 330 / 299

    def __call__(self, images: Tensor, job: Job) -> Iterator[Tensor]:
        height, width = images.shape[2:]
        frame = int(height * self.growth + 1e-6), int(width * self.growth + 1e-6)
        if job.random.random() >= self.probability or frame[0] == height or frame[1] == width:
            yield images
            return
        rows = job.random.randrange(height, frame[0])
        columns = min(frame[1] - 1, round(rows * width / height))
        top, left = job.random.randrange(frame[0] - rows), job.random.randrange(frame[1] - columns)
        enlarged = F.interpolate(images, (rows, columns), mode="nearest")
        framed = F.pad(enlarged, (left, frame[1] - columns - left, top, frame[0] - rows - top))
        if not all(model.takes(frame, images) for model in job.surrogates):
            framed = F.interpolate(framed, (height, width), mode="bilinear")
        yield framed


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
