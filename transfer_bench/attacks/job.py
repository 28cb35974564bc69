"""One chunk of images under attack, and the pieces in which it goes through the surrogate."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

import torch
from torch import Tensor

from ..models.surrogate import Surrogate
from .sharing import Shared
from .threat import Threat


@dataclass
class Job:
    """All that an attack may know. Draw scalars from `random` and tensors from `rng`, never from a global stream."""

    images: Tensor
    labels: Tensor
    targets: Tensor | None
    threat: Threat
    surrogates: Sequence[Surrogate]
    helpers: Sequence[Surrogate]
    steps: int
    step_size: float
    random: Random
    rng: torch.Generator
    shared: Shared = field(default_factory=Shared)
    latest_gradient: Tensor | None = field(default=None, init=False)
    had_gradient: Tensor = field(init=False)

    def __post_init__(self) -> None:
        self.had_gradient = torch.zeros_like(self.labels, dtype=torch.bool)

    def uniform(self, shape: Sequence[int], low: float = 0, high: float = 1) -> Tensor:
        return self.images.new_empty(shape).uniform_(low, high, generator=self.rng)

    def normal(self, shape: Sequence[int], mean: float = 0, std: float = 1) -> Tensor:
        return self.images.new_empty(shape).normal_(mean, std, generator=self.rng)

    def jitter(self, budgets: float) -> Tensor:
        """Noise for the images, uniform in each pixel up to so many budgets either way."""
        reach = budgets * self.threat.budget * self.threat.pixel_scale(self.images)
        return self.uniform(self.images.shape, -reach, reach)

    @torch.enable_grad()
    def differentiate(self, points: Tensor, *scores: Callable[[Tensor, slice], Tensor]) -> list[Tensor]:
        """For an attack with its own loop: the logits at `points`, then the gradient of each score.

        A score takes some images' logits, and the slice that says which images they are.
        """
        results = []
        for piece in self.pieces(points):
            point = points[piece.rows].detach().requires_grad_()
            logits = torch.stack([model(point) for model in self.surrogates]).mean(0)
            gradients = [gradient_of(score(logits, piece.images), point, retain_graph=True) for score in scores]
            results.append([logits.detach(), *gradients])
        logits, *gradients = map(torch.cat, zip(*results, strict=True))
        return [logits, *map(self.note_gradient, gradients)]

    def note_gradient(self, gradient: Tensor) -> Tensor:
        """Record which images have a usable gradient, and zero any NaN."""
        gradient = gradient.nan_to_num_(0, 0, 0)
        self.latest_gradient = gradient
        self.had_gradient |= gradient.amax((1, 2, 3)).ne(0) | gradient.amin((1, 2, 3)).ne(0)
        return gradient

    @property
    def no_gradient(self) -> Tensor:
        """The images on which a gradient attack never had a gradient to follow."""
        return ~self.had_gradient & (self.latest_gradient is not None)

    def pieces(self, inputs: Tensor, models: Sequence[Surrogate] | None = None) -> Iterator[Piece]:
        """Split `inputs`, which hold one or more adjacent rows for each image, into pieces of about equal size."""
        count, branches = len(self.images), len(inputs) // len(self.images)
        most = max(1, min(model.piece_size(inputs) for model in models or self.surrogates) // branches)
        size = -(-count // -(-count // most))
        draws: dict[Hashable, Any] = {}
        for start in range(0, count, size):
            yield Piece(slice(start, start + size), branches, len(inputs), draws)


@dataclass(frozen=True)
class Piece:
    """Some of a chunk's images in one pass, each with `branches` adjacent input rows."""

    images: slice
    branches: int
    all_rows: int
    draws: dict[Hashable, Any]

    @property
    def rows(self) -> slice:
        return slice(self.images.start * self.branches, self.images.stop * self.branches)

    def per_row(self, values: Tensor) -> Tensor:
        """From one value for each image of the chunk to one for each row of this piece."""
        return values[self.images].repeat_interleave(self.branches, 0)

    def per_image(self, scores: Tensor) -> Tensor:
        """From one score for each row to its mean for each image."""
        return scores.view(-1, self.branches).mean(1)

    def draw(self, key: Hashable, sample: Callable[[int], Tensor]) -> Tensor:
        """This piece's rows of `sample(rows)`, drawn once for the whole pass, so that splitting changes no draw."""
        return self.once(lambda: sample(self.all_rows), key)[self.rows]

    def once[T](self, sample: Callable[[], T], key: Hashable = None) -> T:
        """What `sample` gave for the first piece of this pass. It is known by `key`, or else by itself."""
        key = sample if key is None else key
        if key not in self.draws:
            self.draws[key] = sample()
        return self.draws[key]


def gradient_of(score: Tensor, point: Tensor, *, retain_graph: bool = False) -> Tensor:
    """The gradient of the summed `score`. It is zero where the model does not depend on `point`."""
    if not (score.requires_grad and point.requires_grad):
        return torch.zeros_like(point)
    return torch.autograd.grad(score.sum(), point, retain_graph=retain_graph, materialize_grads=True)[0]
