"""From a model's name or description to a `Classifier`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, overload

import torch
from pydantic import BaseModel, ConfigDict
from torch import nn
lazy import timm
lazy from timm.data import ImageNetInfo
lazy from torchvision import models

from ..errors import InputError, blaming, unknown
from ..files import CHECKPOINTS
from ..plugins import import_object
from . import checkpoint, defences, weights
from .classifier import Classifier, Ensemble, InputSize
from .defences import DefenceRef

ModelRef = str | os.PathLike[str] | Mapping[str, Any]

SHIPPED = "cifar10-small"
"""The folder of checkpoints that comes with the package, and is found from any working directory."""


class ModelSpec(BaseModel):
    """A model in full. Its short form is the `model` string alone; docs/models.md explains each field."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    model: str
    args: dict[str, Any] = {}
    weights: str | None = None
    mean: float | list[float] | None = None
    std: float | list[float] | None = None
    input_size: InputSize | None = None
    stages: list[str] | None = None
    class_names: list[str] | None = None
    defences: list[DefenceRef] = []
    architecture: str | None = None
    name: str | None = None

    @classmethod
    def of(cls, model: ModelRef) -> ModelSpec:
        with blaming(f"Bad model description {model}"):
            fields = model if isinstance(model, Mapping) else {"model": model}
            if strange := [key for key in fields if key not in cls.model_fields]:
                raise unknown("model setting", strange[0], cls.model_fields)
            return cls.model_validate({k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in fields.items()})

    @property
    def label(self) -> str:
        return self.name or " + ".join([self.weights or self.model, *map(defences.label, self.defences)])


@overload
def load_model(model: ModelRef, **settings: Any) -> Classifier: ...
@overload
def load_model(model: list[ModelRef], **settings: Any) -> Ensemble: ...
def load_model(model: ModelRef | Sequence[ModelRef], **settings: Any) -> Classifier | Ensemble:
    """Load a checkpoint of ours, `timm/NAME`, `torchvision/NAME:WEIGHTS`, or a class with `weights=`.

    A list gives an ensemble. `settings` are further fields of `ModelSpec`. The result is in eval mode.
    """
    if isinstance(model, Sequence) and not isinstance(model, str):
        return Ensemble([load_model(member, **settings) for member in model]).eval()
    spec = ModelSpec.of(ModelSpec.of(model).model_dump() | settings)
    return _classifier(spec, trained=True)


def untrained(spec: ModelSpec) -> Classifier:
    """The model's network, for timing it, with no download."""
    return _classifier(spec, trained=False)


def _classifier(spec: ModelSpec, *, trained: bool) -> Classifier:
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        module, found = _network(spec, published=trained and not spec.weights)
        if trained and spec.weights:
            path = weights.locate(spec.weights)
            weights.load_into(module, weights.read(path), path)
        given = spec.model_dump(include={"mean", "std", "input_size", "stages", "class_names"}, exclude_none=True)
        layers = [defences.build(defence) for defence in spec.defences]
        return Classifier(module, name=spec.label, defences=layers, **found | given).eval()


def _network(spec: ModelSpec, *, published: bool) -> tuple[nn.Module, dict[str, Any]]:
    """The network, with its library's weights if `published`, and what is known of its preprocessing and classes."""
    library, _, name = spec.model.partition("/")
    if library == "timm":
        return _from_timm(name, spec, published)
    if library == "torchvision":
        return _from_torchvision(name, spec, published)
    if spec.weights:
        with blaming(f"Cannot build {spec.model}"):
            return import_object(spec.model)(**spec.args), {}
    if spec.args:
        raise InputError(f"{spec.model}: `args` build a class, which needs `weights` too.")
    path = Path(spec.model).expanduser()
    if not path.exists() and path.parent == Path("checkpoints", SHIPPED):
        path = CHECKPOINTS / SHIPPED / path.name
    if not path.is_file():
        raise InputError(
            f"There is no checkpoint {spec.model!r}. A model is a checkpoint's path, timm/NAME,"
            " torchvision/NAME:WEIGHTS or {model: FILE.py:CLASS, weights: FILE}."
        )
    ours = checkpoint.load(path, spec.architecture)
    return ours.module, {"mean": ours.mean, "std": ours.std, "class_names": ours.class_names}


def _from_timm(name: str, spec: ModelSpec, published: bool) -> tuple[nn.Module, dict[str, Any]]:
    known = timm.list_pretrained()
    if not timm.is_model(name) or ("." in name and name not in known):
        raise unknown("timm model", name, known)
    with blaming(f"Cannot load timm/{name}"):
        module: Any = timm.create_model(name, pretrained=published, **spec.args)
    config = module.pretrained_cfg
    names = _imagenet_names() if module.num_classes == 1000 else None
    return module, {"mean": config["mean"], "std": config["std"], "class_names": names}


def _from_torchvision(reference: str, spec: ModelSpec, published: bool) -> tuple[nn.Module, dict[str, Any]]:
    name, _, tag = reference.partition(":")
    if name not in (known := models.list_models(models)):
        raise unknown("torchvision model", name, known)
    choices = {choice.name: choice for choice in models.get_model_weights(name)}
    if tag not in choices and (tag or not spec.weights):  # DEFAULT is refused: it changes between releases
        raise InputError(f"Name the weights of torchvision/{name}, as in torchvision/{name}:{' or '.join(choices)}.")
    chosen = choices.get(tag) or next(iter(choices.values()))
    with blaming(f"Cannot load torchvision/{reference}"):
        if published:
            # Checked against the hash in the file's name, so that a bad download never reaches the cache.
            chosen.get_state_dict(check_hash=True, weights_only=True)
        args = spec.args
        if name in ("inception_v3", "googlenet") and not published:  # as torchvision builds them for its own weights
            args = {"init_weights": False, "transform_input": bool(tag), **args}
        module = models.get_model(name, weights=chosen if published else None, **args)
    preset = chosen.transforms()
    names = _imagenet_names() if spec.args.get("num_classes", 1000) == 1000 else None
    return module, {"mean": preset.mean, "std": preset.std, "class_names": names}


def _imagenet_names() -> list[str]:
    return ImageNetInfo().label_names()
