"""Work on a chunk that several of a study's cells would each repeat."""

import time
from collections.abc import Callable, Hashable, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from ..models.surrogate import Surrogate


class Kept(NamedTuple):
    value: Tensor
    passes: list[int]
    seconds: float


@dataclass
class Shared:
    """One chunk's view of a study's `kept` results. Without them, all is computed afresh.

    A result that is reused costs the passes and seconds that it first did, so no record depends on the cells' order.
    """

    kept: MutableMapping[Hashable, Kept] | None = None
    chunk: Hashable = None
    """Identifies the chunk's images and labels."""
    draws: Hashable = None
    """Identifies its targets and its random streams."""
    seconds_saved: float = field(default=0.0, init=False)

    def clock(self) -> float:
        """Seconds that also count the work that was reused."""
        return time.perf_counter() + self.seconds_saved

    def get(self, what: Hashable, models: Sequence[Surrogate], compute: Callable[[], Tensor]) -> Tensor:
        if self.kept is None:
            return compute()
        key, distinct = (self.chunk, what, *(model.identity for model in models)), list(dict.fromkeys(models))
        if (found := self.kept.get(key)) is not None:
            for model, spent in zip(distinct, found.passes, strict=True):
                model.passes += spent
            self.seconds_saved += found.seconds
            return found.value.to(models[0].classifier.mean.device, copy=True)
        before, started = [model.passes for model in distinct], self.clock()
        value = compute()
        on_host, passes = value.to("cpu", copy=True), [m.passes - n for m, n in zip(distinct, before, strict=True)]
        with suppress(ValueError):  # larger than the whole cache
            self.kept[key] = Kept(on_host, passes, self.clock() - started)
        return value
