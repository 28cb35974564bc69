"""How long a study will take on this machine, from a brief timing of each network with untrained weights."""

import time
from collections.abc import Callable

import torch
from torch import Tensor

from .attacks.job import gradient_of
from .data.module import ImageData
from .evaluation.module import TransferEvaluation
from .models.classifier import Classifier
from .models.inference import logits_of
from .models.loading import ModelSpec, untrained
from .models.surrogate import Surrogate
from .training.module import ClassifierTraining

TRAINING_COST = 2.0
"""A training step on an image, in tuned gradients: it also needs the weights' gradients, and BatchNorm."""


class Estimator:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.networks: dict[str, Classifier] = {}
        self._seconds: dict[tuple, float] = {}

    def _per_image(self, spec: ModelSpec, shape: tuple[int, int, int], *, gradient: bool) -> float:
        key = spec.label, shape, gradient
        if key not in self._seconds:
            model = (self.networks.get(spec.label) or untrained(spec)).to(self.device).eval()
            pixels = 4_000_000 if self.device.type == "cuda" else 32_000
            images = torch.rand(max(2, pixels // (shape[1] * shape[2])), *shape, device=self.device)
            if gradient:
                surrogate, images = Surrogate(model, images), images.requires_grad_()
            work = (lambda: gradient_of(surrogate(images), images)) if gradient else lambda: logits_of(model, images)
            self._seconds[key] = _time(work) / len(images)
        return self._seconds[key]

    def training(self, spec: ModelSpec, module: ClassifierTraining, data: ImageData, epochs: int) -> float:
        module.build_for(data)
        self.networks[spec.label] = module.classifier
        images = epochs * len(data.to_learn.images)
        return images * TRAINING_COST * self._per_image(spec, data.to_learn.shape, gradient=True)

    def cell(self, module: TransferEvaluation, data: ImageData) -> float:
        plan, (surrogates, helpers, victims), scanned = module.plan, module.roles, data.to_attack
        gradients = sum(self._per_image(spec, scanned.shape, gradient=True) for spec in surrogates + helpers)
        scoring = sum(self._per_image(spec, scanned.shape, gradient=False) for spec in victims)
        passes = plan.steps * plan.attack.cost() + plan.attack.total_setup_cost()
        return len(scanned.images) * (passes * gradients + len(plan.scored_steps) * scoring)


def _time(work: Callable[[], Tensor]) -> float:
    work().sum().item()  # the first call prepares kernels; `item` waits for a GPU
    started = time.perf_counter()
    work().sum().item()
    return time.perf_counter() - started


def in_words(seconds: float) -> str:
    unit, size = next(pair for pair in (("days", 86400), ("h", 3600), ("min", 60), ("s", 0)) if seconds >= 2 * pair[1])
    return f"{seconds / max(1, size):.0f} {unit}"
