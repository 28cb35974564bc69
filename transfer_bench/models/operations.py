"""Tensor operations that both defences and attacks use."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F


def with_gradient_of(value: Tensor, stand_in: Tensor) -> Tensor:
    return value.detach() + (stand_in - stand_in.detach())


def placed(images: Tensor, top: int, left: int, frame: Sequence[int]) -> Tensor:
    """On a black frame of that height and width."""
    return F.pad(images, (left, frame[1] - images.shape[-1] - left, top, frame[0] - images.shape[-2] - top))


def blurred(maps: Tensor, taps: Sequence[float]) -> Tensor:
    """Filtered along each row and then each column by an odd number of `taps`, with zeros outside.

    A sum of shifts, as a convolution over three channels is some twenty times slower on a CPU with AVX-512.
    """
    reach = len(taps) // 2
    for axis in (3, 2):
        source, maps, side = maps, maps * taps[reach], maps.shape[axis]
        for shift in range(1, min(reach + 1, side)):
            for start, tap in ((0, taps[reach + shift]), (shift, taps[reach - shift])):
                maps.narrow(axis, start, side - shift).add_(source.narrow(axis, shift - start, side - shift), alpha=tap)
    return maps
