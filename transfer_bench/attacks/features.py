"""Objectives on a layer's output."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from ..errors import InputError
from ..models.surrogate import Surrogate
from .job import Job
from .parts import Amount, Layer, Objective, Seen


class BranchSimilarity(Objective):
    """SU: the cosine between the features of an image's two branches, averaged over the surrogates."""

    weight: Amount = 1e-3
    layer: Layer = 3

    def layers(self, model: Surrogate) -> list[str]:
        return [model.classifier.layer_name(self.layer)]

    def bind(self, job: Job) -> Callable[[Seen], Tensor]:
        names = [self.layers(model)[0] for model in job.surrogates]

        def score(seen: Seen) -> Tensor:
            if seen.piece.branches != 2:
                raise InputError("BranchSimilarity compares two branches, so its attack needs exactly two canvases.")
            pairs = [trace.features[name].float().flatten(1) for trace, name in zip(seen.traces, names, strict=True)]
            return self.weight * torch.stack([F.cosine_similarity(rows[0::2], rows[1::2]) for rows in pairs]).mean(0)

        return score
