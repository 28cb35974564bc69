"""Tensor operations that both defences and attacks use."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F


def with_gradient_of(value: Tensor, stand_in: Tensor) -> Tensor:
    return value.detach() + (stand_in - stand_in.detach())


def placed(images: Tensor, top: int, left: int, frame: Sequence[int]) -> Tensor:
    """On a black frame of that height and width."""
    return F.pad(images, (left, frame[1] - images.shape[-1] - left, top, frame[0] - images.shape[-2] - top))
