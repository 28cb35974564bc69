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
    """Writes out all that a copy of an object would hold. The bytes are only ever compared."""

    def reducer_override(self, item: Any) -> Any:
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


def _state(model: Classifier) -> bytes | None:
    written = io.BytesIO()
    try:
        _State(written).dump(model)
    except Exception:
        return None
    return written.getvalue()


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
