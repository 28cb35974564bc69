"""The networks that `fit` trains. Each module has a `build(blueprint)`, whose result names its four `stage_names`."""

from collections.abc import Callable
from importlib import import_module

from torch import nn

from ...catalog import ARCHITECTURES
from ...errors import unknown
from ...files import import_object
from .common import Blueprint

__all__ = ["Blueprint", "build", "builder"]


def builder(arch: str) -> Callable[[Blueprint], nn.Module]:
    """One of ours by name, or the user's own function by its import path."""
    if arch in ARCHITECTURES:
        return import_module(f".{arch}", __name__).build
    if not set(arch) & set(":."):
        raise unknown("architecture", arch, ARCHITECTURES)
    return import_object(arch)


def build(blueprint: Blueprint) -> nn.Module:
    return builder(blueprint.arch)(blueprint)
