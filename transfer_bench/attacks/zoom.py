"""A view that rescales every image's own blocks, in one resampling."""

from collections.abc import Iterator
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from .job import Job
from .parts import Count, View


class BlockZoom(View):
    """Cut each image its own way into two by three blocks, and zoom each block about a random point by up to `ratio`.

    A block that shrinks shows more of its surroundings, mirrored at the image's edge, so that every pixel of the pass
    carries gradient. Without `surround` it is padded with black, as in S4ST. Images whose shorter side is over `side`
    come out at that size, if the surrogates take it and would not enlarge it again.
    """

    ratio: Annotated[float, Field(ge=1, le=8)] | None = 1.9
    """None is 1.9 for a targeted attack, and 1.3 for an untargeted one, which must fit the image as it is."""
    side: Count = 224
    surround: bool = True

    def __call__(self, images: Tensor, job: Job) -> Iterator[Tensor]:
        count, shape = len(images), images.shape[2:]
        side = max(self.side, *(min(model.classifier.input_size or [0]) for model in job.surrogates))
        size = tuple(round(length * min(1, side / min(shape))) for length in shape)
        if size != shape and not all(model.takes(size, images) for model in job.surrogates):
            size = shape
        down, across = job.random.choice([(2, 3), (3, 2)])
        ratio = self.ratio or (1.9 if job.threat.targeted else 1.3)
        zoom = job.uniform((count, down, across), 1 / ratio, ratio)
        rows, ys, inside_y = _axis(job, zoom, size[0])
        columns, xs, inside_x = _axis(job, zoom.mT, size[1])

        def by_pixel(by_row: Tensor, by_column: Tensor) -> tuple[Tensor, Tensor]:
            """Each pixel's value on both axes, from the block that it lies in."""
            along_x = by_column.mT.gather(1, rows[:, :, None].expand(count, *size))
            return along_x, by_row.gather(2, columns[:, None].expand(count, *size))

        grid = 2 * torch.stack(by_pixel(ys, xs), 3) - 1
        zoomed = F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
        yield zoomed if self.surround else zoomed * torch.logical_and(*by_pixel(inside_y, inside_x))[:, None]


def _axis(job: Job, zoom: Tensor, pixels: int) -> tuple[Tensor, Tensor, Tensor]:
    """Cut one axis into as many strips as `zoom` has rows, for each image.

    Gives each pixel's strip; and for each block of that strip, where in 0..1 the pixel reads, and whether that is
    inside the strip.
    """
    count, strips, blocks = zoom.shape
    widths = job.uniform((count, strips), 0.3, 1.3)
    edges = F.pad(widths.cumsum(1) / widths.sum(1, keepdim=True), (1, 0))[:, :, None]
    centres = torch.lerp(edges[:, :-1], edges[:, 1:], job.uniform(zoom.shape))
    places = (torch.arange(pixels, device=zoom.device)[:, None] + 0.5) / pixels
    strip = (places >= edges[:, 1:-1].mT).sum(2)
    start, end, centre, factor = (
        values.expand_as(zoom).gather(1, strip[:, :, None].expand(-1, -1, blocks))
        for values in (edges[:, :-1], edges[:, 1:], centres, zoom)
    )
    source = centre + (places - centre) / factor
    return strip, source, (start <= source) & (source <= end)
