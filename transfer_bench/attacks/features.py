"""Objectives on a layer's output."""

from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import InputError
from ..models.surrogate import Surrogate
from .gradcam import cam_layer, clean_cam, grad_cam
from .job import Job, gradient_of
from .objectives import pick
from .parts import Amount, Count, Layer, Objective, Seen, Share
from .threat import divide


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


class CamDistance(Objective):
    """ATA: the squared distance between the Grad-CAM maps of the attacked and the clean image.

    Both are divided by the clean map's peak. With `fused`, the distance is averaged over the helpers' maps too.
    """

    targeted: ClassVar[bool | None] = False

    weight: Amount = 1.0
    layer: Layer | None = None
    fused: bool = False

    def helper_counts(self) -> range:
        return range(1, 17) if self.fused else range(1)

    def setup_cost(self) -> int:
        return 1

    def layers(self, model: Surrogate) -> list[str]:
        return [cam_layer(model, self.layer)]

    def bind(self, job: Job) -> Callable[[Seen], Tensor]:
        helpers = job.helpers if self.fused else []
        models = [
            (model, self.layers(model)[0], clean_cam(job, model, self.layer)) for model in (*job.surrogates, *helpers)
        ]

        def score(seen: Seen) -> Tensor:
            piece, distances = seen.piece, []
            traces = seen.traces + [helper.trace(seen.inputs, self.layers(helper)) for helper in helpers]
            for (model, layer, maps), trace in zip(models, traces, strict=True):
                clean, now = piece.per_row(maps), grad_cam(model, trace, layer, piece.per_row(job.labels))
                peak = clean.amax((1, 2, 3), keepdim=True)
                distances.append(((now - clean) / torch.where(peak > 0, peak, 1)).square().sum((1, 2, 3)))
            return self.weight * piece.per_image(torch.stack(distances).mean(0))

        return score


class FeatureImportance(Objective):
    """FIA and RPA: minus the features, weighted by the label's logit gradient summed over masked copies.

    FIA zeroes single values. RPA, given `sides`, dims square patches of those sides in turn.
    """

    targeted: ClassVar[bool | None] = False
    reads_logits: ClassVar[bool] = False

    layer: Layer | None = None
    copies: Count = 30
    keep: Share = 0.7
    sides: list[Count] = []

    def layers(self, model: Surrogate) -> list[str]:
        default = "Mixed_5b" if "Mixed_5d" in model.classifier.stages else 2
        return [model.classifier.layer_name(default if self.layer is None else self.layer)]

    def setup_cost(self) -> int:
        return self.copies

    def mask(self, job: Job, copy: int) -> Tensor:
        shape = job.images.shape
        if not self.sides:
            return job.uniform(shape) < self.keep
        side = self.sides[copy % len(self.sides)]
        draws = job.uniform((*shape[:2], shape[2] // side, shape[3] // side))
        ranks = draws.flatten(1).argsort(1).view_as(draws)
        chosen = (
            (ranks < round((1 - self.keep) * ranks[0].numel())).repeat_interleave(side, 2).repeat_interleave(side, 3)
        )
        return torch.where(F.pad(chosen, (0, shape[3] % side, 0, shape[2] % side)), job.uniform(shape), 1)

    @torch.enable_grad()
    def importance(self, job: Job, model: Surrogate) -> Tensor:
        [layer], total = self.layers(model), job.images.new_zeros(())
        for copy in range(self.copies):
            masked, gradients = job.images * self.mask(job, copy), []
            for piece in job.pieces(masked, [model]):
                trace = model.trace(masked[piece.rows].requires_grad_(), [layer])
                gradients.append(gradient_of(pick(trace.logits, job.labels[piece.images]), trace.features[layer]))
            total = total + torch.cat(gradients).float().flatten(1)
        return divide(total, total.norm(dim=1, keepdim=True))

    def bind(self, job: Job) -> Callable[[Seen], Tensor]:
        weights = [(self.layers(model)[0], self.importance(job, model)) for model in job.surrogates]

        def score(seen: Seen) -> Tensor:
            sums = [
                (seen.piece.per_row(weight) * trace.features[layer].flatten(1)).sum(1)
                for (layer, weight), trace in zip(weights, seen.traces, strict=True)
            ]
            return -seen.piece.per_image(torch.stack(sums).mean(0))

        return score


class FeatureDistance(Objective):
    """TAP: how far the signed square roots of every top-level layer's and block's output are from the clean image's."""

    targeted: ClassVar[bool | None] = False

    weight: Amount = 0.005

    def setup_cost(self) -> int:
        return 1

    def layers(self, model: Surrogate) -> list[str]:
        network = model.classifier.module
        stages = {name for name in model.classifier.stages if isinstance(network.get_submodule(name), nn.Sequential)}
        chosen = {"", *stages}
        return [
            name for name in model.layers_run if name in model.classifier.stages or name.rpartition(".")[0] in chosen
        ]

    def bind(self, job: Job) -> Callable[[Seen], Tensor]:
        def roots(features: Tensor) -> Tensor:
            features = features.float().flatten(1)
            return features.sign() * (features.abs() + 1e-12).sqrt()

        @torch.no_grad()
        def clean_roots(model: Surrogate) -> dict[str, Tensor]:
            names = self.layers(model)
            pieces = [model.trace(job.images[piece.rows], names).features for piece in job.pieces(job.images)]
            return {name: torch.cat([roots(features.pop(name)) for features in pieces]) for name in names}

        cleans = [clean_roots(model) for model in job.surrogates]

        def score(seen: Seen) -> Tensor:
            distances = [
                (roots(trace.features[name]) - seen.piece.per_row(values)).square().sum(1)
                for clean, trace in zip(cleans, seen.traces, strict=True)
                for name, values in clean.items()
            ]
            return self.weight * seen.piece.per_image(torch.stack(distances).sum(0)) / len(cleans)

        return score


class LowFrequency(Objective):
    """TAP's term on the perturbation itself: the summed magnitude of its 3x3 block means."""

    weight: Amount = 0.01

    def bind(self, job: Job) -> Callable[[Seen], Tensor]:
        return lambda seen: self.weight * F.avg_pool2d(seen.delta, 3).abs().sum((1, 2, 3))
