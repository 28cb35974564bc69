"""Keeps a training run resumable, and writes its checkpoint only once it has finished."""

import json
from pathlib import Path
from typing import Any

import torch
from filelock import BaseFileLock
from lightning import Callback, LightningModule, Trainer

from .. import team, tracking
from ..data.module import ImageData
from ..errors import InputError, differences
from ..files import write_text
from ..hardware import device_name
from ..models import checkpoint
from .module import ClassifierTraining


class CheckpointWriter(Callback):
    """Writes the finished model to `path`. Progress, the config and the W&B run live beside it, in `NAME.fit/`."""

    def __init__(
        self,
        path: Path,
        model: ClassifierTraining,
        data: ImageData,
        settings: dict[str, Any],
        config: str,
        wandb: tracking.Mode,
        group: str | None,
    ) -> None:
        self.path, self.model, self.data, self.settings, self.config = path, model, data, settings, config
        self.wandb, self.group, self.half = wandb, group, settings["half"]
        self.folder = path.with_suffix(".fit")
        self.progress = self.folder / "last.ckpt"
        self.lock: BaseFileLock | None = None

    def already_trained(self) -> bool:
        """Whether `path` holds the result of these very settings. Any other file there is never overwritten."""
        if self.path.exists():
            self._refuse_other(checkpoint.read(self.path)["training"]["settings"], self.path)
        return self.path.exists()

    def _refuse_other(self, settings: dict[str, Any], holder: Path) -> None:
        if changed := differences(settings, self.settings):
            raise InputError(f"{holder} holds other training: {'; '.join(changed)}. Delete it or choose another --out.")

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        team.leader_does(self._open)
        stored = self.folder / "settings.json"
        if not all(team.gather(stored.exists() and json.loads(stored.read_text()) == self.settings)):
            raise InputError(
                f"Some processes do not see this run in {self.folder}. All need that folder, and the same data."
            )
        if self.wandb != "disabled":
            logger = tracking.start(self.wandb, self.folder, self.path.stem, "fit", self.group, self.settings)
            trainer.loggers = [*trainer.loggers, logger]

    def _open(self) -> None:
        self.lock = team.sole_writer(self.folder)
        if self.progress.exists():
            self._refuse_other(json.loads((self.folder / "settings.json").read_text()), self.folder)
        write_text(self.folder / "settings.json", json.dumps(self.settings, indent=2))
        write_text(self.folder / "config.yaml", self.config)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        team.exit_on_sigterm()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _ = trainer.callback_metrics  # a collective, which rank 0's progress bar has entered and the others must join
        last = trainer.current_epoch + 1 == trainer.max_epochs or trainer.global_step == trainer.max_steps
        if last or trainer.should_stop:  # a run resumed with nothing left to do would never reach `on_train_end`
            return
        scratch = self.progress.with_suffix(".part")
        trainer.save_checkpoint(scratch, weights_only=False)
        if trainer.is_global_zero:
            scratch.replace(self.progress)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        team.leader_does(lambda: self._finish(trainer))

    def _finish(self, trainer: Trainer) -> None:
        network = self.model.classifier
        if self.half:  # the accuracies below are those of the stored weights
            for parameter in network.parameters():
                parameter.data.copy_(parameter.data.half())
        if not all(value.isfinite().all() for value in network.state_dict().values()):
            self.progress.unlink(missing_ok=True)
            raise InputError("Training diverged: the weights are not finite. Lower model.learning_rate.")
        counts: dict[str, dict[str, int]] = {
            split: {"correct": self.model.count_correct(images, self.data.batch_size), "images": len(images)}
            for split, images in self.data.batches.items()
            if split != "train"
        }
        provenance = {"torch": str(torch.__version__), "device": device_name(self.model.device)}
        training = {"settings": self.settings, "precision": trainer.precision, **provenance, **counts}
        checkpoint.save(self.path, network, self.model.blueprint, training, half=self.half)
        self.progress.unlink(missing_ok=True)
        accuracies = {f"{split}/accuracy": n["correct"] / n["images"] for split, n in counts.items()}
        for logger in trainer.loggers:
            logger.log_metrics(accuracies, trainer.global_step)
        scores = (f"{split} accuracy {n['correct'] / n['images']:.1%} of {n['images']}" for split, n in counts.items())
        print(f"\nWrote {self.path}: {', '.join(scores)}.")

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self.lock:
            self.lock.release()
        if self.wandb != "disabled" and trainer.is_global_zero:
            trainer.loggers[-1].experiment.finish()  # type: ignore[attr-defined]

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if self.lock:
            self.lock.release()
