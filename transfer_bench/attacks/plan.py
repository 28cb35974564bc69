"""An attack with its threat and schedule settled: what `tb.attack` and `predict` both run."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from random import Random
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..models.surrogate import Surrogate
from ..plugins import own_code
from ..seeding import derive, generator
from .building import AttackRef, build_attack
from .job import Job
from .loop import Iterative
from .sharing import Shared
from .threat import Norm, Threat, parse_amount


class Plan:
    """Checks every setting that needs no model, and fills in the attack's defaults."""

    def __init__(
        self,
        attack: AttackRef,
        options: Mapping[str, Any],
        *,
        targeted: bool = False,
        epsilon: float | str | None = None,
        norm: Norm = "linf",
        rounding: bool = True,
        steps: int | Sequence[int] | None = None,
        step_size: float | str | None = None,
        helpers: int = 0,
    ) -> None:
        self.name, self.options, self.attack = build_attack(attack, options)
        if epsilon is None and norm == "l2":
            raise InputError("An L2 budget depends on the images' size, so it has no default: set epsilon.")
        epsilon = self.attack.default_epsilon if epsilon is None else parse_amount(epsilon, "epsilon")
        self.threat = Threat(epsilon, norm, targeted, rounding)

        steps = self.attack.default_steps(self.threat) if steps is None else steps
        self.scored_steps = sorted(set(steps)) if isinstance(steps, Sequence) else [steps]
        if not self.scored_steps or not all(isinstance(step, int) and step >= 1 for step in self.scored_steps):
            raise InputError(f"steps must be whole numbers from 1 up, not {steps}.")
        self.steps = self.scored_steps[-1]
        if self.attack.one_step and self.steps > 1:
            raise InputError(f"{self.name} takes one step: leave steps out.")

        self.step_size = self.attack.default_step_size(self.threat, self.steps)
        if step_size is not None:
            if self.step_size is None:
                raise InputError(f"{self.name} has no step size: leave step_size out.")
            self.step_size = parse_amount(step_size, "step_size")
            if norm == "linf" and self.step_size > max(epsilon, 0.999):
                raise InputError(
                    f"step_size is on the 0..1 pixel scale: for {step_size} grey levels, write {step_size}/255."
                )
        self._check_parts(helpers)

    def _check_parts(self, helpers: int) -> None:
        parts = list(self.attack.walk())
        if any(part.targeted is (not self.threat.targeted) for part in parts):
            raise InputError(f"{self.name} is {'untargeted' if self.threat.targeted else 'targeted'} only.")
        counts = max((part.helper_counts() for part in parts), key=lambda counts: (counts.start, counts.stop))
        if helpers not in counts:
            wanted = (
                "no" if counts.stop == 1 else f"{counts.start} to {counts[-1]}" if len(counts) > 1 else counts.start
            )
            raise InputError(f"{self.name} takes {wanted} helper models, but was given {helpers}.")
        self.min_images = max(part.min_images for part in parts)

    @property
    def open_ended(self) -> bool:
        """Whether each step is sure to be the same however many follow it, given the step size."""
        return type(self.attack) is Iterative and not own_code(self.attack.walk())

    def check_models(self, models: Sequence[Surrogate], example: Tensor) -> None:
        for part in self.attack.walk():
            for model in models:
                part.check(model, example)

    def __str__(self) -> str:
        size = "" if self.step_size is None else f" of {self.step_size * 255:.3g}/255"
        return f"{self.name}, {self.steps} step(s){size}: {self.attack!r}"

    def describe(self) -> dict[str, Any]:
        return {
            "attack": self.name,
            "options": self.options,
            "recipe": self.attack.describe(),
            **own_code(self.attack.walk()),
            "threat": self.threat.describe(),
            "steps": self.scored_steps,
            "step_size": self.step_size,
        }

    def job(
        self,
        images: Tensor,
        labels: Tensor,
        targets: Tensor | None,
        surrogates: Sequence[Surrogate],
        helpers: Sequence[Surrogate],
        seed: int,
        chunk: int = 0,
        shared: Shared | None = None,
    ) -> Job:
        """The attack gets copies, so that not even a faulty one can change what it is measured against."""
        if len(images) < self.min_images:
            raise InputError(f"{self.name} mixes images, so it needs at least {self.min_images} at once.")
        return Job(
            images.clone(),
            labels.clone(),
            None if targets is None else targets.clone(),
            self.threat,
            surrogates,
            helpers,
            self.steps,
            self.step_size or 0.0,
            Random(derive(seed, "scalars", chunk)),
            generator(seed, "tensors", chunk, device=images.device),
            shared or Shared(),
        )

    def final(self, job: Job) -> Tensor:
        [(_, delta)] = deque(self.perturbations(job), maxlen=1)
        return delta

    def perturbations(self, job: Job) -> Iterator[tuple[int, Tensor]]:
        """Each step, counted from 1, with the perturbation after it."""
        step, delta = 0, torch.zeros_like(job.images)
        for step, delta in enumerate(islice(self.attack.run(job), self.steps), 1):
            yield step, delta
        for rest in range(step + 1, self.steps + 1):
            yield rest, delta
