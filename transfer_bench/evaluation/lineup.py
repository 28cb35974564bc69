"""The models of one run, loaded, checked against the data and each other, and put on the device."""

from collections.abc import Sequence
from typing import Any

import torch
from scipy.stats import binom
from torch import Tensor

from ..attacks.api import shared_class_count
from ..data.classes import reordered
from ..data.module import Scanned
from ..errors import InputError
from ..models.classifier import Classifier, InputSize
from ..models.inference import logits_of
from ..models.loading import ModelSpec
from ..models.tuning import Precision
from ..plugins import own_code
from .store import Store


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
        store: Store,
    ) -> None:
        self.store, self.specs = store, {spec.label: spec for spec in (*surrogates, *helpers, *victims)}
        self.models = {name: store.model(spec, input_size, example.device) for name, spec in self.specs.items()}
        self.sources, self.helper_sources, self.victims = (
            [self.models[spec.label] for spec in role] for role in (surrogates, helpers, victims)
        )
        self.sha256 = {name: store.sha256[model] for name, model in self.models.items()}
        self.touched = {self.sha256[model.name] for model in self.sources + self.helper_sources}
        self.classes = shared_class_count({name: logits_of(m, example).shape[1] for name, m in self.models.items()})
        self.class_names = self._shared_class_names()
        self.surrogates = [store.surrogate(model, example, precision) for model in self.sources]
        self.helpers = [store.surrogate(model, example, precision) for model in self.helper_sources]

    def _shared_class_names(self) -> list[str] | None:
        named = [model for model in self.models.values() if model.class_names]
        for model in named:
            names, first = model.class_names or [], named[0].class_names or []
            if len(names) != self.classes:
                raise InputError(f"{model.name} has {self.classes} classes but {len(names)} class_names.")
            if reordered(names, first):
                raise InputError(f"{model.name} and {named[0].name} have the same classes in different orders.")
        return named[0].class_names if named else None

    def _clean_logits(self, model: Classifier, data: Scanned, rows: range, images: Tensor) -> Tensor:
        return self.store.logits(model, (data.sha256, rows, images.device), lambda: logits_of(model, images))

    def surrogate_logits(self, data: Scanned, rows: range, images: Tensor) -> Tensor:
        """`images` are those rows of the data, clean."""
        return torch.stack([self._clean_logits(model, data, rows, images) for model in self.sources]).mean(0)

    def clean_predictions(self, data: Scanned, rows: range, images: Tensor) -> dict[str, Tensor]:
        return {model.name: self._clean_logits(model, data, rows, images).argmax(1) for model in self.victims}

    def victim_logits(self, images: Tensor) -> dict[str, Tensor]:
        return {model.name: logits_of(model, images) for model in self.victims}

    def check_accuracy(self, data: Scanned, labels: Tensor, device: torch.device) -> None:
        """Stop if a model is near chance on clean images, since any attack would then seem to succeed."""
        chance = 1 / self.classes
        for model in self.models.values():
            right, seen = 0, 0
            for start in range(0, min(64, len(labels)), 8):
                rows = range(len(labels))[start : start + 8]
                guesses = self._clean_logits(model, data, rows, data.images.floats(rows, device)).argmax(1).cpu()
                right, seen = right + int((guesses == labels[start : start + 8]).sum()), rows.stop
                if binom.sf(right - 1, seen, chance) < 1e-4:  # plainly better than guessing
                    break
            else:
                near_chance = right / seen <= chance + 0.1 * (1 - chance)
                if near_chance and binom.cdf(right, seen, (1 + chance) / 2) < 0.02:
                    raise InputError(
                        f"{model.name} gets {right} of {seen} clean images right, which is near chance. Likely causes:"
                        " labels that count from 1 (data.first_label), another class order, a wrong mean, std or input"
                        " size, or untrained weights. To go on anyway, set check_accuracy to false."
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
                "args": self.specs[name].args,
                "defences": self.specs[name].defences,
                **own_code(model.modules()),
            }
            for name, model in self.models.items()
        }
        roles = {"surrogates": self.sources, "helpers": self.helper_sources, "victims": self.victims}
        names = {role: [model.name for model in members] for role, members in roles.items()}
        return names | {"models": models, "precision": [model.precision for model in self.surrogates + self.helpers]}
