"""What the attacker may do and wants: the norm, the budget and the goal."""

import math
from dataclasses import asdict, dataclass
from fractions import Fraction
from typing import Any, Literal

import torch
from torch import Tensor

from ..errors import InputError, unknown

Norm = Literal["linf", "l2"]


def parse_amount(value: float | str, setting: str) -> float:
    """A number typed as `0.031` or `8/255`."""
    try:
        top, _, bottom = str(value).partition("/")
        amount = float(Fraction(top.strip()) / Fraction(bottom.strip() or 1))
    except ValueError, ZeroDivisionError:
        raise InputError(f"{setting} must be a number such as 0.031 or 8/255, not {value!r}.") from None
    if amount < 0:
        raise InputError(f"{setting} cannot be negative: {value}.")
    return amount


def length(images: Tensor) -> Tensor:
    """Each image's L2 norm, shaped to broadcast against it."""
    return torch.linalg.vector_norm(images, dim=(1, 2, 3), keepdim=True)


def divide(images: Tensor, scale: Tensor) -> Tensor:
    """Divide by a scale that may be 0. Adding a constant instead would distort the faint gradients of a sure model."""
    return images / scale.clamp_min(torch.finfo(scale.dtype).tiny)


@dataclass(frozen=True)
class Threat:
    """`epsilon` is the budget as given, on the 0..1 scale. With `rounding`, pixels move by whole grey levels."""

    epsilon: float
    norm: Norm = "linf"
    targeted: bool = False
    rounding: bool = True

    def __post_init__(self) -> None:
        if self.norm not in ("linf", "l2"):
            raise unknown("norm", self.norm, ("linf", "l2"))
        if self.norm == "linf" and self.epsilon > 1:
            raise InputError(
                f"epsilon is on the 0..1 pixel scale: for {self.epsilon:g} grey levels, write {self.epsilon:g}/255."
            )
        if self.rounding and self.epsilon > 0 and self.levels == 0:
            raise InputError(
                f"epsilon {self.epsilon:g} is under one grey level (1/255). Raise it, or turn rounding off."
            )

    @property
    def levels(self) -> int:
        return math.floor(self.epsilon * 255 + 1e-4)  # 8/255 in float32 is still 8 levels

    @property
    def budget(self) -> float:
        """The budget that is spent: for L-inf with rounding, `epsilon` rounded down to whole grey levels."""
        return self.levels / 255 if self.rounding and self.norm == "linf" else self.epsilon

    def describe(self) -> dict[str, Any]:
        return asdict(self) | {"budget": self.budget}

    def columns(self) -> dict[str, Any]:
        """The same, as records name it."""
        return {"rounded" if key == "rounding" else key: value for key, value in self.describe().items()}

    def pixel_scale(self, images: Tensor) -> float:
        """How far each pixel moves in an even perturbation of norm 1. It carries L-inf radii over to L2."""
        return 1 if self.norm == "linf" else images[0].numel() ** -0.5

    def direction(self, gradient: Tensor) -> Tensor:
        """The step of norm 1 that gains most along `gradient`."""
        if self.norm == "linf":
            return gradient.sign()
        gradient = divide(gradient, gradient.abs().amax((1, 2, 3), keepdim=True))  # or its squares could underflow
        return divide(gradient, length(gradient))

    def project(self, images: Tensor, delta: Tensor) -> Tensor:
        """`delta`, cut back to the budget and then to pixels in 0..1."""
        if self.norm == "linf":
            delta = delta.clamp(-self.budget, self.budget)
        else:
            delta = delta * divide(torch.full_like(length(delta), self.budget), length(delta)).clamp_max(1)
        return delta.clamp(-images, 1 - images)

    def random_point(self, images: Tensor, rng: torch.Generator) -> Tensor:
        """A perturbation drawn uniformly from the budget's ball."""
        if self.norm == "linf":
            return torch.empty_like(images).uniform_(-1, 1, generator=rng) * self.budget
        radius = torch.empty_like(length(images)).uniform_(generator=rng) ** (1 / images[0].numel())
        return self.direction(torch.empty_like(images).normal_(generator=rng)) * radius * self.budget

    def apply(self, images: Tensor, delta: Tensor) -> Tensor:
        """The adversarial images, inside the budget whatever `delta` is. No attack is trusted to keep to it."""
        if delta.shape != images.shape or not delta.isfinite().all():
            raise InputError("The attack gave a perturbation with NaN or infinite values, or of the wrong shape.")
        delta = self.project(images, delta.detach().to(images))
        if not self.rounding:
            return (images + delta).clamp(0, 1)
        levels = (delta * 255).round() if self.norm == "linf" else self._round_l2(images, delta)
        return torch.where(levels == 0, images, ((images * 255 + levels) / 255).clamp(0, 1))

    def _round_l2(self, images: Tensor, delta: Tensor) -> Tensor:
        """Whole grey levels along `delta`, as long as it and no longer.

        Plain rounding could exceed the budget, or erase a perturbation of under half a level a pixel. So the scale
        is found by bisection, and a fixed ramp breaks ties, or equal values would all round up together.
        """
        ramp = torch.linspace(1, 1.01, delta[0].numel(), device=delta.device).view_as(delta[0])
        lowest, highest = -(images * 255 + 1e-3).floor(), ((1 - images) * 255 + 1e-3).floor()
        # Squared lengths in whole levels, which integers hold exactly.
        allowed = (length(delta * 255).square() + 0.01).long().clamp_max(math.floor((self.budget * 255) ** 2 + 1e-9))

        def at(scale: Tensor) -> Tensor:
            return (delta * 255 * ramp * scale).round().clamp(lowest, highest)

        low = torch.zeros_like(length(delta))
        high = (2 / (delta.abs().amax((1, 2, 3), keepdim=True) * 255).clamp(1e-3, 1)).expand_as(low)
        for _ in range(24):
            middle = (low + high) / 2
            fits = at(middle).long().square().sum((1, 2, 3), keepdim=True) <= allowed
            low, high = torch.where(fits, middle, low), torch.where(fits, high, middle)
        return at(low)
