"""What the cells of a study would otherwise each work out again."""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from ..models.classifier import Classifier, InputSize
from ..models.loading import ModelSpec, load_model
from ..models.surrogate import Surrogate
from ..models.tuning import Precision

TUNED_COPIES = 6
"""How many tuned surrogates are kept. Each is several times the size of its model."""


class Store:
    """Loaded models with their hashes, tuned surrogates, and clean predictions."""

    def __init__(self) -> None:
        self.sha256: dict[Classifier, str] = {}
        self._models: dict[Hashable, Classifier] = {}
        self._surrogates: dict[Hashable, Surrogate] = {}
        self._predictions: dict[Hashable, list[int]] = {}

    def model(self, spec: ModelSpec, input_size: InputSize, device: torch.device) -> Classifier:
        key = spec.model_dump_json(), input_size
        if key not in self._models:
            model = self._models[key] = load_model(spec.model_dump(), input_size=spec.input_size or input_size)
            self.sha256[model] = model.float().requires_grad_(False).weights_sha256()
        return self._models[key].to(device)

    def surrogate(self, model: Classifier, example: Tensor, precision: Precision) -> Surrogate:
        key = model, example.shape, example.device, precision
        kept = self._surrogates.pop(key, None)
        # One that an attack has unfolded would round differently from a fresh one.
        self._surrogates[key] = kept if kept and not kept.unfolded else Surrogate(model, example, precision)
        if len(self._surrogates) > TUNED_COPIES:
            del self._surrogates[next(iter(self._surrogates))]
        return self._surrogates[key]

    def predictions(self, model: Classifier, images: Hashable, predict: Callable[[], Tensor]) -> list[int]:
        """The model's classes for the clean images that `images` identifies."""
        if (model, images) not in self._predictions:
            self._predictions[model, images] = predict().tolist()
        return self._predictions[model, images]
