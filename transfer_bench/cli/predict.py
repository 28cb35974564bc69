"""`lightning predict`."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, ClassVar

from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser

from .. import tracking
from ..errors import InputError
from ..evaluation.module import TransferEvaluation
from ..evaluation.progress import StepProgress
from ..evaluation.writer import RunWriter
from ..files import digest
from ..reporting.dashboard import log_run
from ..reporting.results import load_results
from ..reporting.tables import print_tables, transfer_tables
from ..runs import RunFolder
from .base import Command


class PredictCLI(Command):
    name = "predict"
    module = TransferEvaluation
    own_defaults: ClassVar = {"inference_mode": False}
    model: TransferEvaluation
    earlier_counts: Collection[int] = ()
    """In a study, the image counts of the runs that its folder of cells already held."""

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        parser.add_argument("--out", type=str | None, help="The run's folder. By default runs/ATTACK-HASH.")
        parser.add_argument("--save_images", type=bool, default=False, help="Write the last step's images as PNG.")
        parser.link_arguments("seed_everything", "model.seed", lambda seed: 0 if isinstance(seed, bool) else seed)

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        trainer = super().instantiate_trainer(**kwargs)
        if trainer.precision != "32-true":
            raise InputError("Victims are always scored in float32. For the surrogate, set model.precision instead.")
        if trainer.progress_bar_callback:
            others = [callback for callback in trainer.callbacks if callback is not trainer.progress_bar_callback]  # type: ignore[attr-defined]
            trainer.callbacks = [*others, StepProgress(self.model)]  # type: ignore[attr-defined]
        return trainer

    def work(self, parent: Path | None) -> Path:
        options, module = self.options, self.model
        # Before any other process starts, so that a mistake is reported once and a download happens once.
        module.prepare(self.datamodule, self.trainer.strategy.root_device)
        name = self._name(module.settings)
        out = Path(options.out).expanduser() if options.out else (parent or Path("runs")) / name
        writer = RunWriter(
            out,
            module,
            self.datamodule,
            config=self.config_yaml(out=str(out)),
            save_images=options.save_images,
            shorter=None if RunFolder(out).finished else self._shorter(out.parent),
        )
        writer.folder.check(writer.settings)
        trainer, folder = self.trainer, writer.folder
        if not folder.finished or folder.chunks.exists() or trainer.world_size > 1:
            if trainer.is_global_zero and parent is None:
                print(module.plan, flush=True)
            trainer.callbacks.append(writer)  # type: ignore[attr-defined]
            trainer.predict(module, datamodule=self.datamodule, return_predictions=False)
        if trainer.is_global_zero and folder.finished:
            mode: tracking.Mode = "disabled" if tracking.has_logged(options.wandb, out) else options.wandb
            log_run(folder, mode, options.wandb_group, trainer.loggers)
        elif trainer.is_global_zero:
            print(f"{out} is unfinished, as the Trainer's limits left chunks out. Run again without them to finish it.")
        return out

    def _name(self, settings: dict[str, Any]) -> str:
        return re.sub(r"[^\w-]+", "_", settings["attack"]) + "-" + digest([settings, self.options.save_images])[:10]

    def _shorter(self, parent: Path) -> RunFolder | None:
        """The longest finished run in `parent` that is this one on fewer whole chunks."""
        data = self.datamodule
        whole = () if self.options.save_images else range(0, len(data.to_attack.images), data.batch_size)
        counts = sorted((count for count in self.earlier_counts if count in whole), reverse=True)
        folders = (RunFolder(parent / self._name(self.model.settings_for(count))) for count in counts)
        return next((folder for folder in folders if folder.finished), None)

    def show(self, out: Path) -> None:
        if self.trainer.is_global_zero and RunFolder(out).finished:
            print_tables(transfer_tables(load_results(out)))
            print(f"Records: {out}")
