"""Planning a check-up of one model: a study that fits the model, its data and a time allowance."""

import copy
import math
from typing import Any

import torch
from scipy.stats import binomtest

from .attacks.threat import Threat, parse_amount
from .data.classes import reordered, to_indices
from .data.module import ImageData
from .errors import InputError
from .estimate import Estimator
from .evaluation.lineup import Lineup
from .evaluation.module import TransferEvaluation
from .hardware import default_device
from .models.classifier import Classifier
from .models.inference import logits_of
from .models.loading import ModelSpec, load_model
from .study import Config
from .training.module import ClassifierTraining

PUBLIC = ("timm/resnet50.tv_in1k", "timm/densenet121.tv_in1k")
TRAINED = ("vgg19", "senet")
BUDGETS = {1: ("8/255", "16/255", "32/255", "64/255"), 3: ("2/255", "4/255", "8/255", "16/255")}
"""By channel count: grey data sets are conventionally attacked harder."""
NORMALISATIONS = {
    "none": ((0.0,), (1.0,)),
    "0.5": ((0.5,), (0.5,)),
    "ImageNet's": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "CIFAR-10's": ((0.491, 0.482, 0.447), (0.247, 0.243, 0.262)),
    "MNIST's": ((0.1307,), (0.3081,)),
}
SAMPLE, FEWEST_IMAGES, MOST_IMAGES = 100, 10, 2000
TRAINING_SHARE, PLANNED_SHARE, CELL_SECONDS = 0.3, 0.7, 1.0
"""Of the allowance, training may take the first share and all work the second; each cell also has a fixed cost."""


def check_preprocessing(model: Classifier, data: ImageData, device: torch.device) -> None:
    """Stop if a common normalisation makes the model plainly more accurate than its own does."""
    images = data.to_attack.images
    if images.labels is None:
        return
    rows = range(min(SAMPLE, len(images)))
    pixels = images.floats(rows, device)
    logits = logits_of(model, pixels)
    labels = to_indices(images.labels, images.class_names, model.class_names, logits.shape[1])[: len(rows)]
    own, better = logits.argmax(1).cpu() == torch.tensor(labels), []
    channels = max(pixels.shape[1], model.mean.shape[1])
    for name, (mean, std) in NORMALISATIONS.items() if own.float().mean() < 0.9 else ():
        if len(mean) <= channels:
            trial = copy.copy(model)
            trial._buffers = {
                "mean": torch.tensor(mean).expand(channels)[:, None, None],
                "std": torch.tensor(std)[:, None, None],
            }
            other = logits_of(trial, pixels).argmax(1).cpu() == torch.tensor(labels)
            gained, lost = int((other & ~own).sum()), int((own & ~other).sum())
            if gained > lost and binomtest(gained, gained + lost).pvalue < 0.01:
                better.append((int(other.sum()), f"{name} normalisation (mean: {list(mean)}, std: {list(std)})"))
    if better:
        raise InputError(
            f"{model.name} gets {int(own.sum())} of {len(rows)} clean images right, but {max(better)[0]} with"
            f" {max(better)[1]}. Give the model its true mean and std, or pass --check_accuracy false."
        )


