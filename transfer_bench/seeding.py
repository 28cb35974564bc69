"""Random streams that depend on what they are for, never on what ran before."""

import torch

from .files import digest


def generator(*keys: int | str) -> torch.Generator:
    """A CPU generator seeded by `keys`. Drawing on the CPU gives every device the same numbers."""
    return torch.Generator().manual_seed(int(digest(keys)[:15], 16))
