"""Keeping a tuned surrogate from one `tb.attack` call to the next, while its model lives and stays as it is."""

import io
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from xxhash import xxh3_128_digest

from .classifier import Classifier
from .surrogate import Surrogate
from .tuning import Precision

_kept: WeakKeyDictionary[nn.Module, tuple[Any, Surrogate]] = WeakKeyDictionary()


class _State(pickle.Pickler):
    """Writes out all that a copy of an object would hold. The bytes are only ever compared."""

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, Tensor):
            in_memory = item.detach().permute(item.dim_order()).reshape(-1).cpu().view(torch.uint8)
            return tuple, ((item.shape, item.stride(), str(item.dtype), xxh3_128_digest(in_memory.numpy().data)),)
        if isinstance(item, FunctionType | type) and item.__module__ != "builtins":
            return int, (id(item),)  # a name may be defined again; the kept copy stops an id being reused
        return NotImplemented


def _state(model: Classifier) -> object:
    written = io.BytesIO()
    try:
        _State(written).dump(model)
    except Exception:
        return object()  # which equals nothing
    return written.getvalue()


@contextmanager
def borrowed(model: Classifier, example: Tensor, precision: Precision) -> Iterator[Surrogate]:
    """The model's surrogate, for this block alone: no other thread, or other member of an ensemble, gets the same."""
    key = _state(model), example.shape[1:], example.device, precision
    last_key, surrogate = _kept.pop(model.module, (None, None))
    if surrogate is None or last_key != key:
        surrogate = Surrogate(model, example, precision)
    yield surrogate
    if not surrogate.unfolded:
        _kept[model.module] = key, surrogate
