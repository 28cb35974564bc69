"""Keeping a tuned surrogate from one `tb.attack` call to the next, while its model lives and stays as it is."""

import io
import pickle
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random
from types import FunctionType, MethodType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn
from xxhash import xxh3_128_digest

from .classifier import Classifier
from .surrogate import Surrogate
from .tuning import Precision

MOST = 6
"""How many are kept, since a model that its own hooks refer to would keep its entry alive."""

_kept: WeakKeyDictionary[nn.Module, tuple[Any, Surrogate]] = WeakKeyDictionary()


class _State(pickle.Pickler):
    """Writes out all that a copy of an object would hold. The bytes are only ever compared.

    Tensors on a GPU stay there, in `on_device`: fetching them would take longer than a short attack.
    """

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.on_device: list[Tensor] = []

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, Tensor) and item.is_cuda:
            self.on_device.append(item)
            return str, (tuple(item.shape), str(item.dtype))
        if isinstance(item, Tensor):
            values = (item if item.dtype != torch.bfloat16 else item.float()).contiguous().numpy(force=True)
            return str, (values.shape, values.dtype.char, xxh3_128_digest(values.data))
        if isinstance(item, nn.Module):  # without its dozen empty tables of hooks, which would take most of the time
            return int, (id(type(item)),), {k: v for k, v in vars(item).items() if type(v) is not OrderedDict or v}
        if isinstance(item, FunctionType | type) and item.__module__ != "builtins":
            return int, (id(item),)  # a name may be defined again; the kept copy stops an id being reused
        if isinstance(item, MethodType):
            return tuple, ((item.__func__, item.__self__),)
        if isinstance(item, torch.Generator | Random | np.random.Generator | np.random.RandomState):
            raise pickle.PicklingError("the copy's stream would move on, and the original's would not")
        return NotImplemented


def _state(model: Classifier) -> tuple[bytes, ...] | None:
    pickler = _State(written := io.BytesIO())
    try:
        pickler.dump(model)
        return written.getvalue(), _checksums(pickler.on_device) if pickler.on_device else b""
    except Exception:
        return None


@torch.no_grad()
def _checksums(tensors: list[Tensor]) -> bytes:
    """For each run of their bytes, the sum of its words times fixed random numbers, modulo 2**64."""
    run, like = 1 << 16, tensors[0]
    raw = [tensor.reshape(-1).view(torch.uint8) for tensor in tensors]
    raw.append(like.new_zeros(-sum(map(len, raw)) % (4 * run), dtype=torch.uint8))
    factors = torch.randint(1 << 62, [run], generator=torch.Generator(like.device).manual_seed(0), device=like.device)
    blocks = torch.cat(raw).view(torch.int32).view(-1, run).split(512)
    return torch.cat([(block * factors).sum(1) for block in blocks]).numpy(force=True).tobytes()


@contextmanager
def borrowed(model: Classifier, example: Tensor, precision: Precision, *, keep: bool) -> Iterator[Surrogate]:
    """The model's surrogate, for this block alone: no other thread, or other member of an ensemble, gets the same."""
    state = _state(model)
    key = state, example.shape[1:], example.device, precision
    last_key, surrogate = _kept.pop(model.module, (None, None))
    if surrogate is None or last_key != key:
        del surrogate  # before another takes as much memory
        surrogate = Surrogate(model, example, precision)
    yield surrogate
    if state and keep:
        _kept[model.module] = key, surrogate.refreshed()
        for oldest in list(_kept)[:-MOST]:
            _kept.pop(oldest, None)
