"""The networks that `fit` trains. Each module has a `build(blueprint)`, whose result names its four `stage_names`."""

from importlib import import_module

from torch import nn

from ...catalog import ARCHITECTURES
from ...errors import unknown
from .common import Blueprint

__all__ = ["Blueprint", "build"]


def build(blueprint: Blueprint) -> nn.Module:
    if blueprint.arch not in ARCHITECTURES:
        raise unknown("architecture", blueprint.arch, ARCHITECTURES)
    return import_module(f".{blueprint.arch}", __name__).build(blueprint)
