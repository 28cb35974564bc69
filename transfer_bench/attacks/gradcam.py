"""Grad-CAM (Selvaraju et al., ICCV 2017)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from ..models.surrogate import Surrogate, Trace
from .job import Job, Piece, gradient_of
from .objectives import pick
from .parts import Layer


def cam_layer(model: Surrogate, layer: Layer | None) -> str:
    return model.classifier.layer_name(model.cam_stage if layer is None else layer)


def grad_cam(model: Surrogate, trace: Trace, layer: str, classes: Tensor) -> Tensor:
    """ReLU of the channels weighted by the mean gradient of each class's logit, at the layer's own size.

    The map is differentiable through the features; the weights are constants.
    """
    features, as_map = trace.features[layer], model.classifier.as_map
    gradient = gradient_of(pick(trace.logits, classes), features, retain_graph=True)
    weights = as_map(gradient).float().mean((2, 3), keepdim=True)
    return F.relu((weights * as_map(features).float()).sum(1, keepdim=True))


@torch.enable_grad()
def clean_cam(job: Job, model: Surrogate, layer: Layer | None = None) -> Tensor:
    """The map of each clean image's true class."""
    name = cam_layer(model, layer)
    model.layer(name)  # unfolded for the rest of the attack, even if the map is already known

    def of(piece: Piece) -> Tensor:
        trace = model.trace(job.images[piece.rows].detach().requires_grad_(), [name])
        return grad_cam(model, trace, name, job.labels[piece.images]).detach()

    return job.shared.get(("map", name), [model], lambda: torch.cat(list(map(of, job.pieces(job.images, [model])))))


def heat_map(job: Job, models: Sequence[Surrogate], layer: Layer | None = None) -> Tensor:
    """The models' mean clean map at the images' size, scaled to 0..1. A flat map is 1 everywhere."""

    def scaled(heat: Tensor) -> Tensor:
        low, high = heat.amin((2, 3), keepdim=True), heat.amax((2, 3), keepdim=True)
        return torch.where(high - low > 1e-6 * high, (heat - low) / (high - low), 1)

    maps = [F.interpolate(clean_cam(job, model, layer), job.images.shape[2:], mode="bilinear") for model in models]
    return scaled(torch.stack([scaled(heat) for heat in maps]).mean(0))
