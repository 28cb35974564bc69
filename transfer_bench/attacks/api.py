"""`tb.attack`: any attack from Python, on the same tuned path as `predict`."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..hardware import true_float32
from ..models.classifier import classifiers
from ..models.reuse import borrowed
from ..models.tuning import parse_precision
from ..plugins import own_code
from .building import AttackRef
from .plan import Plan
from .threat import Norm

NO_GRADIENT = "had no gradient at any step, so the attack could not steer them. That is not robustness"


@contextmanager
def own_autograd(device: torch.device) -> Iterator[None]:
    """Set the caller's inference mode and autocast aside: attacks need gradients, and choose their own precision."""
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast(device.type, enabled=False), true_float32():
        yield


def attack(
    name: AttackRef,
    model: nn.Module | Sequence[nn.Module],
    images: Tensor,
    labels: Tensor | Sequence[int],
    *,
    targets: Tensor | Sequence[int] | None = None,
    epsilon: float | str | None = None,
    norm: Norm = "linf",
    steps: int | None = None,
    step_size: float | str | None = None,
    precision: str | int = "auto",
    rounding: bool = True,
    helpers: nn.Module | Sequence[nn.Module] = (),
    seed: int = 0,
    **options: Any,
) -> Tensor:
    """Adversarial versions of `images`, in float32 on their device. `model` is copied, never changed.

    The tuned copy serves later calls too, until `model` changes or is deleted.

    Args:
        name: An attack's name, an import path, a mapping of parts, or an `Attack`.
        model: The surrogate. A list is an ensemble.
        images: Float pixels in 0..1, as NCHW. They are attacked as one chunk.
        labels: Each image's class.
        targets: The class to aim each image at. Giving them makes the attack targeted.
        epsilon: The budget on the 0..1 scale. For L-inf it defaults to 16/255.
        norm: `linf` or `l2`.
        steps: By default 10, or 300 if targeted.
        step_size: By default the budget over the steps, and at least an eighth of it if targeted.
        precision: The surrogate's: `auto`, `32` or `bf16`.
        rounding: Move pixels by whole grey levels, so that saving 8-bit images loses nothing.
        helpers: Other models whose Grad-CAM maps the attack uses.
        seed: Decides every random draw.
        options: The attack's own settings, such as `momentum=0.9`.
    """
    members, others, chosen = classifiers(model), classifiers(helpers), parse_precision(precision)
    plan = Plan(
        name,
        options,
        targeted=targets is not None,
        epsilon=epsilon,
        norm=norm,
        rounding=rounding,
        steps=steps,
        step_size=step_size,
        helpers=len(others),
    )
    _check_images(images)
    if not members:
        raise InputError("The list of surrogates is empty.")
    with own_autograd(images.device), ExitStack() as held:
        images = images.detach().to(torch.float32, copy=True)
        keep = not own_code(plan.attack.walk())  # a user's part might leave the copy changed
        tuned = [held.enter_context(borrowed(member, images, chosen, keep=keep)) for member in members + others]
        classes = shared_class_count({model.name + f" (model {i + 1})": model.classes for i, model in enumerate(tuned)})
        plan.check_models(tuned, images)
        labels = _as_classes(labels, "labels", images, classes)
        if targets is not None:
            targets = _as_classes(targets, "targets", images, classes)
            if (targets == labels).any():
                raise InputError(f"Image {int((targets == labels).nonzero()[0])}'s target is its own label.")
        job = plan.job(images, labels, targets, tuned[: len(members)], tuned[len(members) :], seed)
        delta = plan.final(job)
        if stuck := int(job.no_gradient.sum()):
            warnings.warn(f"{stuck} of {len(images)} images {NO_GRADIENT}: try loss='logit'.", stacklevel=2)
        return plan.threat.apply(images, delta)


def shared_class_count(counts: dict[str, int]) -> int:
    if len(set(counts.values())) > 1:
        listing = ", ".join(f"{name} has {count}" for name, count in counts.items())
        raise InputError(f"The models' class counts differ: {listing}.")
    return max(counts.values())


def _check_images(images: Tensor) -> None:
    if not isinstance(images, Tensor) or images.ndim != 4 or not images.numel():
        raise InputError(f"images must be a tensor shaped (N, C, H, W), not {getattr(images, 'shape', type(images))}.")
    low, high = images.min().item(), images.max().item()
    if not (images.is_floating_point() and 0 <= low <= high <= 1):
        raise InputError(
            f"images must be floats in 0..1, but these are {images.dtype} in {low:.3g}..{high:.3g}."
            " Divide 0..255 by 255, and leave normalisation to Classifier(module, mean=..., std=...)."
        )


def _as_classes(values: Tensor | Sequence[int], name: str, images: Tensor, classes: int) -> Tensor:
    indices = torch.as_tensor(values)
    if indices.shape != images.shape[:1] or indices.is_floating_point():
        raise InputError(f"{name} must be {len(images)} class indices, not {indices.dtype} of {tuple(indices.shape)}.")
    if indices.min() < 0 or indices.max() >= classes:
        raise InputError(
            f"{name} run from {indices.min()} to {indices.max()}, but the classes from 0 to {classes - 1}."
        )
    return indices.to(images.device, torch.int64, copy=True)
