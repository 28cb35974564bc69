"""Our own checkpoints: plain data that describes a trained model whole."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from ..catalog import ARCHITECTURES
from ..errors import InputError
from ..files import replacing
from . import architectures, weights
from .architectures import Blueprint
from .classifier import Classifier

FORMAT = 1


def save(path: Path, model: Classifier, blueprint: Blueprint, training: dict[str, Any], *, half: bool = False) -> None:
    """Write `model`, with the settings and accuracies of its training. `half` stores the weights in float16."""
    state = {key: value.cpu().contiguous() for key, value in model.module.state_dict().items()}
    if half:
        state |= {name: state[name].half() for name, _ in model.module.named_parameters()}
    contents = {
        "transfer_bench_format": FORMAT,
        "blueprint": asdict(blueprint),
        "mean": model.mean.flatten().tolist(),
        "std": model.std.flatten().tolist(),
        "class_names": model.class_names,
        "training": training,
        "state_dict": state,
    }
    with replacing(path) as scratch:
        torch.save(contents, scratch)


def read(path: Path) -> dict[str, Any]:
    contents = weights.read(path)
    version = contents.get("transfer_bench_format") if isinstance(contents, dict) else None
    if version is None:
        raise InputError(
            f"{path} is not a finished checkpoint of `lightning fit`. For your own weights, name their class too:"
            f" {{model: my_models.py:Net, weights: {path}, mean: [...], std: [...]}}."
        )
    if version > FORMAT:
        raise InputError(f"{path} has format {version}; this version reads up to {FORMAT}. Upgrade Transfer Bench.")
    return contents


def load(path: Path, architecture: str | None = None) -> Classifier:
    """A user's own architecture is imported only if they name it again: a file never chooses what code runs."""
    contents = read(path)
    blueprint = Blueprint(**contents["blueprint"])
    if blueprint.arch not in ARCHITECTURES and architecture is None:
        raise InputError(
            f"{path} needs the code {blueprint.arch!r}. If you trust it, name it:"
            f" {{model: {path}, architecture: '{blueprint.arch}'}}."
        )
    module = architectures.build(replace(blueprint, arch=architecture or blueprint.arch))
    weights.load_into(module, contents["state_dict"], path)
    return Classifier(module, mean=contents["mean"], std=contents["std"], class_names=contents["class_names"])
