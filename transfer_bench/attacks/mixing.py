"""Patches that mix the clean images' features into the surrogate's forward pass."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..models.surrogate import Surrogate
from .job import Job, Piece
from .parts import Amount, Patch, Share, together


class FeatureMix(Patch):
    """CFM: now and then, blend a layer's output with what it gave for a clean image of the chunk.

    The sites are the linear layers, and the convolutions whose maps are at most a quarter as wide as the input.
    """

    unfolds: ClassVar[bool] = False
    """Blending commutes with BatchNorm, so a folded convolution may stay folded."""

    probability: Share = 0.1
    strongest: Share = 0.75

    def check(self, model: Surrogate, images: Tensor) -> None:
        if not _candidates(model):
            raise InputError(f"Feature mixing needs Conv2d or Linear layers, and finds none in {model.name}.")

    def setup_cost(self) -> int:
        return 1

    @torch.no_grad()
    def clean_features(self, job: Job, model: Surrogate) -> dict[str, Tensor]:
        widest = (model.classifier.input_size or job.images.shape)[-1] // 4
        outputs, pieces = defaultdict(list), list(job.pieces(job.images, [model]))

        def keep(name: str, linear: bool, output: Tensor) -> Tensor:
            if linear or output.shape[-1] <= widest:
                outputs[name].append(output.clone())
            return output

        sites = _candidates(model)
        with together(model.rewrite(name, partial(keep, name, sites[name]), unfold=self.unfolds) for name in sites):
            for piece in pieces:
                model(job.images[piece.rows])
        # A layer that runs twice, or on windows of an image, has no one output for each image.
        once = [name for name in sites if len(outputs[name]) == len(pieces)]
        whole = {name: torch.cat(outputs.pop(name)) for name in once}
        return {name: values for name, values in whole.items() if len(values) == len(job.images)}

    def before_mixing(self, job: Job) -> Callable[[str, Piece, bool, Tensor], Tensor]:
        """From a site's name, the piece, whether the site fires, and its output, to what gets blended."""
        return lambda name, piece, fires, features: features

    def bind(self, job: Job, model: Surrogate) -> Callable[[Piece], AbstractContextManager[Any]]:
        clean, prepared, count = self.clean_features(job, model), self.before_mixing(job), len(job.images)

        def draw() -> dict[str, tuple[Tensor, Tensor]]:
            """Each firing site's partners, and its shares for each image and channel."""
            return {
                name: (job.uniform([count]).argsort(), job.uniform(values.shape[:2], 0, self.strongest))
                for name, values in clean.items()
                if job.random.random() < self.probability
            }

        def mix(name: str, piece: Piece, features: Tensor) -> Tensor:
            if features.shape[1:] != clean[name].shape[1:]:
                raise InputError("Feature mixing needs views that keep the images' size, such as SameSizeDiverse.")
            firing = piece.once(draw)
            features = prepared(name, piece, name in firing, features)
            if name not in firing:
                return features
            partners, shares = map(piece.per_row, firing[name])
            shares = shares.to(features.dtype).view(*shares.shape, *[1] * (features.ndim - 2))
            return torch.lerp(features, clean[name][partners], shares)

        return lambda piece: together(
            model.rewrite(name, partial(mix, name, piece), unfold=self.unfolds) for name in clean
        )


class FeatureTuning(FeatureMix):
    """FTM: CFM, after adding to each site a perturbation that learns to undo the attack.

    Its norm is `strength` times that of the site's output, and it takes a step whenever the site fires.
    """

    unfolds: ClassVar[bool] = True

    strength: Amount = 0.01

    def before_mixing(self, job: Job) -> Callable[[str, Piece, bool, Tensor], Tensor]:
        learnt: dict[tuple[str, int], Tensor] = {}

        def tuned(name: str, piece: Piece, fires: bool, features: Tensor) -> Tensor:
            key = name, piece.images.start
            if key not in learnt and not fires:  # still zero
                return features
            if key not in learnt:
                learnt[key] = torch.zeros_like(features, dtype=torch.float32)
            scale = self.strength * _norms(features.detach()) / (_norms(learnt[key]) + 1e-7)
            features = features + (scale * learnt[key]).to(features.dtype)

            def learn(gradient: Tensor) -> None:
                learnt[key].addcmul_(gradient, scale, value=-1)

            if fires and features.requires_grad:
                features.register_hook(learn)
            return features

        return tuned


def _norms(features: Tensor) -> Tensor:
    return torch.linalg.vector_norm(features, dim=tuple(range(1, features.ndim)), keepdim=True, dtype=torch.float32)


def _candidates(model: Surrogate) -> dict[str, bool]:
    """The convolutions and linear layers that run, each with whether it is linear."""
    layers = {name: model.classifier.module.get_submodule(name) for name in model.layers_run}
    return {
        name: isinstance(layer, nn.Linear) for name, layer in layers.items() if isinstance(layer, nn.Conv2d | nn.Linear)
    }
