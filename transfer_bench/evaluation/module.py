"""The LightningModule behind `lightning predict`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, Literal

import pyarrow as pa
import torch
from lightning import LightningModule
from torch import Tensor

from ..attacks.api import own_autograd
from ..attacks.plan import Plan
from ..attacks.sharing import Shared
from ..attacks.threat import Norm
from ..data.module import Chunk, ImageData
from ..errors import InputError
from ..models.loading import ModelSpec
from ..models.surrogate import Surrogate
from ..models.tuning import parse_precision
from ..runs import PROBE
from .lineup import Lineup
from .probes import Probe, measure
from .scoring import distances, score
from .store import Store
from .targets import Classes, check_rule

Model = dict[str, Any] | str


@dataclass
class Outcome:
    """One chunk's records, its adversarial images at the last step, and the attack's seconds to each scored step."""

    records: pa.Table
    images: Tensor
    seconds: list[float]
    probes: pa.Table | None


class TransferEvaluation(LightningModule):
    """Attacks a surrogate, and scores every victim on the result.

    Args:
        attack: A name from `transfer-bench list`, an import path, or a mapping of parts.
        surrogate: The model to attack: a checkpoint, timm/NAME, torchvision/NAME:WEIGHTS, or a mapping with `model`
            and `weights`. A list is an ensemble.
        victims: The models to score. By default, the surrogate.
        helpers: Other models whose Grad-CAM maps the attack uses. They count as white-box.
        options: The attack's own settings, such as `{momentum: 0.9}`.
        targeted: Aim at a target class, not just at any wrong one.
        targets: `file` (the data's own), a CSV's path, `random`, `next` or `least-likely`. `auto` is `file` if the
            data has targets, and else `random`.
        epsilon: The budget on the 0..1 scale, such as 8/255. For L-inf it defaults to 16/255.
        norm: The budget's norm.
        steps: The step, or the list of steps, at which to score. By default 10, or 300 if targeted.
        step_size: By default the budget over the steps, and at least an eighth of it if targeted.
        precision: The surrogate's. `auto` is bfloat16 where the hardware has it. Victims always run in float32.
        rounding: Score 8-bit images. Turn it off for a paper's float protocol.
        input_size: Resize inside every model to this side. `auto` resizes only inside those that need one size.
        check_accuracy: Stop if a model's clean accuracy is near chance.
        probes: What else to store: a `gallery` of three images (the default), the `gradient`'s norm, the
            victims' deep `features`, their Grad-CAM `maps`, or their logits' `margin` of success.
        seed: Decides every random draw.
    """

    def __init__(
        self,
        attack: dict[str, Any] | str,
        surrogate: list[Model] | Model,
        victims: list[Model] | Model | None = None,
        helpers: list[Model] | Model | None = None,
        options: dict[str, Any] | None = None,
        targeted: bool = False,
        targets: str = "auto",
        epsilon: float | str | None = None,
        norm: Norm = "linf",
        steps: int | list[int] | None = None,
        step_size: float | str | None = None,
        precision: Literal["auto", "32", 32, "bf16"] = "auto",
        rounding: bool = True,
        input_size: int | Literal["auto", "any"] = "auto",
        check_accuracy: bool = True,
        probes: list[Probe] | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.roles = as_specs(surrogate), as_specs(helpers), as_specs(victims or surrogate)
        if not self.roles[0]:
            raise InputError("model.surrogate names no model.")
        check_names(*self.roles)
        self.plan = Plan(
            attack,
            options or {},
            targeted=targeted,
            epsilon=epsilon,
            norm=norm,
            rounding=rounding,
            steps=steps,
            step_size=step_size,
            helpers=len(self.roles[1]),
        )
        check_rule(targets, targeted)
        self.target_rule, self.surrogate_precision = targets if targeted else None, parse_precision(precision)
        self.input_size, self.check_accuracy, self.seed = input_size, check_accuracy, seed
        default: list[Probe] = ["gallery"]
        self.probes, self.store = sorted(set(default if probes is None else probes)), Store()
        self.on_step: Callable[[int], object] | None = None
        """Called with the chunk's image count after each step."""

    def prepare(self, data: ImageData, device: torch.device) -> None:
        """Read the data, load the models, and check them against each other."""
        scanned = self.scanned = data.to_attack
        if (len(scanned.images) - 1) % data.batch_size + 1 < self.plan.min_images:
            raise InputError(f"{self.plan.name} mixes images, so no chunk may hold just one. Change data.batch_size.")
        with own_autograd(device):
            example = scanned.images.floats([0], device)
            # The models stay out of the module tree, where the Trainer's precision would be applied to victims.
            self.lineup = Lineup(*self.roles, self.input_size, self.surrogate_precision, example, self.store)
            self.plan.check_models(self.lineup.surrogates + self.lineup.helpers, example)
            watched = self.lineup.victims if {"features", "maps"} & set(self.probes) else []
            self.watched = [Surrogate(victim, example, "32") for victim in watched]
            self.classes = Classes(scanned.images, self.lineup, self.target_rule, data.first_label, self.seed)
            if self.classes.labels is None and self.classes.targets is not None:  # could a target be its own label?
                for rows in map(data.rows, range(data.chunk_count)):
                    logits = self.lineup.surrogate_logits(scanned, rows, scanned.images.floats(rows, device))
                    self.classes.of(rows.start, scanned.images.ids[rows.start : rows.stop], logits)
            if self.check_accuracy and self.classes.labels is not None:
                self.lineup.check_accuracy(scanned, self.classes.labels, device)
        self.settings = {
            **self.plan.describe(),
            **self.lineup.describe(),
            "data": scanned.describe(),
            **self.classes.describe(),
            "batch_size": data.batch_size,
            "probes": self.probes,
            "seed": self.seed,
        }
        """Everything that decides the records."""

    def settings_for(self, count: int) -> dict[str, Any]:
        """The settings of the same run on only its first `count` images."""
        return self.settings | {"data": self.scanned.describe(count), **self.classes.describe(count)}

    def __getstate__(self) -> dict[str, Any]:
        """A spawned process loads the models again."""
        prepared = ("settings", "scanned", "lineup", "watched", "classes")
        return {key: value for key, value in super().__getstate__().items() if key not in prepared} | {"store": Store()}

    def setup(self, stage: str) -> None:
        if not hasattr(self, "settings"):
            self.prepare(self.trainer.datamodule, self.trainer.strategy.root_device)  # type: ignore[attr-defined]

    def predict_step(self, chunk: Chunk) -> Outcome:
        with own_autograd(self.device):
            return self._attack(chunk)

    def _attack(self, chunk: Chunk) -> Outcome:
        plan, lineup, threat = self.plan, self.lineup, self.plan.threat
        images = chunk.pixels / 255
        rows = range(chunk.start, chunk.start + len(images))
        clean = lineup.clean_predictions(self.scanned, rows, images)
        surrogate_logits = lineup.surrogate_logits(self.scanned, rows, images)
        labels, targets = self.classes.of(chunk.start, chunk.ids, surrogate_logits)
        columns = {
            "image_id": chunk.ids,
            "attack": plan.name,
            "surrogate": " + ".join(model.name for model in lineup.sources),
            "label": labels,
            "target": targets,
            "surrogate_prediction": surrogate_logits.argmax(1),
            **threat.columns(),
            "seed": self.seed,
        }
        touched = set(lineup.surrogates + lineup.helpers)
        for model in touched:
            model.passes = 0
        draws = self.seed, chunk.index, None if targets is None else tuple(targets.tolist())
        shared = Shared(self.store.kept, (self.scanned.sha256, rows, tuple(labels.tolist())), draws)
        job = plan.job(images, labels, targets, lineup.surrogates, lineup.helpers, self.seed, chunk.index, shared)
        probe = partial(measure, self.probes, self.watched, chunk, job)
        probed = list(probe(images, 0, {}))
        tables, seconds, started = [], [0.0], shared.clock()
        for step, delta in plan.perturbations(job):
            if step in plan.scored_steps:
                adversarial = threat.apply(images, delta)  # its check for NaN waits for the device
                seconds.append(seconds[-1] + shared.clock() - started)
                passes = sum(model.passes for model in touched) / len(images)
                at_step = {"step": step, "passes": passes, "no_gradient": job.no_gradient}
                sizes = distances(images, adversarial, rounded=threat.rounding)
                logits = lineup.victim_logits(adversarial)
                tables.append(score(lineup, logits, clean, columns | at_step | sizes))
                probed += probe(adversarial, step, logits)
                started = shared.clock()
            if self.on_step:
                self.on_step(len(images))
        probes = pa.Table.from_pylist(probed, PROBE) if self.probes else None
        return Outcome(pa.concat_tables(tables), adversarial, seconds[1:], probes)


def as_specs(models: list[Model] | Model | None) -> list[ModelSpec]:
    return [ModelSpec.of(model) for model in (models if isinstance(models, list) else [models] if models else [])]


def check_names(*roles: list[ModelSpec]) -> None:
    for role in roles:
        labels = [spec.label for spec in role]
        if twice := [label for label in labels if labels.count(label) > 1]:
            raise InputError(f"{twice[0]} is listed twice. If the two differ, give each a `name`.")
    named: dict[str, ModelSpec] = {}
    for spec in chain(*roles):
        if named.setdefault(spec.label, spec) != spec:
            raise InputError(f"Two different models are both called {spec.label}: give each a `name`.")
