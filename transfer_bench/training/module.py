"""The LightningModule behind `lightning fit`."""

import math
from dataclasses import asdict
from typing import Any, Literal

import torch
from lightning import LightningModule
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import TensorDataset
from torchmetrics.classification import MulticlassAccuracy

from ..attacks.api import own_autograd
from ..attacks.plan import Plan
from ..catalog import ARCHITECTURES
from ..data.module import ImageData
from ..errors import InputError, blaming
from ..models import architectures
from ..models.classifier import Classifier, in_eval_mode
from ..models.loading import load_model
from ..models.surrogate import Surrogate
from ..plugins import own_code
from ..seeding import derive, generator
from .muon import Muon

WARM_UP = 0.05
"""The share of the steps over which the learning rate rises to its peak."""


def augment(images: Tensor, shift: int, flip: bool, rng: torch.Generator) -> Tensor:
    """Shift each image by up to `shift` pixels over black and mirror half of them, all in one gather."""
    count, _, height, width = images.shape
    top, left = torch.randint(2 * shift + 1, (2, count, 1), generator=rng)
    rows, columns = top + torch.arange(height), left + torch.arange(width)
    if flip:
        columns = torch.where(torch.rand(count, 1, generator=rng) < 0.5, columns.flip(1), columns)
    padded = F.pad(images, [shift] * 4).permute(0, 2, 3, 1)
    return padded[torch.arange(count)[:, None, None], rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)


