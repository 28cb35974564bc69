"""The loop that nearly every attack shares."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from ..plugins import own_code
from .canvases import Whole
from .job import Job, Piece
from .objectives import CrossEntropy, OnLogits
from .parts import Amount, Attack, Canvas, Gradient, Objective, Patch, Rule, Seen, View, together
from .threat import Threat


class Iterative(Attack):
    """Projected gradient ascent.

    Each step adds the perturbation to every canvas, makes the views' copies, sends them through the patched
    surrogates and differentiates the sum of the objectives. The rules then shape that gradient, first to last.
    """

    canvases: Sequence[Canvas] = Field(default=[Whole()], min_length=1)
    views: Sequence[View] = []
    patches: Sequence[Patch] = []
    objectives: Sequence[Objective] = Field(default=[CrossEntropy()], min_length=1)
    rules: Sequence[Rule] = []
    random_start: bool = False
    reach: Amount = 1.0
    """By default, the steps add up to at least this many budgets."""

    @model_validator(mode="after")
    def _rules_in_order(self) -> Self:
        for index, later in enumerate(self.rules):
            for earlier in self.rules[:index]:
                if earlier.accumulates or (earlier.remembers and later.cost() > 1):
                    names = type(later).__name__, type(earlier).__name__
                    raise ValueError("{} must come before {}, which carries state from step to step".format(*names))
        return self

    def cost(self) -> int:
        return len(self.canvases) * math.prod(part.cost() for part in (*self.views, *self.rules))

    def default_step_size(self, threat: Threat, steps: int) -> float:
        even = self.reach * threat.budget / steps
        return max(even, threat.budget / 8) if threat.targeted else even

    def run(self, job: Job) -> Iterator[Tensor]:
        threat, gradient = job.threat, self.gradient(job)
        for rule in self.rules:
            gradient = rule.wrap(gradient, job)
        delta = torch.zeros_like(job.images)
        if self.random_start:
            delta = threat.project(job.images, threat.random_point(job.images, job.rng))
        for _ in range(job.steps):
            delta = threat.project(job.images, delta.add(threat.direction(gradient(delta)), alpha=job.step_size))
            yield delta

    def gradient(self, job: Job) -> Gradient:
        """The objectives' gradient, before any rule."""
        canvases = [canvas.bind(job) for canvas in self.canvases]
        scores = [objective.bind(job) for objective in self.objectives]
        patches = [patch.bind(job, model) for patch in self.patches for model in job.surrogates]
        layers = [[name for term in self.objectives for name in term.layers(model)] for model in job.surrogates]
        logits = any(objective.reads_logits for objective in self.objectives)
        # Where nothing tells an image's rows apart, a small chunk's copies can fill a piece together.
        stackable = len(canvases) == 1 and not patches and all(isinstance(term, OnLogits) for term in self.objectives)

        def through_surrogates(inputs: Tensor, delta: Tensor, piece: Piece) -> Tensor:
            """The gradient in this piece's inputs. What a score takes from `delta` directly lands in `delta.grad`."""
            inputs = inputs[piece.rows].detach().requires_grad_()
            with together(patch(piece) for patch in patches):
                traces = [
                    model.trace(inputs, names, logits=logits)
                    for model, names in zip(job.surrogates, layers, strict=True)
                ]
                seen = Seen(
                    piece, inputs, delta[piece.images], traces, torch.stack([trace.logits for trace in traces]).mean(0)
                )
                total = torch.stack([score(seen) for score in scores]).sum()
                if total.requires_grad:
                    total.backward(inputs=[inputs, delta])
            return _gradient_in(inputs)

        @torch.enable_grad()
        def at(delta: Tensor) -> Tensor:
            # Views are drawn for the whole chunk, and only the surrogates' work is split into pieces.
            delta = delta.detach().requires_grad_()
            copies, perturbed = 0, _interleaved([canvas() + delta for canvas in canvases])
            for group in _groups(_copies(self.views, perturbed, job), job if stackable else None):
                inputs = _interleaved(group)
                by_input = torch.cat([through_surrogates(inputs, delta, piece) for piece in job.pieces(inputs)])
                if inputs.requires_grad:  # a score is the mean over an image's rows, and copies add
                    inputs.backward(by_input.mul_(len(group)), retain_graph=True, inputs=[delta])
                copies += len(group)
            return job.note_gradient(_gradient_in(delta).div_(copies))

        return at


def _gradient_in(leaf: Tensor) -> Tensor:
    return torch.zeros_like(leaf) if leaf.grad is None else leaf.grad


def _interleaved(batches: Sequence[Tensor]) -> Tensor:
    """One batch in which each image's rows are adjacent."""
    return torch.stack(list(batches), 1).flatten(0, 1) if len(batches) > 1 else batches[0]


def _groups(copies: Iterable[Tensor], job: Job | None) -> Iterator[list[Tensor]]:
    """Runs of copies of one shape that fit in one of the job's pieces. With no job, each copy alone."""
    for _, alike in groupby(copies, Tensor.size):
        for first in alike:
            room = min(model.piece_size(first) for model in job.surrogates) // len(first) if job else 1
            yield [first, *islice(alike, max(0, room - 1))]  # noqa: B031


def _copies(views: Sequence[View], images: Tensor, job: Job) -> Iterable[Tensor]:
    """Every copy that the views make in turn, one at a time, so that twenty copies take the memory of one."""
    if not views:
        return [images]
    return (copy for first in views[0](images, job) for copy in _copies(views[1:], first, job))


class LongStrides(Iterative):
    """By default, each step crosses much of the budget, and a little less in a longer run."""

    def default_step_size(self, threat: Threat, steps: int) -> float:
        return threat.budget * min(1, 0.7 * (30 / steps) ** 0.2)


class OneStep(Iterative):
    """A single step of the whole budget."""

    one_step: ClassVar[bool] = True

    def gradient(self, job: Job) -> Gradient:
        if self.rules or self.random_start or own_code(self.walk()):  # any of which might depend on the budget
            return super().gradient(job)
        what, models = (repr(self), job.shared.draws), [*job.surrogates, *job.helpers]
        return lambda delta: job.note_gradient(
            job.shared.get(what, models, lambda: Iterative.gradient(self, job)(delta))
        )


class Noise(Attack):
    """A random perturbation that spends the whole budget and looks at no model."""

    one_step: ClassVar[bool] = True

    def cost(self) -> int:
        return 0

    def run(self, job: Job) -> Iterator[Tensor]:
        threat = job.threat
        yield threat.project(job.images, threat.budget * threat.direction(job.normal(job.images.shape)))
