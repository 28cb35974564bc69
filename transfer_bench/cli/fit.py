"""`lightning fit`."""

import json
import re
from pathlib import Path
from typing import Any, ClassVar

import torch
from lightning import Trainer, seed_everything
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.cli import LightningArgumentParser

from ..files import digest
from ..hardware import native_bfloat16
from ..training.module import ClassifierTraining
from ..training.writer import CheckpointWriter
from .base import Command

# The Trainer's settings that decide what is learnt.
SCHEDULE = (
    "max_epochs",
    "max_steps",
    "max_time",
    "limit_train_batches",
    "accumulate_grad_batches",
    "gradient_clip_val",
)


class FitCLI(Command):
    name = "fit"
    module = ClassifierTraining
    own_defaults: ClassVar = {"num_sanity_val_steps": 0, "enable_model_summary": False}
    model: ClassifierTraining

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        parser.add_argument("--out", type=str | None, help="The checkpoint. By default checkpoints/DATA/ARCH.ckpt.")
        parser.add_argument("--half", type=bool, default=False, help="Store the weights in float16, at half the size.")
        parser.set_defaults({"data.batch_size": 128})

    def before_instantiate_classes(self) -> None:
        if self.options.trainer.max_epochs is None and self.options.trainer.max_steps < 0:
            self.options.trainer.max_epochs = 10

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        asked = self.options.trainer
        if asked.precision is None and not asked.plugins:
            on_gpu = asked.accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available()
            on_cpu = not on_gpu and asked.accelerator in ("auto", "cpu") and not torch.backends.mps.is_available()
            if (on_gpu or on_cpu) and native_bfloat16(torch.device("cuda" if on_gpu else "cpu")):
                kwargs["precision"] = "bf16-mixed"
        if asked.callbacks is None and asked.enable_progress_bar is not False:
            kwargs["callbacks"] = [TQDMProgressBar(refresh_rate=10)]
        return super().instantiate_trainer(**kwargs)

    def work(self, parent: Path | None) -> Path:
        options, data, arch = self.options, self.datamodule, re.split("[:.]", self.model.arch)[-1]
        if options.seed_everything is not False:
            seed_everything(options.seed_everything, verbose=False)
        self.model.build_for(data)
        # Everything that decides the weights, as it reads back from JSON.
        settings = {"model": self.model.settings(), "data_sha256": data.to_learn.sha256, "batch_size": data.batch_size}
        settings |= {
            "seed": options.seed_everything,
            "half": options.half,
            **{key: options.trainer[key] for key in SCHEDULE},
        }
        settings = json.loads(json.dumps(settings, default=str))
        default = (
            parent / f"{arch}-{digest(settings)[:10]}.ckpt" if parent else f"checkpoints/{data.short_name}/{arch}.ckpt"
        )
        path = Path(options.out or default).expanduser()
        if options.trainer.fast_dev_run:  # a trial, which stores nothing
            self.trainer.fit(self.model, datamodule=data)
            return path
        config = self.config_yaml(out=str(path))
        writer = CheckpointWriter(path, self.model, data, settings, config, options.wandb, options.wandb_group)
        if writer.already_trained():
            print(f"{path} is already trained with these settings.")
            return path
        self.trainer.callbacks.append(writer)  # type: ignore[attr-defined]
        resume = writer.progress if writer.progress.exists() else None
        self.trainer.fit(self.model, datamodule=data, ckpt_path=resume, weights_only=True)
        return path
