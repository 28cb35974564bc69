"""`fit`, `predict`, scoring and start-up."""

import contextlib
import copy
import io
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

import transfer_bench as tb
from transfer_bench.cli import run_command
from transfer_bench.cli.fit import FitCLI
from transfer_bench.data.module import ImageData
from transfer_bench.hardware import true_float32
from transfer_bench.models import architectures
from transfer_bench.models.inference import logits_of

from .attacks import RESNET, SMALL
from .peers import USUAL_BATCH
from .timing import Bench, Row, Work, ratios, spread

TRAINING_DATA: dict[str, Any] = {"source": "mnist-sample", "size": 32, "channels": 3, "batch_size": 128}
TRAINING_STEPS = 5
WARM_UP = {"cpu": 1, "cuda": 30}


class StepTimes(Callback):
    """From the end of the warm-up to the end of the last, data loading included."""

    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        if trainer.global_step in (WARM_UP[module.device.type], trainer.max_steps):
            outputs["loss"].item()  # which waits for a GPU
            self.ends.append(time.perf_counter())

    @property
    def seconds(self) -> float:
        return self.ends[-1] - self.ends[0]


class PlainTraining(LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = architectures.build(architectures.Blueprint("resnet50", 0.25, 10, 3, (32, 32)))

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        return nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def configure_optimizers(self) -> Any:
        return torch.optim.Adam(self.parameters())


class PlainImages(Dataset):
    def __init__(self, pixels: Tensor, labels: Tensor) -> None:
        self.images, self.labels = [v2.functional.to_pil_image(image) for image in pixels], labels
        crop_and_flip = [v2.RandomCrop(32, 4), v2.RandomHorizontalFlip()]
        to_tensor = [v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.25] * 3)]
        self.transform = v2.Compose(crop_and_flip + to_tensor)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        return self.transform(self.images[index]), self.labels[index]


def _fit_lead(bench: Bench) -> list[float]:
    trainer = {
        "max_steps": WARM_UP[bench.device.type] + TRAINING_STEPS * bench.scale,
        "accelerator": bench.device.type,
        "devices": 1,
    }
    trainer |= {"enable_progress_bar": False, "limit_val_batches": 0, "max_epochs": -1}
    model = {"arch": "resnet50", "width": 0.25, "shift": 4, "flip": True}
    own = trainer | (
        {} if bench.precision == "auto" else {"precision": {"32": 32, "bf16": "bf16-mixed"}[bench.precision]}
    )
    data, leads = ImageData(**TRAINING_DATA), []
    loader = DataLoader(PlainImages(*data.batches["train"].tensors), data.batch_size, shuffle=True)
    for _ in range(bench.rounds):
        command = FitCLI({"subcommand": "fit", "fit": {"data": TRAINING_DATA, "model": model, "trainer": own}})
        command.trainer.callbacks.append(ours := StepTimes())
        command.trainer.fit(command.model, datamodule=data)
        quiet = {"logger": False, "enable_checkpointing": False, "enable_model_summary": False}
        Trainer(callbacks=[theirs := StepTimes()], **trainer, **quiet).fit(PlainTraining(), loader)
        leads.append(theirs.seconds / ours.seconds)
    return leads


def _predict_against_python(bench: Bench, reference: str, victim: str, side: int) -> dict[str, list[float]]:
    """Both read the same files, load the same models and classify the same images."""
    data: dict[str, Any] = {"source": bench.source, "limit": 200, "size": side, "batch_size": 50}
    flags = [f"--data.{key}={value}" for key, value in data.items()]
    flags += ["--model.attack=mi", f"--model.surrogate={reference}", f"--model.victims={victim}", "--wandb=disabled"]
    flags += [f"--model.precision={bench.precision}", f"--trainer.accelerator={bench.device.type}"]
    flags += ["--model.check_accuracy=false", "--trainer.devices=1", "--trainer.enable_progress_bar=false"]

    def command(*more: str) -> None:
        with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
            run_command(["predict", *flags, *more, f"--out={out}/run"])

    def python() -> None:
        models, chunks = [tb.load_model(name).to(bench.device) for name in (reference, victim)], ImageData(**data)
        for rows in map(chunks.rows, range(chunks.chunk_count)):
            images = chunks.to_attack.images.floats(rows, bench.device)
            labels = chunks.to_attack.images.labels[rows.start : rows.stop]
            adversarial = tb.attack("mi", models[0], images, labels, precision=bench.precision)
            logits_of(models[0], images)
            logits_of(models[1], torch.cat([images, adversarial])).argmax(1).tolist()

    command("--data.limit=2")
    return bench.race({"command": command, "python": python})


@torch.no_grad()
def _plain_logits(model: nn.Module, images: Tensor) -> None:
    with true_float32():
        for batch in images.split(USUAL_BATCH):
            model(batch)


def _program(*words: str) -> Work:
    return partial(subprocess.run, [sys.executable, "-m", "transfer_bench", *words], check=True, capture_output=True)


def commands(bench: Bench) -> Iterator[Row]:
    """`fit`, `predict`, scoring and start-up."""
    yield ["Work", "Measure", "Result"]
    yield ["`fit`, quarter-width ResNet-50", "Lead over plain Lightning and torchvision", spread(_fit_lead(bench))]

    seconds = _predict_against_python(bench, "timm/resnet18.a1_in1k", "timm/densenet121.tv_in1k", 96)
    more = (100 * (ratio - 1) for ratio in ratios(seconds["command"], seconds["python"]))
    work = f"`predict`: MI, ResNet-18, 200 images of 96 px, 10 steps, in {statistics.median(seconds['command']):.0f} s"
    yield [work, "Percent more than `tb.attack` and scoring, after imports", spread(more, ".1f")]

    for title, reference, side, count in (
        ("ResNet-50", RESNET, 224, 32),
        ("quarter-width Inception", SMALL.format("inception"), 32, 256),
    ):
        model, (images, _) = tb.load_model(reference).to(bench.device), bench.images(count * bench.scale, side)
        works = {
            "ours": partial(logits_of, model, images),
            "plain": partial(_plain_logits, copy.deepcopy(model), images),
        }
        works["ours"]()
        seconds = bench.race(works)
        yield [f"Scoring, {title}", "Lead over plain batches of 32", spread(ratios(seconds["plain"], seconds["ours"]))]

    def one_image() -> None:
        with tempfile.TemporaryDirectory() as out:
            flags = f"--data.limit=1 --data.size=224 --model.attack=mi --model.surrogate={RESNET}".split()
            _program("predict", f"--data.source={bench.source}", *flags, f"--out={out}/run")()

    starts = {"`--help`": _program("--help"), "`list`": _program("list")}
    for name, own in bench.race(starts | {"`predict`: MI, ResNet-50, one image": one_image}).items():
        yield [name, "Seconds from start to exit", spread(own)]
