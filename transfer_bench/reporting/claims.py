"""Testing a paper's claim: a paired difference, its interval and a verdict."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from . import rates
from .layout import Claim


@dataclass(frozen=True)
class Finding:
    claim: Claim
    setting: str
    step: int
    images: int
    difference: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        """Held if the interval shows a gain and reaches the claimed size; not held if it lies wholly below that."""
        claimed = self.claim.points
        if self.claim.measure == "l2":
            held, refuted = max(-self.low, self.high) <= claimed, max(self.low, -self.high) > claimed
        else:
            held, refuted = self.low > 0 and self.high >= claimed, self.high < claimed
        return "held" if held else "not held" if refuted else "undecided"

    @property
    def figure(self) -> str:
        return f"{self.difference:+.1f} ({self.low:+.1f} to {self.high:+.1f})"


def paired_mean(differences: pd.Series, images: pd.Series) -> tuple[float, float, float]:
    """The mean difference and its 95% t interval, with each image's pairs as one cluster."""
    per_image = differences.groupby(images.to_numpy()).agg(["sum", "count"])
    count, mean = len(per_image), float(differences.mean())
    if count < 2:
        return mean, -np.inf, np.inf
    residuals = per_image["sum"] - mean * per_image["count"]
    error = np.sqrt((residuals**2).sum() * count / (count - 1)) / len(differences)
    reach = float(stats.t.ppf(0.975, count - 1) * error)
    return mean, mean - reach, mean + reach


def findings(records: pd.DataFrame, claim: Claim) -> Iterator[Finding]:
    """The claim in each setting that ran both methods, at the last step they share. Seeds are averaged first."""
    if claim.measure == "l2":
        moved = records[records["l2"] > 0]
        records = moved.assign(value=100 * np.log(moved["l2"]))
    else:
        records = records[rates.counted(records, claim.measure) & ~records["white_box"]]
        records = records.assign(value=100.0 * records["success"])
    if claim.surrogate:
        records = records[records["source"] == claim.surrogate]
    pair = ["setting", "step", "source", "model", "image_id"]
    method, baseline = (
        records[records["method"] == name].groupby(pair)["value"].mean() for name in (claim.method, claim.baseline)
    )
    pairs = method.sub(baseline).dropna().rename("difference").reset_index()
    for setting in records["setting"].unique():
        own = pairs[pairs["setting"] == setting]
        own = own[own["step"] == own["step"].max()]
        if len(own):
            images = own["image_id"].nunique()
            mean, low, high = paired_mean(own["difference"], own["image_id"])
            if low == high and claim.measure != "l2":  # no spread seen: up to 3 in n images could still differ
                low, high = max(-100, low - 300 / images), min(100, high + 300 / images)
            yield Finding(claim, setting, int(own["step"].max()), images, mean, low, high)
