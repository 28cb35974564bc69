"""Canvases: the images that the perturbation is added to."""

import math
from collections.abc import Callable
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from ..models.operations import placed
from ..models.surrogate import Surrogate
from .gradcam import cam_layer, heat_map
from .job import Job
from .parts import Canvas, Layer, Share

Region = Literal["whole", "salient", "background"]


class Whole(Canvas):
    """The clean image."""

    def bind(self, job: Job) -> Callable[[], Tensor]:
        return lambda: job.images


class CamMask(Canvas):
    """The image, black where its Grad-CAM map is at most `threshold`. A helper's map replaces the surrogate's."""

    threshold: Annotated[float, Field(lt=1)] = 0.5
    layer: Layer | None = None

    def helper_counts(self) -> range:
        return range(2)

    def check(self, model: Surrogate, images: Tensor) -> None:
        cam_layer(model, self.layer)

    def setup_cost(self) -> int:
        return 1

    def bind(self, job: Job) -> Callable[[], Tensor]:
        masked = job.images * (heat_map(job, job.helpers or job.surrogates, self.layer) > self.threshold)
        return lambda: masked


class FusedCamMask(Canvas):
    """The image with each pixel kept at random, the likelier the more models' Grad-CAM masks cover it.

    `keep` gives the probabilities for a pixel that all the masks cover, all but one, and so on down to one.
    """

    keep: list[Share] = Field(default=[1.0, 0.5, 0.25], min_length=2)
    threshold: Annotated[float, Field(lt=1)] = 0.5
    layer: Layer | None = None

    def helper_counts(self) -> range:
        return range(len(self.keep) - 1, len(self.keep))

    def check(self, model: Surrogate, images: Tensor) -> None:
        cam_layer(model, self.layer)

    def bind(self, job: Job) -> Callable[[], Tensor]:
        voters = [job.surrogates, *([helper] for helper in job.helpers)]
        votes = torch.stack([heat_map(job, models, self.layer) > self.threshold for models in voters]).sum(0)
        chance = job.images.new_tensor([0, *reversed(self.keep)])[votes]
        return lambda: job.images * (job.uniform(chance.shape) < chance)


class RandomCrop(Canvas):
    """A new crop at each step, enlarged to full size. It covers between `area` and `area + spread` of its region.

    The region is the whole image; the box around its Grad-CAM map above `threshold`, enlarged and centred on black
    (or stretched to fill the frame); or the background, which is the image with those pixels black.
    """

    area: Annotated[float, Field(gt=0, le=1)] = 0.1
    spread: Share = 0.0
    region: Region = "whole"
    threshold: Annotated[float, Field(ge=0, lt=1)] = 0.5
    stretch: bool = False

    def setup_cost(self) -> int:
        return int(self.region != "whole")

    def check(self, model: Surrogate, images: Tensor) -> None:
        if self.region != "whole":
            cam_layer(model, None)

    def bind(self, job: Job) -> Callable[[], Tensor]:
        source = job.images
        if self.region != "whole":
            salient = heat_map(job, job.surrogates) > self.threshold
            if self.region == "background":
                source = source * ~salient
            else:
                source = torch.stack([self._enlarged(*pair) for pair in zip(source, salient[:, 0], strict=True)])
        height, width = source.shape[2:]

        def crop() -> Tensor:
            area = job.random.uniform(self.area, min(1, self.area + self.spread))
            aspect = math.exp(job.random.uniform(math.log(3 / 4), math.log(4 / 3)))
            rows = max(1, min(height, round(height * math.sqrt(area / aspect))))
            columns = max(1, min(width, round(width * math.sqrt(area * aspect))))
            top, left = job.random.randint(0, height - rows), job.random.randint(0, width - columns)
            box = source[:, :, top : top + rows, left : left + columns]
            return F.interpolate(box, (height, width), mode="bilinear")

        return crop

    def _enlarged(self, image: Tensor, salient: Tensor) -> Tensor:
        height, width = salient.shape
        places = salient.nonzero()
        (top, left), (bottom, right) = places.amin(0).tolist(), (places.amax(0) + 1).tolist()
        scale = min(height / (bottom - top), width / (right - left))
        rows, columns = (
            (height, width) if self.stretch else (round((bottom - top) * scale), round((right - left) * scale))
        )
        box = F.interpolate(image[None, :, top:bottom, left:right], (rows, columns), mode="bilinear")[0]
        return placed(box, (height - rows) // 2, (width - columns) // 2, (height, width))
