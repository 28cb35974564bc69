"""Random streams that depend on what they are for, never on what ran before."""

import torch

from .files import digest


def derive(*keys: int | str) -> int:
    return int(digest(keys)[:15], 16)


def generator(*keys: int | str, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(derive(*keys))
