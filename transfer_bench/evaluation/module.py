"""The LightningModule behind `lightning predict`."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa
import torch
from lightning import LightningModule
from torch import Tensor

from ..attacks.api import own_autograd
from ..attacks.plan import Plan
from ..attacks.threat import Norm, length
from ..data.module import Chunk, ImageData
from ..errors import InputError
from ..files import digest
from ..models.loading import ModelSpec
from ..models.surrogate import Surrogate
from ..models.tuning import parse_precision
from ..runs import PROBE, RECORD
from .lineup import Lineup, logits_of
from .probes import Probe, measure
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
        probes: Also store the `gradient`'s norm, the victims' deep `features`, or their Grad-CAM `maps`.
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
        self.roles = _specs(surrogate), _specs(helpers), _specs(victims or surrogate)
        _check_names(*self.roles)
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
        self.probes, self.store = sorted(set(probes or ())), Store()
        self.on_step: Callable[[int], object] | None = None
        """Called with the chunk's image count after each step."""

    def prepare(self, data: ImageData, device: torch.device) -> None:
        """Read the data, load the models, and check them against each other."""
        scanned = self.scanned = data.to_attack
        if (len(scanned.images) - 1) % data.batch_size + 1 < self.plan.min_images:
            raise InputError(f"{self.plan.name} mixes images, so no chunk may hold just one. Change data.batch_size.")
        with own_autograd(device):
            example = scanned.images.stack([0]).to(device) / 255
            # The models stay out of the module tree, where the Trainer's precision would be applied to victims.
            self.lineup = Lineup(*self.roles, self.input_size, self.surrogate_precision, example, self.store)
            self.plan.check_models(self.lineup.surrogates + self.lineup.helpers, example)
            watched = self.lineup.victims if {"features", "maps"} & set(self.probes) else []
            self.watched = [Surrogate(victim, example, "32") for victim in watched]
            self.classes = Classes(scanned.images, self.lineup, self.target_rule, data.first_label, self.seed)
            if self.check_accuracy and self.classes.labels is not None:
                self.lineup.check_accuracy(scanned, self.classes.labels, device)
        fixed = self.classes.targets
        self.settings = {
            **self.plan.describe(),
            **self.lineup.describe(),
            "data": {"sha256": scanned.sha256, "images": len(scanned.images), "shape": scanned.shape},
            "targets": self.classes.rule if fixed is None else f"file {digest(fixed.tolist())[:12]}",
            "batch_size": data.batch_size,
            "probes": self.probes,
            "seed": self.seed,
        }
        """Everything that decides the records."""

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
        clean = {
            model.name: lineup.clean_predictions(model, self.scanned, rows, lambda: images) for model in lineup.victims
        }
        surrogate_logits = torch.stack([logits_of(model, images) for model in lineup.sources]).mean(0)
        labels, targets = self.classes.of(chunk.start, chunk.ids, surrogate_logits)
        shared = {
            "image_id": chunk.ids,
            "attack": plan.name,
            "surrogate": " + ".join(model.name for model in lineup.sources),
            "label": labels,
            "target": targets,
            "surrogate_prediction": surrogate_logits.argmax(1),
            "targeted": threat.targeted,
            "norm": threat.norm,
            "epsilon": threat.epsilon,
            "budget": threat.budget,
            "rounded": threat.rounding,
            "seed": self.seed,
        }
        touched = set(lineup.surrogates + lineup.helpers)
        for model in touched:
            model.passes = 0
        job = plan.job(images, labels, targets, lineup.surrogates, lineup.helpers, self.seed, chunk.index)
        probed = list(measure(self.probes, self.watched, chunk, job, images, 0))
        tables, seconds, started = [], [0.0], time.perf_counter()
        for step, delta in plan.perturbations(job):
            if step in plan.scored_steps:
                adversarial = threat.apply(images, delta)  # its check for NaN waits for the device
                seconds.append(seconds[-1] + time.perf_counter() - started)
                passes = sum(model.passes for model in touched) / len(images)
                at_step = {"step": step, "passes": passes, "no_gradient": job.no_gradient}
                tables += self._score(images, adversarial, clean, shared | at_step)
                probed += measure(self.probes, self.watched, chunk, job, adversarial, step)
                started = time.perf_counter()
            if self.on_step:
                self.on_step(len(images))
        probes = pa.Table.from_pylist(probed, PROBE) if self.probes else None
        return Outcome(pa.concat_tables(tables), adversarial, seconds[1:], probes)

    def _score(self, images: Tensor, adversarial: Tensor, clean: dict[str, list[int]], known: dict) -> list[pa.Table]:
        change = adversarial.cpu().double() - images.cpu().double()
        if self.plan.threat.rounding:  # without float32's error, so that 8/255 is recorded as 8/255
            change = (change * 255).round() / 255
        sizes = {"linf": change.abs().amax((1, 2, 3)), "l2": length(change).flatten()}
        tables = []
        for victim in self.lineup.victims:
            sha256 = self.lineup.sha256[victim.name]
            verdict = {
                "victim": victim.name,
                "victim_sha256": sha256,
                "white_box": sha256 in self.lineup.touched,
                "clean_prediction": clean[victim.name],
                "prediction": logits_of(victim, adversarial).argmax(1),
            }
            columns = {key: _column(value, len(images)) for key, value in (known | sizes | verdict).items()}
            tables.append(pa.table(columns, schema=RECORD))
        return tables


def _column(value: Any, rows: int) -> list:
    return value.tolist() if isinstance(value, Tensor) else value if isinstance(value, list) else [value] * rows


def _specs(models: list[Model] | Model | None) -> list[ModelSpec]:
    return [ModelSpec.of(model) for model in (models if isinstance(models, list) else [models] if models else [])]


def _check_names(surrogates: list[ModelSpec], helpers: list[ModelSpec], victims: list[ModelSpec]) -> None:
    if not surrogates:
        raise InputError("model.surrogate names no model.")
    for role in (surrogates, helpers, victims):
        labels = [spec.label for spec in role]
        if twice := [label for label in labels if labels.count(label) > 1]:
            raise InputError(f"{twice[0]} is listed twice. If the two differ, give each a `name`.")
    named: dict[str, ModelSpec] = {}
    for spec in surrogates + helpers + victims:
        if named.setdefault(spec.label, spec) != spec:
            raise InputError(f"Two different models are both called {spec.label}: give each a `name`.")
