"""Testing a paper's claim: a paired difference, its interval and a verdict."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .comparison import LEVEL, Difference, between, black_box_success, side_by_side
from .layout import Claim
from .rates import at_last_step
from .results import read_probes


@dataclass(frozen=True)
class Finding:
    claim: Claim
    setting: str
    step: int
    difference: Difference

    @property
    def verdict(self) -> str:
        """Held if there is a real gain whose estimate reaches the claim; not held if the whole interval falls short."""
        claimed, low, high = self.claim.points, self.difference.low, self.difference.high
        if self.claim.measure == "l2":
            held, refuted = max(-low, high) <= claimed, max(low, -high) > claimed
        else:
            held, refuted = self.difference.p < LEVEL and low > 0 and self.difference.mean >= claimed, high < claimed
        return "held" if held else "not held" if refuted else "undecided"


def findings(records: pd.DataFrame, claim: Claim) -> Iterator[Finding]:
    """The claim in each setting that ran both methods, each at its last step."""
    records = records[records["method"].isin([claim.method, claim.baseline])]
    records = at_last_step(records)
    if claim.surrogate:
        records = records[records["source"] == claim.surrogate]
    if claim.passes:
        records = records[records["allowance"] == claim.passes]
    if claim.measure == "l2":
        moved = records[records["l2"] > 0]
        records = moved.assign(value=100 * np.log(moved["l2"]))
    elif claim.measure == "margin":
        records = _margins(records[~records["white_box"]])
    else:
        records = black_box_success(records, claim.measure)
    binary = claim.measure not in ("l2", "margin")
    for setting, own in records.groupby("setting", sort=False):
        table, images = side_by_side(own, "method")
        if difference := between(table, images, claim.method, claim.baseline, binary=binary):
            yield Finding(claim, str(setting), int(own["step"].max()), difference)


def _margins(records: pd.DataFrame) -> pd.DataFrame:
    """The records whose run took the `margin` probe, with it as their `value`."""
    if (probes := read_probes(records)) is None:
        return records[:0]
    margins = probes[probes["probe"] == "margin"]
    return records.merge(margins.assign(value=[value for [value] in margins["values"]]))