class ClassifierTraining(LightningModule):
    """Trains one of the six architectures. Classes, image shape and normalisation come from the data.

    Args:
        arch: vgg19, resnet50, inception, senet, fcanet, simplevit, or the import path of your own `build`.
        width: Scales every layer's channel count; 1 is the published network.
        learning_rate: The peak rate. It warms up, then falls to zero: along a cosine, or with Muon a line.
        shift: Training images move by up to this many pixels each way.
        flip: Mirror half the training images. Leave it off for digits and text.
        attack: Train on this attack's images, made afresh on the model at every step.
        epsilon: Its L-inf budget, which grows from 0 over the first third of training.
        steps: Its steps.
        options: Its own settings.
        optimizer: Adam is the papers' choice. Muon, at a learning rate near 0.03, needs far fewer epochs.
        start_from: A checkpoint of the same network, whose weights and normalisation training starts from.
    """

    def __init__(
        self,
        arch: str = "resnet50",
        width: float = 1.0,
        learning_rate: float = 1e-3,
        shift: int = 2,
        flip: bool = False,
        attack: dict[str, Any] | str | None = None,
        epsilon: float | str | None = None,
        steps: int | None = None,
        options: dict[str, Any] | None = None,
        optimizer: Literal["adam", "muon"] = "adam",
        start_from: str | None = None,
    ) -> None:
        super().__init__()
        architectures.builder(arch)
        if not 0 < width <= 8 or not learning_rate > 0 or shift < 0:
            raise InputError("model.width must be above 0 and at most 8, learning_rate above 0, and shift 0 or more.")
        self.arch, self.width, self.learning_rate, self.shift, self.flip = arch, width, learning_rate, shift, flip
        if attack is None and (epsilon, steps, options) != (None, None, None):
            raise InputError("model.epsilon, steps and options belong to adversarial training: set model.attack too.")
        self.plan = (
            None if attack is None else Plan(attack, options or {}, epsilon=epsilon, steps=steps, rounding=False)
        )
        self.surrogate: Surrogate | None = None
        self.optimizer, self.start_from = optimizer, start_from
        self.origin: dict[str, str] = {}

    def setup(self, stage: str) -> None:
        if not hasattr(self, "classifier"):
            self.build_for(self.trainer.datamodule)  # type: ignore[attr-defined]

    def build_for(self, data: ImageData) -> None:
        channels, height, width = data.to_learn.shape
        self.blueprint = architectures.Blueprint(self.arch, self.width, data.class_count, channels, (height, width))
        pixels = data.batches["train"].tensors[0]
        std, mean = torch.std_mean(pixels[:: math.ceil(pixels.numel() / 2e7)] / 255, dim=(0, 2, 3))
        self.classifier = Classifier(
            architectures.build(self.blueprint),
            mean=mean.round(decimals=3),
            std=std.round(decimals=3).clamp_min(0.01),
            class_names=data.to_learn.images.class_names,
        ).to(memory_format=torch.channels_last)
        if self.start_from:
            self._take_weights(self.start_from)
        self.train_accuracy = MulticlassAccuracy(data.class_count, average="micro", validate_args=False)
        self.val_accuracy = self.train_accuracy.clone()

    def _take_weights(self, path: str) -> None:
        own = self.classifier
        earlier = load_model(path, architecture=None if self.arch in ARCHITECTURES else self.arch)
        if earlier.class_names != own.class_names or earlier.mean.shape != own.mean.shape:
            raise InputError(f"{path} was trained on other classes or colour channels than this data has.")
        with blaming(f"{path} is not a {self.arch} of width {self.width:g} for these images"):
            own.module.load_state_dict(earlier.module.state_dict())
        own.mean, own.std, self.origin = earlier.mean, earlier.std, {"start_from": earlier.weights_sha256()}

    def settings(self) -> dict[str, Any]:
        own = {"learning_rate": self.learning_rate, "shift": self.shift, "flip": self.flip}
        return (
            asdict(self.blueprint)
            | own
            | self.origin
            | own_code(self.classifier.modules())
            | ({"optimizer": self.optimizer} if self.optimizer != "adam" else {})
            | ({"adversary": self.plan.describe()} if self.plan else {})
        )

    def attacked(self, plan: Plan, pixels: Tensor, labels: Tensor) -> Tensor:
        """At the full budget from the start, small networks often settle on guessing one class."""
        strength = min(1.0, 3 * (self.global_step + 1) / self.trainer.estimated_stepping_batches)
        with in_eval_mode(self.classifier), own_autograd(self.device):
            images = pixels / 255
            if self.surrogate is None:
                self.surrogate = Surrogate(self.classifier, images, None)
                plan.check_models([self.surrogate], images)
            job = plan.job(
                images,
                labels,
                None,
                [self.surrogate],
                [],
                derive(torch.initial_seed(), self.global_rank),
                self.global_step,
            )
            return 255 * plan.threat.apply(images, strength * plan.final(job))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.classifier((pixels / 255).to(self.dtype, memory_format=torch.channels_last))

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        pixels, labels = batch
        rng = generator(torch.initial_seed(), "augment", self.global_step, self.global_rank)
        pixels = augment(pixels, self.shift, self.flip, rng)
        logits = self(self.attacked(self.plan, pixels, labels) if self.plan else pixels)
        loss = F.cross_entropy(logits, labels)
        self.train_accuracy.update(logits.argmax(1), labels)
        self.log("train/loss", loss, prog_bar=True)
        self.log("train/accuracy", self.train_accuracy, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch: tuple[Tensor, Tensor]) -> None:
        pixels, labels = batch
        self.val_accuracy.update(self(pixels).argmax(1), labels)
        self.log("validation/accuracy", self.val_accuracy, prog_bar=True, batch_size=len(labels))

    def configure_optimizers(self) -> Any:
        steps = self.trainer.estimated_stepping_batches
        if not math.isfinite(steps):
            raise InputError("Set trainer.max_epochs or trainer.max_steps: the learning rate is planned over them.")
        fused = self.device.type in ("cpu", "cuda") and not self.trainer.gradient_clip_val
        optimizer = (
            Muon(self, self.learning_rate, fused)
            if self.optimizer == "muon"
            else torch.optim.Adam(self.parameters(), self.learning_rate, fused=fused)
        )

        def factor(step: int) -> float:
            done = step / max(1, steps)
            falling = 1 - done if self.optimizer == "muon" else (1 + math.cos(math.pi * done)) / 2
            return min((step + 1) / max(1, WARM_UP * steps), falling)

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    @torch.no_grad()
    def count_correct(self, data: TensorDataset, batch_size: int) -> int:
        """Over every image once, on this process alone."""
        pixels, labels = data.tensors
        with in_eval_mode(self):
            guesses = [self(batch.to(self.device)).argmax(1).cpu() for batch in pixels.split(batch_size)]
        return int((torch.cat(guesses) == labels).sum())
