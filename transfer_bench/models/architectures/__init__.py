"""The networks that `fit` trains. Each module has a `build(blueprint)`, whose result names its four `stage_names`."""

from collections.abc import Callable
from importlib import import_module

from torch import nn

from ...catalog import ARCHITECTURES
from ...plugins import users_own
from .common import Blueprint

__all__ = ["Blueprint", "build", "builder"]


def builder(arch: str) -> Callable[[Blueprint], nn.Module]:
    """One of ours by name, or the user's own function by its import path."""
    if arch in ARCHITECTURES:
        return import_module(f".{arch}", __name__).build
    return users_own("architecture", arch, ARCHITECTURES)


def build(blueprint: Blueprint) -> nn.Module:
    return builder(blueprint.arch)(blueprint)
