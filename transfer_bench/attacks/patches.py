"""Patches that change the surrogate's forward pass."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from ..models.surrogate import Surrogate
from .job import Job, Piece
from .parts import Amount, Layer, Patch, Share


class FeatureDrop(Patch):
    """SWFD's weighted feature drop (its Eqs. 6 to 8): zero the channels that are strongest, then others at random.

    By default it acts on stage 4 of DenseNet and Inception-v3, and on stage 3 of any other network.
    """

    layer: Layer | None = None
    keep_ranked: Share = 0.7
    keep_random: Share = 0.7
    sigma: Amount = 1.3

    def _layer(self, model: Surrogate) -> str:
        stages = model.classifier.stages
        default = 4 if stages and stages[-1].endswith(("denseblock4", "Mixed_7c")) else 3
        return model.classifier.layer_name(default if self.layer is None else self.layer)

    def check(self, model: Surrogate, images: Tensor) -> None:
        model.layer(self._layer(model))

    def bind(self, job: Job, model: Surrogate) -> Callable[[Piece], AbstractContextManager[Any]]:
        layer, owner = self._layer(model), object()

        def drop(features: Tensor, piece: Piece) -> Tensor:
            means = model.classifier.as_map(features.detach()).mean((2, 3), dtype=torch.float32)
            factors = piece.draw((owner, "r"), lambda rows: job.normal((rows, means.shape[1]), 1, self.sigma))
            coins = piece.draw((owner, "b"), lambda rows: job.uniform((rows, means.shape[1])))
            keep = self.weakest(factors * means.abs()) & (coins < self.keep_random)
            return features * model.classifier.along_channels(keep, features)

        return lambda piece: model.rewrite(layer, lambda features: drop(features, piece))

    def weakest(self, weights: Tensor) -> Tensor:
        """Eq. 8: the channels whose weight is at most the k-th smallest."""
        live = weights.count_nonzero(1)[:, None]
        k = live * round(self.keep_ranked * 10**9) // 10**9 + weights.shape[1] - live  # in floats, 0.7 * 90 is below 63
        return (weights <= weights.sort(1).values.gather(1, (k - 1).clamp_min(0))) & (k > 0)
