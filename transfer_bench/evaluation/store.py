"""What the cells of a study would otherwise each work out again."""

from collections.abc import Callable, Hashable
from operator import attrgetter

import torch
from cachetools import LRUCache
from torch import Tensor

from ..attacks.sharing import Kept
from ..models.classifier import Classifier, InputSize
from ..models.loading import ModelSpec, load_model
from ..models.surrogate import Surrogate
from ..models.tuning import Precision

TUNED_COPIES = 6
"""How many tuned surrogates are kept. Each is several times the size of its model."""
LOGIT_BYTES, KEPT_BYTES = 1 << 27, 1 << 30
"""How much is kept of the clean logits, and of the clean maps and one-step gradients."""


def _logit_bytes(logits: Tensor) -> int:
    return min(logits.nbytes, LOGIT_BYTES)  # the latest always fits


class Store:
    """Loaded models with their hashes, tuned surrogates, and clean logits. A study also keeps attacks' shared work."""

    def __init__(self, *, study: bool = False) -> None:
        self.kept = LRUCache[Hashable, Kept](KEPT_BYTES, attrgetter("value.nbytes")) if study else None
        self.sha256: dict[Classifier, str] = {}
        self._models: dict[Hashable, Classifier] = {}
        self._surrogates = LRUCache[Hashable, Surrogate](TUNED_COPIES)
        self._logits = LRUCache[Hashable, Tensor](LOGIT_BYTES, _logit_bytes)

    def model(self, spec: ModelSpec, input_size: InputSize, device: torch.device) -> Classifier:
        key = spec.model_dump_json(), input_size
        if key not in self._models:
            model = self._models[key] = load_model(spec.model_dump(), input_size=spec.input_size or input_size)
            self.sha256[model] = model.float().requires_grad_(False).weights_sha256()
        return self._models[key].to(device)

    def surrogate(self, model: Classifier, example: Tensor, precision: Precision) -> Surrogate:
        key = model, example.shape, example.device, precision
        if key not in self._surrogates:
            self._surrogates[key] = Surrogate(model, example, precision)
        return self._surrogates[key].refreshed()

    def logits(self, model: Classifier, images: Hashable, compute: Callable[[], Tensor]) -> Tensor:
        """The model's logits for the clean images that `images` identifies."""
        if (model, images) not in self._logits:
            self._logits[model, images] = compute()
        return self._logits[model, images]
