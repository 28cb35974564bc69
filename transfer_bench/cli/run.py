"""`transfer-bench run`: check a whole study, train what it lacks, attack its grid and report."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import yaml
from lightning.pytorch.utilities import rank_zero_only

from .. import tracking
from ..catalog import ARCHITECTURES
from ..data.module import ImageData
from ..errors import InputError, blaming, unknown
from ..estimate import Estimator, in_words
from ..evaluation.module import TransferEvaluation
from ..evaluation.store import Store
from ..files import digest, write_text
from ..models.loading import ModelSpec
from ..reporting.dashboard import log_study
from ..reporting.layout import Claim, StudyCell, StudyIndex
from ..reporting.report import write_report
from ..reporting.results import method_label
from ..runs import image_counts
from ..study import ROLES, Cell, Config, Study, joined, merged, nested
from .base import Command
from .fit import FitCLI
from .predict import PredictCLI

say = rank_zero_only(print)


def run_study(name: str, out: Path, flags: Sequence[str], *, scale: str, dry_run: bool, skip_missing: bool) -> None:
    title = Path(name).stem + ("" if scale == "full" else f"-{scale}")
    runner = Runner(Study.load(name, scale), merged({"wandb_group": title}, _overrides(flags)))
    if dry_run:
        runner.describe()
        return
    runner.check_models(skip_missing)
    runner.train(out / "checkpoints")
    folder = out / title
    cells = [
        StudyCell(
            run=Path(os.path.relpath(run, folder)).as_posix(),
            label=cell.label,
            options=cell.config["model"].get("options") or {},
            passes=passes,
            step=step,
        )
        for cell, run in runner.attack(out / "cells")
        for passes, step in cell.allowances.items() or [(None, None)]
    ]
    if runner.first.trainer.is_global_zero:
        study = runner.study
        index = StudyIndex(title=study.title, scale=scale, layout=study.report, cells=cells, missing=runner.missing)
        path, text = folder / "study.json", index.model_dump_json(indent=1) + "\n"
        changed = not path.exists() or path.read_text("utf-8") != text
        write_text(path, text)
        report = write_report(folder, folder)
        options = runner.first.options
        if changed or not tracking.has_logged(options.wandb, folder):
            log_study(report, folder, options.wandb, options.wandb_group)


class Runner:
    """Building one parses and checks every command of the study, so that no mistake waits for its cell's turn."""

    def __init__(self, study: Study, overrides: Config) -> None:
        self.study, self.cells, self.store = study, study.cells(overrides), Store(study=True)
        self.missing: dict[str, str] = {}
        self._data: dict[str, ImageData] = {}
        self._parsed: dict[str, Any] = {}
        names = {digest(name): name for cell in self.cells for name in cell.names(*ROLES)}
        self.specs = {key: study.spec(name) for key, name in names.items()}
        trainings = {key: study.training(name, overrides) for key, name in names.items()}
        self.fits = {key: self._command(FitCLI, config) for key, config in trainings.items() if config is not None}
        self.first = self._command(PredictCLI, self._config(self.cells[0]))
        self.cells = joined(self.cells, self._steady_step_size)
        methods = [method for cell in self.cells for method in _methods(cell, self._parts(cell)[0])]
        if "attack" not in overrides.get("model", {}):  # which replaces the methods that the claims name
            _check_claims(study.report.claims, methods)

    def _config(self, cell: Cell) -> Config:
        """The cell's `predict` config, with each model described in full."""
        specs = {role: [self.specs[digest(name)] for name in cell.names(role)] for role in ROLES}
        models = {
            role: [
                spec.model_dump(mode="json", exclude_defaults=True) for spec in found if spec.label not in self.missing
            ]
            for role, found in specs.items()
        }
        return merged(cell.config, {"model": models})

    def _command[C: Command](self, kind: type[C], config: Config) -> C:
        command = kind({"subcommand": kind.name, kind.name: config})
        command.datamodule = self._shared(command.options.data.as_dict())
        return command

    def _shared(self, settings: Config) -> ImageData:
        return self._data.setdefault(digest(settings), ImageData(**settings))

    def _parts(self, cell: Cell) -> tuple[TransferEvaluation, ImageData]:
        """The cell's module and data, without the cost of a Trainer."""
        config, key = self._config(cell), digest(cell.config)
        if key not in self._parsed:
            self._parsed[key] = self.first.parser.parse_object({"subcommand": "predict", "predict": config}).predict
        options = self._parsed[key]  # whose models may since have been trained, or found missing
        module = TransferEvaluation(**options.model.as_dict() | {role: config["model"][role] for role in ROLES})
        module.store = self.store
        return module, self._shared(options.data.as_dict())

    def _steady_step_size(self, cell: Cell) -> float | None:
        """The step size, or None if the run cannot stand for shorter ones, as with one that keeps its last images."""
        module, _ = self._parts(cell)
        alone = module.probes or cell.config["save_images"] or not module.plan.open_ended
        return None if alone else module.plan.step_size

    def describe(self) -> None:
        estimator, total = Estimator(self.first.trainer.strategy.root_device), 0.0
        lines = [f"train {self.specs[key].label}" for key in self.fits] + list(map(self._name, self.cells))
        print(*lines, f"{len(self.fits)} model(s) to train and {len(self.cells)} cell(s).", sep="\n", flush=True)
        for key, fit in self.fits.items():
            total += estimator.training(self.specs[key], fit.model, fit.datamodule, max(1, fit.trainer.max_epochs or 1))
        total += sum(estimator.cell(*self._parts(cell)) for cell in self.cells)
        print(f"Estimated time from scratch, on one {estimator.device.type} device here: about {in_words(total)}.")

    def _name(self, cell: Cell) -> str:
        settings, (module, _) = cell.config["model"], self._parts(cell)
        surrogates, helpers, _ = (" + ".join(spec.label for spec in role) for role in module.roles)
        details = {**(settings.get("options") or {}), "helpers": helpers, "epsilon": settings.get("epsilon")}
        details |= {"steps": module.plan.steps, "seed": module.seed}
        listed = ", ".join(f"{key}={value}" for key, value in details.items() if value not in ("", None))
        return f"{cell.label or module.plan.name} on {surrogates} ({listed})"

    def check_models(self, skip_missing: bool) -> None:
        """Read the data and load every model that is not ours to train, and name all that cannot be had."""
        self.first.datamodule.to_attack  # noqa: B018
        for key, spec in self.specs.items():
            if key not in self.fits:
                try:
                    self.store.model(spec, self.first.model.input_size, torch.device("cpu"))
                except InputError as error:
                    self.missing[spec.label] = str(error)
        if self.missing and not skip_missing:
            reasons = "".join(f"\n  {name}: {reason}" for name, reason in self.missing.items())
            raise InputError(f"These models cannot be had. To go on without them, add --skip-missing.{reasons}")

        def absent(cell: Cell, *roles: str) -> list[bool]:
            return [self.specs[digest(name)].label in self.missing for name in cell.names(*roles)]

        self.cells = [
            cell
            for cell in self.cells
            if not any(absent(cell, "surrogate", "helpers")) and not all(absent(cell, "victims") or [False])
        ]
        if not self.cells:
            raise InputError(f"No cell can run without {', '.join(self.missing)}.")

    def train(self, parent: Path) -> None:
        for key, fit in self.fits.items():
            say(f"Model {self.specs[key].label}", flush=True)
            trained = {"model": str(fit.execute(parent))}
            trained |= {} if fit.model.arch in ARCHITECTURES else {"architecture": fit.model.arch}
            self.specs[key] = ModelSpec.of(self.specs[key].model_dump() | trained)
        self.fits.clear()

    def attack(self, parent: Path) -> list[tuple[Cell, Path]]:
        for cell in self.cells:  # layers, class counts and targets: whatever needs the models
            module, data = self._parts(cell)
            module.prepare(data, self.first.trainer.strategy.root_device)
        # Cells that differ only in budget run in a row, while the gradient that they may share is still kept.
        families = [digest(merged(cell.config, {"model": {"epsilon": None}})) for cell in self.cells]
        places = {family: place for place, family in enumerate(dict.fromkeys(families))}
        order, runs = sorted(range(len(families)), key=lambda index: places[families[index]]), {}
        counts = image_counts(parent)
        for number, index in enumerate(order, 1):
            say(f"Cell {number} of {len(order)}: {self._name(self.cells[index])}", flush=True)
            command = self._command(PredictCLI, self._config(self.cells[index]))
            command.model.store, command.earlier_counts = self.store, counts
            runs[index] = command.execute(parent)
        return [(cell, runs[index]) for index, cell in enumerate(self.cells)]


