"""A progress bar that counts attack steps, since one chunk can take many minutes."""

from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from ..data.module import ImageData
from .module import TransferEvaluation


class StepProgress(ProgressBar):
    """Follows rank 0, whose share of the chunks is the largest."""

    def __init__(self, module: TransferEvaluation) -> None:
        super().__init__()
        self.module, self.enabled = module, True
        self.bar: Any = None

    def enable(self) -> None:
        self.enabled = True

    def disable(self) -> None:
        self.enabled = False

    def on_predict_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        data: ImageData = trainer.datamodule  # type: ignore[attr-defined]
        images = sum(len(data.rows(index)) for index in data.own_chunks())
        self.bar = tqdm(
            total=images * self.module.plan.steps,
            desc=self.module.plan.name,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left",
            disable=not (self.enabled and images),
            smoothing=0.02,
            mininterval=0.5,
            leave=False,
        )
        self.module.on_step = self.bar.update

    def on_predict_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar.close()
        self.module.on_step = None