def plan_audit(
    spec: ModelSpec,
    data_settings: Config,
    surrogates: list[ModelSpec],
    budgets: list[float | str] | None,
    minutes: float,
    *,
    check_accuracy: bool,
) -> Config:
    """The study, as its file holds it."""
    device, data = default_device(), ImageData(**data_settings)
    model, scanned, estimator = load_model(spec.model_dump()).to(device), data.to_attack, Estimator(device)
    if check_accuracy:
        check_preprocessing(model, data, device)
    alone = TransferEvaluation("noise", spec.model_dump(), check_accuracy=check_accuracy)
    alone.prepare(data, device)
    budgets = budgets or list(BUDGETS[scanned.shape[0]])
    for budget in budgets:
        Threat(parse_amount(budget, "A budget"))

    models: dict[str, Any] = {other.label: other.model_dump(exclude_defaults=True) for other in surrogates}
    fit: Config = {}
    left = 60 * minutes * PLANNED_SHARE
    if not models and alone.lineup.classes == 1000:
        models = {name: name for name in PUBLIC if load_model(name).weights_sha256() != model.weights_sha256()}
    elif not models and scanned.images.labels is not None and _same_classes(data, alone.lineup):
        fit, seconds = _training(data_settings, estimator, 60 * minutes * TRAINING_SHARE)
        models, left = {f"small {arch}": {"fit": {"model": {"arch": arch}}} for arch in TRAINED}, left - seconds
    if spec.label in models:
        raise InputError(f"{spec.label} cannot be its own surrogate: the audit runs white-box attacks anyway.")

    attacks = _attacks(spec.label, list(models), small=min(scanned.shape[1:]) < 100)
    estimator.networks[spec.label] = model
    named = {spec.label: spec.model_dump(exclude_defaults=True)} | {
        name: {"model": name, "name": name} | (entry if isinstance(entry, dict) and "fit" not in entry else {})
        for name, entry in models.items()
    }
    seconds = 0.0
    for attack in attacks:
        settings = {key: value for key, value in attack.items() if key != "label"}
        settings |= {"surrogate": [named[name] for name in attack["surrogate"]], "victims": named[spec.label]}
        seconds += len(budgets) * estimator.cell(TransferEvaluation(**settings), data)
    fixed, each = CELL_SECONDS * len(attacks) * len(budgets), seconds / len(scanned.images)
    count, fewest = int((left - fixed) / each), min(FEWEST_IMAGES, len(scanned.images))
    if count < fewest:
        needed = (fixed + fewest * each) / 60 / (PLANNED_SHARE - TRAINING_SHARE * bool(fit))
        raise InputError(
            f"That covers under {fewest} images: raise --minutes to about {math.ceil(needed)}, or give fewer --budgets."
        )
    return {
        "title": f"How exposed is {spec.label}?",
        "data": data_settings | {"limit": min(count, MOST_IMAGES, len(scanned.images))},
        "fit": fit,
        "models": {spec.label: named[spec.label], **models},
        "model": {"victims": [spec.label], "check_accuracy": False},
        "grid": {"epsilon": budgets, "attack": attacks},
        "report": {"audit": True, "measures": ["clean_correct"]},
    }


def _same_classes(data: ImageData, lineup: Lineup) -> bool:
    """Whether a network trained on the data would number its classes as the model does."""
    return data.class_count == lineup.classes and not reordered(data.to_learn.images.class_names, lineup.class_names)


def _attacks(model: str, surrogates: list[str], *, small: bool) -> list[Config]:
    own = {"surrogate": [model]}
    attacks: list[Config] = [
        {"label": "noise", "attack": "noise", **own},
        {"label": "white-box PGD", "attack": "pgd", "steps": 20, **own},
        {"label": "white-box PGD on logits", "attack": "pgd", "steps": 20, "options": {"loss": "logit"}, **own},
    ]
    transfer: dict[str, Config] = {
        "prism": {"steps": 40},
        "MI": {},
        "DTMI": {"options": {"kernel": 3 if small else 5}},
    }
    return attacks + [
        {"label": f"transfer by {name}", "attack": name.lower(), **settings, "surrogate": surrogates}
        for name, settings in transfer.items()
        if surrogates
    ]


def _training(data_settings: Config, estimator: Estimator, allowance: float) -> tuple[Config, float]:
    """Settings for small surrogates that train within `allowance`, and the seconds they will take."""
    whole: Config = {**data_settings, "limit": None, "offset": 0}
    data = ImageData(**whole)
    width = 0.125 if data.to_learn.shape[0] == 1 else 0.25
    modules = {ModelSpec(model=f"small {arch}").label: ClassifierTraining(arch, width) for arch in TRAINED}
    epoch = sum(estimator.training(ModelSpec(model=name), module, data, 1) for name, module in modules.items())
    images, epochs = len(data.to_learn.images), min(20, allowance / epoch)
    limit = None if epochs >= 1 else max(64, int(images * epochs))
    settings = {"data": {"batch_size": 32, "limit": limit}, "model": {"width": width}}
    return settings | {"trainer": {"max_epochs": max(1, int(epochs))}}, epoch * (int(epochs) or epochs)
