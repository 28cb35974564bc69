"""Input defences: layers on 0..1 pixels that run before a classifier's own preprocessing.

Those with no useful derivative pass gradients straight through, so that they cannot hide from a white-box attack.
"""

import io
import zlib
from random import Random
from typing import Annotated, Any

import torch
from PIL import Image
from pydantic import Field, validate_call
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.transforms.v2 import functional as TF

from ..catalog import DEFENCES
from ..errors import blaming
from ..plugins import name_and_settings, users_own
from .operations import placed, with_gradient_of

DefenceRef = str | dict[str, dict[str, Any] | None]


def _bytes(images: Tensor) -> Tensor:
    return (images.detach().clamp(0, 1) * 255).round().byte().cpu().contiguous()


class Jpeg(nn.Module):
    @validate_call
    def __init__(self, quality: Annotated[int, Field(ge=1, le=100)] = 75) -> None:
        super().__init__()
        self.quality = quality

    def forward(self, images: Tensor) -> Tensor:
        decoded = []
        for pixels in _bytes(images):
            TF.to_pil_image(pixels).save(file := io.BytesIO(), "JPEG", quality=self.quality)
            decoded.append(TF.pil_to_tensor(Image.open(file)))
        return with_gradient_of(torch.stack(decoded).to(images) / 255, images)


class BitDepth(nn.Module):
    @validate_call
    def __init__(self, bits: Annotated[int, Field(ge=1, le=8)] = 4) -> None:
        super().__init__()
        self.steps = 2**bits - 1

    def forward(self, images: Tensor) -> Tensor:
        return with_gradient_of((images * self.steps).round() / self.steps, images)


class Median(nn.Module):
    @validate_call
    def __init__(self, radius: Annotated[int, Field(ge=1, le=5)] = 1) -> None:
        super().__init__()
        self.radius = radius

    def forward(self, images: Tensor) -> Tensor:
        side, padded = 2 * self.radius + 1, F.pad(images, [self.radius] * 4, mode="replicate")
        return padded.unfold(2, side, 1).unfold(3, side, 1).flatten(4).median(4).values


class ResizePad(nn.Module):
    """Shrinks each image to between `smallest` and all of its side, and places it at random on black.

    The draw is seeded by the image's own pixels: it repeats exactly, yet any change to the image draws anew.
    """

    @validate_call
    def __init__(self, smallest: Annotated[float, Field(gt=0, le=1)] = 0.9) -> None:
        super().__init__()
        self.smallest = smallest

    def forward(self, images: Tensor) -> Tensor:
        (height, width), framed = images.shape[2:], []
        for image, pixels in zip(images.split(1), _bytes(images), strict=True):
            draw = Random(zlib.crc32(pixels.numpy().data))
            scale = draw.uniform(self.smallest, 1)
            rows, columns = max(1, int(height * scale)), max(1, int(width * scale))
            top, left = draw.randint(0, height - rows), draw.randint(0, width - columns)
            small = F.interpolate(image, (rows, columns), mode="bilinear")
            framed.append(placed(small, top, left, (height, width)))
        return torch.cat(framed)


BUILT_IN = dict(zip(DEFENCES, (Jpeg, BitDepth, ResizePad, Median), strict=True))


def label(defence: DefenceRef) -> str:
    name, settings = name_and_settings("defence", defence)
    return " ".join([name.rpartition(":")[2], *(f"{key}={value}" for key, value in settings.items())])


def build(defence: DefenceRef) -> nn.Module:
    name, settings = name_and_settings("defence", defence)
    kind = BUILT_IN.get(name) or users_own("defence", name, BUILT_IN)
    with blaming(f"Bad settings for the defence {name}"):
        return kind(**settings)
