"""Which attack is better, and is the difference real? Attacks in pairs, on the same images."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.stats.multitest import multipletests

from . import rates
from .layout import Measure

LEVEL = 0.05


@dataclass(frozen=True)
class Difference:
    """A paired difference in points, its 95% interval and its two-sided p-value."""

    mean: float
    low: float
    high: float
    p: float
    images: int

    def __str__(self) -> str:
        return f"{self.mean:+.1f} ({self.low:+.1f} to {self.high:+.1f})"


def paired(differences: np.ndarray, images: np.ndarray, *, binary: bool = True) -> Difference:
    """The t test with each image's pairs as one cluster. `images` are integer codes."""
    counts = np.bincount(images)
    sums, counts = np.bincount(images, differences)[counts > 0], counts[counts > 0]
    count, mean, bound = len(counts), float(differences.mean()), 100 if binary else np.inf
    if count < 2:
        return Difference(mean, -bound, bound, 1.0, count)
    error = np.sqrt(((sums - mean * counts) ** 2).sum() * count / (count - 1)) / len(differences)
    # Where no spread was seen, up to 3 in n images could still differ.
    reach = float(stats.t.ppf(0.975, count - 1) * error) if error > 1e-9 else 300 / count * binary
    moved = sums[np.abs(sums) > 1e-9]
    if not len(moved):
        p = 1.0
    elif np.ptp(np.abs(moved)) < 1e-9:  # only signs differ, as with one victim: McNemar's exact test
        p = stats.binomtest(int((moved > 0).sum()), len(moved)).pvalue
    else:  # few images can give a small t-test p-value, but never better evidence than all agreeing in sign
        p = max(2 * stats.t.sf(abs(mean) / max(error, 1e-9), count - 1), 2 * 0.5 ** len(moved))
    return Difference(mean, max(-bound, mean - reach), min(bound, mean + reach), float(p), count)


def side_by_side(records: pd.DataFrame, column: str) -> tuple[pd.DataFrame, np.ndarray]:
    """`value` for each surrogate, victim and image, averaged over seeds, with a column for each of `column`."""
    table = records.groupby([column, "source", "model", "image_id"], sort=False)["value"].mean().unstack(0)
    return table, pd.factorize(table.index.get_level_values("image_id"))[0]


def between(
    table: pd.DataFrame, images: np.ndarray, first: str, second: str, *, binary: bool = True
) -> Difference | None:
    if first not in table or second not in table:
        return None
    differences = (table[first] - table[second]).to_numpy()
    shared = ~np.isnan(differences)
    return paired(differences[shared], images[shared], binary=binary) if shared.any() else None


def black_box_success(records: pd.DataFrame, measure: Measure) -> pd.DataFrame:
    kept = records[rates.counted(records, measure) & ~records["white_box"]]
    return kept.assign(value=100.0 * kept["success"])


@dataclass(frozen=True)
class Pair:
    better: str
    worse: str
    difference: Difference
    adjusted_p: float

    @property
    def real(self) -> bool:
        return self.adjusted_p < LEVEL


@dataclass(frozen=True)
class Comparison:
    """Every pair of one setting's attacks, each at its last step, with Holm's correction over all the pairs."""

    setting: str
    ranking: list[str]
    pairs: list[Pair]
    unpaired: list[str]
    """Attacks that share no surrogate and black-box victim with the first in the ranking."""

    @property
    def answer(self) -> str:
        best = self.ranking[0]
        own = [pair for pair in self.pairs if best in (pair.better, pair.worse)]
        nearest = min(own, key=lambda pair: pair.difference.mean * (1 if pair.better == best else -1))
        gap = f"{nearest.difference} points"
        if ties := [
            pair.worse if pair.better == best else pair.better
            for pair in own
            if not (pair.real and pair.better == best)
        ]:
            listed = ", ".join(ties[:4]) + (f" and {len(ties) - 4} more" if len(ties) > 4 else "")
            return f"No clear winner. {best} ranks first, but these images cannot separate it from {listed}."
        lead = f"It leads {nearest.worse}, the nearest, by {gap}, which is more than chance."
        if self.unpaired:
            return (
                f"{best} is ahead of those it can be paired with, which leaves out {', '.join(self.unpaired)}. {lead}"
            )
        return f"{best} transfers best. {lead}"


def compare(setting: str, records: pd.DataFrame, measure: Measure) -> Comparison | None:
    """None unless two attacks share a surrogate and a victim that neither touched."""
    table, images = side_by_side(black_box_success(rates.at_last_step(records), measure), "method")
    found = []
    for first, second in combinations(table.columns, 2):
        if difference := between(table, images, first, second):
            flipped = Difference(-difference.mean, -difference.high, -difference.low, difference.p, difference.images)
            found.append((first, second, difference) if difference.mean >= 0 else (second, first, flipped))
    if not found:
        return None
    adjusted = multipletests([difference.p for *_, difference in found], LEVEL, "holm")[1]
    leads = pd.DataFrame([(name, sign * d.mean) for a, b, d in found for name, sign in ((a, 1), (b, -1))])
    ranking = list(leads.groupby(0, sort=False)[1].mean().sort_values(ascending=False, kind="stable").index)
    pairs = [Pair(*pair, float(p)) for pair, p in zip(found, adjusted, strict=True)]
    pairs.sort(key=lambda pair: (ranking.index(pair.better), ranking.index(pair.worse)))
    met = {name for pair in pairs if ranking[0] in (pair.better, pair.worse) for name in (pair.better, pair.worse)}
    return Comparison(setting, ranking, pairs, [name for name in table.columns if name not in met])