def _check_claims(claims: Sequence[Claim], methods: Sequence[tuple[str, Sequence[str]]]) -> None:
    for claim in claims:
        for name in (claim.method, claim.baseline):
            if not (own := [probes for label, probes in methods if label == name]):
                raise unknown("method in a claim", name, sorted(dict(methods)))
            if claim.measure == "margin" and not all("margin" in probes for probes in own):
                raise InputError(f"A claim on the margin of {name} needs that probe: add `margin` to model.probes.")


def _methods(cell: Cell, module: TransferEvaluation) -> list[tuple[str, Sequence[str]]]:
    """What a report may call the cell's attack, with its probes. It adds the helpers where namesakes differ in them."""
    name, options = (cell.label, {}) if cell.label else (module.plan.name, module.plan.options)
    helpers = " + ".join(spec.label for spec in module.roles[1])
    return [(method_label(name, options | extra), module.probes) for extra in ({}, {"helpers": helpers})]


def _overrides(flags: Sequence[str]) -> dict[str, Any]:
    words = [part for flag in flags for part in (flag.split("=", 1) if flag.startswith("--") else [flag])]
    if len(words) % 2 or not all(key.startswith("--") for key in words[::2]):
        raise InputError(f"Settings come in pairs, such as --data.limit 10. Got: {' '.join(flags)}.")
    with blaming("Bad setting"):
        return merged(
            {}, *(nested(key[2:], yaml.safe_load(value)) for key, value in zip(words[::2], words[1::2], strict=True))
        )
