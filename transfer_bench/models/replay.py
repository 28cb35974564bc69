"""CUDA graphs: a small pass spends most of its time launching kernels, so one that keeps coming back is recorded."""

import gc
import pickle
import random
import warnings
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import ExitStack

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor, nn

Network = Callable[[Tensor], Tensor]

PATIENCE = 4
"""How many times a pass runs before it is recorded, which costs about as much as those."""
MOST = 4
"""How many recordings a surrogate keeps. Each holds a pass's activations."""


class Replays:
    """Runs `network`. Each call takes at most one backward pass, whose gradients last until the next call."""

    def __init__(self, network: nn.Module) -> None:
        self.network, self.seen, self.recorded = network, Counter[Hashable](), LRUCache[Hashable, Network](MOST)

    def __call__(self, images: Tensor, state: Hashable) -> Tensor:
        """`state` is equal for as long as the network does the same work."""
        key = state, images.shape
        if key not in self.recorded:
            self.seen[key] += 1
            if self.seen[key] <= PATIENCE:
                return self.network(images)
            del self.seen[key]
            with torch.cuda.device(images.device):
                self.recorded[key] = _record(self.network, images.detach().clone().requires_grad_(images.requires_grad))
        return self.recorded[key](images)


def _record(network: nn.Module, sample: Tensor) -> Network:
    if _memory_is_short():
        gc.collect()  # a recording that was dropped is a reference cycle
    if _memory_is_short() or not _runs_on_the_device_alone(network, sample):
        return network
    with ExitStack() as restore:
        if gc.isenabled():  # collecting an old recording would break the new one
            gc.disable()
            restore.callback(gc.enable)
        restore.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.clear_autocast_cache()
        torch.set_autocast_cache_enabled(False)
        # The recording must own cuBLAS's workspace: Lightning frees the shared one after each run.
        torch._C._cuda_clearCublasWorkspaces()
        restore.callback(torch._C._cuda_clearCublasWorkspaces)
        wrapper = nn.Sequential(network)  # whose `forward` is replaced
        torch.cuda.make_graphed_callables(wrapper, (sample,), num_warmup_iters=0)
    return wrapper


def _memory_is_short() -> bool:
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    return free < total / 2


def _runs_on_the_device_alone(network: nn.Module, sample: Tensor) -> bool:
    """A recording would fix whatever Python decides from a tensor's values, or from a random draw."""

    def streams() -> bytes:
        return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))

    before, mode = streams(), torch.cuda.get_sync_debug_mode()
    try:
        with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
            torch.cuda.set_sync_debug_mode("error")
        torch.autograd.grad(network(sample).sum(), [x for x in (sample, *network.parameters()) if x.requires_grad])
    except RuntimeError:
        return False
    finally:
        torch.cuda.set_sync_debug_mode(mode)
    return streams() == before
