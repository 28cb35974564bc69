"""The models of one run, loaded, checked against the data and each other, and put on the device."""

from collections.abc import Sequence
from typing import Any

import torch
from scipy.stats import binom
from torch import Tensor

from ..attacks.api import shared_class_count
from ..data.imageset import ImageSet
from ..errors import InputError
from ..models.classifier import Classifier, InputSize
from ..models.loading import ModelSpec, load_model
from ..models.surrogate import Surrogate, checked_logits
from ..models.tuning import Precision

SCORING_PIXELS = {"cpu": 200_000, "cuda": 6_000_000}
"""How many pixels go through a victim at once."""


@torch.no_grad()
def logits_of(model: Classifier, images: Tensor) -> Tensor:
    """Plain float32 logits, computed in pieces."""
    height, width = model.input_size or images.shape[2:]
    size = max(1, SCORING_PIXELS.get(images.device.type, SCORING_PIXELS["cpu"]) // (height * width))
    cudnn = torch.backends.cudnn
    with cudnn.flags(enabled=cudnn.enabled, benchmark=cudnn.benchmark, deterministic=cudnn.deterministic, allow_tf32=False):
        return torch.cat([checked_logits(model, piece) for piece in images.contiguous().split(size)])


class Lineup:
    """Each model is loaded once, whatever roles it has. `sources` are the surrogates as loaded, not tuned."""

    def __init__(
        self,
        surrogates: Sequence[ModelSpec],
        helpers: Sequence[ModelSpec],
        victims: Sequence[ModelSpec],
        input_size: InputSize,
        precision: Precision,
        example: Tensor,
    ) -> None:
        self.models: dict[str, Classifier] = {}
        for spec in (*surrogates, *helpers, *victims):
            if spec.label not in self.models:
                model = load_model(spec.model_dump(), input_size=spec.input_size or input_size)
                self.models[spec.label] = model.to(example.device, torch.float32).requires_grad_(False)
        self.sources, self.helper_sources, self.victims = (
            [self.models[spec.label] for spec in role] for role in (surrogates, helpers, victims)
        )
        self.sha256 = {name: model.weights_sha256() for name, model in self.models.items()}
        self.touched = {self.sha256[model.name] for model in self.sources + self.helper_sources}
        self.classes = shared_class_count({name: logits_of(m, example).shape[1] for name, m in self.models.items()})
        self.class_names = self._shared_class_names()
        self.surrogates = [Surrogate(model, example, precision) for model in self.sources]
        self.helpers = [Surrogate(model, example, precision) for model in self.helper_sources]

    def _shared_class_names(self) -> list[str] | None:
        named = [model for model in self.models.values() if model.class_names]
        for model in named:
            names, first = model.class_names or [], named[0].class_names or []
            if len(names) != self.classes:
                raise InputError(f"{model.name} has {self.classes} classes but {len(names)} class_names.")
            if names != first and sorted(names) == sorted(first):
                raise InputError(f"{model.name} and {named[0].name} have the same classes in different orders.")
        return named[0].class_names if named else None

    def check_accuracy(self, images: ImageSet, labels: Tensor, device: torch.device) -> None:
        """Stop if a model is near chance on clean images, since any attack would then seem to succeed."""
        chance = 1 / self.classes
        for model in self.models.values():
            right, seen = 0, 0
            for rows in torch.arange(min(64, len(images))).split(8):
                guesses = logits_of(model, images.stack(rows.tolist()).to(device) / 255).argmax(1).cpu()
                right, seen = right + int((guesses == labels[rows]).sum()), seen + len(rows)
                if binom.sf(right - 1, seen, chance) < 1e-4:  # plainly better than guessing
                    break
            else:
                near_chance = right / seen <= chance + 0.1 * (1 - chance)
                if near_chance and binom.cdf(right, seen, (1 + chance) / 2) < 0.02:
                    raise InputError(
                        f"{model.name} gets {right} of {seen} clean images right, which is near chance. Likely causes:"
                        " labels that count from 1 (data.first_label), another class order, a wrong mean, std or input"
                        " size, or untrained weights. To go on anyway, set model.check_accuracy to false."
                    )

    def describe(self) -> dict[str, Any]:
        """Each role's models by name, and all that decides what each computes."""
        models = {
            name: {
                "sha256": self.sha256[name],
                "mean": [round(value, 6) for value in model.mean.flatten().tolist()],
                "std": [round(value, 6) for value in model.std.flatten().tolist()],
                "input_size": model.input_size,
                "stages": model.stages,
            }
            for name, model in self.models.items()
        }
        roles = {"surrogates": self.sources, "helpers": self.helper_sources, "victims": self.victims}
        names = {role: [model.name for model in members] for role, members in roles.items()}
        return names | {"models": models, "precision": [model.precision for model in self.surrogates + self.helpers]}
