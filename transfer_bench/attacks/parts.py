"""The kinds of part that attacks are made of.

A part holds settings only. Whatever it works out once per chunk, or remembers between steps, lives in the function
that its `bind` or `wrap` returns, so one attack object serves any number of chunks and devices.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from ..models.surrogate import Surrogate, Trace
from .job import Job, Piece
from .threat import Threat

Share = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1)]
Layer = int | str
"""A stage from 1 to 4, or a layer's path."""

Gradient = Callable[[Tensor], Tensor]
"""From a perturbation to the direction in which the objective grows."""


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    targeted: ClassVar[bool | None] = None
    """True or False if the part serves only that goal."""
    min_images: ClassVar[int] = 1
    """How many images a chunk needs."""

    def helper_counts(self) -> range:
        """How many helper models the part can use."""
        return range(1)

    def check(self, model: Surrogate, images: Tensor) -> None:
        """Raise `InputError`, before any work, if the part cannot serve this surrogate on images like these."""

    def cost(self) -> int:
        """The factor by which the part multiplies the passes of a step."""
        return 1

    def setup_cost(self) -> int:
        """The passes that the part spends on each image and surrogate before the first step."""
        return 0

    def walk(self) -> Iterator[Part]:
        """This part and every part inside it."""
        yield self
        for _, value in self:
            for item in value if isinstance(value, list | tuple) else [value]:
                if isinstance(item, Part):
                    yield from item.walk()

    def describe(self) -> dict[str, Any]:
        """Every setting, in the form that YAML composes attacks from."""

        def plain(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return [plain(item) for item in value]
            return value.describe() if isinstance(value, Part) else value

        return {type(self).__name__: {key: plain(value) for key, value in self}}


class Canvas(Part):
    """What the perturbation is added to. Each canvas of an attack is one branch, and costs one pass a step."""

    def bind(self, job: Job) -> Callable[[], Tensor]:
        raise NotImplementedError


class View(Part):
    """Turns the perturbed images into one or more differentiable copies, whose gradients are averaged."""

    def __call__(self, images: Tensor, job: Job) -> Iterable[Tensor]:
        raise NotImplementedError


class Patch(Part):
    """A change to a surrogate's forward or backward pass, which lasts for one `with` block around one piece."""

    def bind(self, job: Job, model: Surrogate) -> Callable[[Piece], AbstractContextManager[Any]]:
        raise NotImplementedError


@contextmanager
def together(changes: Iterable[AbstractContextManager[Any]]) -> Iterator[None]:
    """Several hooks as one `with` block. From a generator, none is set before the block starts."""
    with ExitStack() as undo:
        for change in changes:
            undo.enter_context(change)
        yield


@dataclass(frozen=True)
class Seen:
    """One piece on its way through the surrogates: a trace for each, and the mean of their logits."""

    piece: Piece
    inputs: Tensor
    delta: Tensor
    traces: list[Trace]
    logits: Tensor


class Objective(Part):
    """One score for each image, which the attack raises. An attack's objectives add."""

    reads_logits: ClassVar[bool] = True
    """If no objective does, the surrogate stops at the last of their `layers`."""

    def layers(self, model: Surrogate) -> list[str]:
        """The layers of `model` whose outputs the score reads."""
        return []

    def check(self, model: Surrogate, images: Tensor) -> None:
        for name in self.layers(model):
            model.layer(name)  # unfolded before any part records what it gives

    def bind(self, job: Job) -> Callable[[Seen], Tensor]:
        raise NotImplementedError


class Rule(Part):
    """Wraps a gradient function in another, so it may filter the result, look ahead or sample."""

    remembers: ClassVar[bool] = False
    """Keeps state from one step to the next."""
    accumulates: ClassVar[bool] = False
    """Returns a sum over steps, not a gradient."""

    def wrap(self, gradient: Gradient, job: Job) -> Gradient:
        raise NotImplementedError


class Attack(Part):
    """Anything that yields the perturbation after each step. If it stops early, its last perturbation stands."""

    one_step: ClassVar[bool] = False
    default_epsilon: ClassVar[float] = 16 / 255

    def run(self, job: Job) -> Iterator[Tensor]:
        raise NotImplementedError

    def total_setup_cost(self) -> int:
        return sum(part.setup_cost() for part in self.walk())

    def default_steps(self, threat: Threat) -> int:
        return 1 if self.one_step else 300 if threat.targeted else 10

    def default_step_size(self, threat: Threat, steps: int) -> float | None:
        """None if the attack has no step size."""
        return None
