"""Views that change the images' colours."""

from collections.abc import Iterator

import torch
from torch import Tensor
lazy from torchvision.transforms import functional as tv

from ..errors import InputError
from ..models.surrogate import Surrogate
from .job import Job
from .parts import Share, View


class ColourJitter(View):
    """Scale each image's saturation, contrast and brightness, each by its own factor within `amount` of 1.

    Nothing is clipped, as a clipped pixel would pass no gradient.
    """

    amount: Share = 0.3

    def __call__(self, images: Tensor, job: Job) -> Iterator[Tensor]:
        saturation, contrast, brightness = job.uniform((3, len(images), 1, 1, 1), 1 - self.amount, 1 + self.amount)
        grey = images.mean(1, keepdim=True)
        yield brightness * torch.lerp(grey.mean((2, 3), keepdim=True), torch.lerp(grey, images, saturation), contrast)


class FlipOrRecolour(View):
    """S4ST's first stage: one flip, or one change of brightness, contrast, saturation or hue, for the whole chunk."""

    def check(self, model: Surrogate, images: Tensor) -> None:
        if images.shape[1] not in (1, 3):
            raise InputError(f"Colour changes need grey or RGB images, not {images.shape[1]} channels.")

    def __call__(self, images: Tensor, job: Job) -> Iterator[Tensor]:
        operations = [
            lambda share: images.flip(3 if share < 0.5 else 2),
            lambda share: tv.adjust_brightness(images, 2 * share),
            lambda share: tv.adjust_contrast(images, 2 * share),
            lambda share: tv.adjust_saturation(images, 2 * share),
            lambda share: tv.adjust_hue(images.clamp(0, 1), share - 0.5),
        ]
        yield job.random.choice(operations)(job.random.random())
