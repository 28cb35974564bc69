"""Timing several pieces of work in turn, and stating the result with its spread."""

import math
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from transfer_bench.data.module import ImageData

Work = Callable[[], object]
Row = list[object]

SHORTEST = 0.2
"""Work that takes fewer seconds than this is repeated within a round."""


@dataclass(frozen=True)
class Bench:
    source: str
    rounds: int
    scale: int
    steps: int
    precision: str
    device: torch.device
    only: list[str] | None

    def wants(self, row: str) -> bool:
        return not self.only or row in self.only

    def images(self, count: int, side: int, channels: int = 3) -> tuple[Tensor, Tensor]:
        """Photographs with their labels, repeated if the source has too few."""
        images = ImageData(self.source, limit=count, size=side, channels=channels).to_attack.images
        rows = [index % len(images) for index in range(count)]
        return images.floats(rows, self.device), torch.tensor(images.labels, device=self.device)[rows]

    def seconds(self, work: Work, repeats: int = 1) -> float:
        started = time.perf_counter()
        for _ in range(repeats):
            work()
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return (time.perf_counter() - started) / repeats

    def race(self, contenders: Mapping[str, Work]) -> dict[str, list[float]]:
        """Each contender's seconds in each round. The caller has warmed them up."""

        def steady(work: Work) -> float:
            once = self.seconds(work)
            return once if once > SHORTEST else self.seconds(work, math.ceil(SHORTEST / once))

        rounds = [{name: steady(work) for name, work in contenders.items()} for _ in range(self.rounds)]
        return {name: [one[name] for one in rounds] for name in contenders}


def spread(values: Iterable[float], form: str = ".2f") -> str:
    """The median, and the range."""
    values = list(values)
    return f"{statistics.median(values):{form}} ({min(values):{form}}-{max(values):{form}})"


def ratios(above: list[float], below: list[float]) -> list[float]:
    return [first / second for first, second in zip(above, below, strict=True)]
