"""Rates and their intervals. The image is the unit, since victims and seeds share it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from statsmodels.stats.proportion import proportion_confint

from .layout import Measure


def rate(records: pd.DataFrame, hits: pd.Series, counted: pd.Series, by: Sequence[str]) -> pd.DataFrame:
    """For each group: hits `k` among counted records `n`, their ratio, and its 95% Wilson interval.

    With one record an image this is the plain interval. With several, `n` gives way to the effective sample size
    that the spread between images implies (Korn and Graubard, 1998). A ratio of 0/0 is NaN.
    """
    marks = records[[*by, "image_id"]].assign(k=hits & counted, n=counted)
    images = marks.groupby([*by, "image_id"], sort=False).sum().astype(float)
    k, n = images["k"], images["n"]
    sums = images.assign(kk=k * k, kn=k * n, nn=n * n, images=n > 0).groupby(level=list(by), sort=False).sum()
    share = sums["k"] / sums["n"]
    variance = (sums["kk"] - 2 * share * sums["kn"] + share**2 * sums["nn"]) / sums["n"] ** 2
    effective = (share * (1 - share) / variance).where(variance > 1e-15, sums["images"]).clip(upper=sums["n"])
    with np.errstate(invalid="ignore", divide="ignore"):
        low, high = proportion_confint((share * effective).to_numpy(), effective.to_numpy(), method="wilson")
    return sums[["k", "n"]].astype(int).assign(rate=share, low=low, high=high)


def counted(records: pd.DataFrame, measure: Measure) -> pd.Series:
    """The records that a measure counts: all, those whose victim is right when clean, or whose surrogate is too."""
    correct = records["clean_prediction"] == records["label"]
    if measure == "both_correct":
        return correct & (records["surrogate_prediction"] == records["label"])
    return correct | (measure == "all")


def success(records: pd.DataFrame, measure: Measure, by: Sequence[str]) -> pd.DataFrame:
    return rate(records, records["success"], counted(records, measure), by)


def shown(records: pd.DataFrame, measure: Measure, by: Sequence[str]) -> pd.DataFrame:
    """What a measure's table holds: success, except that the sensitive-features paper's measure is accuracy."""
    hits = records["prediction"] == records["label"] if measure == "both_correct" else records["success"]
    return rate(records, hits, counted(records, measure), by)


def at_last_step(records: pd.DataFrame) -> pd.DataFrame:
    return records[records["step"] == records.groupby(["setting", "method", "source"])["step"].transform("max")]


def on_shared_pairs(records: pd.DataFrame, across: str, within: Sequence[str] = ()) -> pd.DataFrame:
    """The records of surrogate-victim pairs that every value of `across` has, so that its rates compare."""
    counts = records.groupby([*within, "source", "model"])[across].transform("nunique")
    return records[
        counts == (records.groupby(list(within))[across].transform("nunique") if within else records[across].nunique())
    ]


def clean_accuracy(records: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    once = records.drop_duplicates([*by, "image_id"])
    correct = once["clean_prediction"] == once["label"]
    return rate(once, correct, correct | True, by)


def summarise(records: pd.DataFrame) -> pd.DataFrame:
    """One row for each attack, surrogate, step and victim. Rates are percentages to one decimal."""
    by = ["setting", "method", "source", "step", "model"]
    groups = records.groupby(by, sort=False)
    summary = groups[["attack", "surrogate", "victim", "victim_sha256"]].first().join(groups["white_box"].max())
    measures = {f"success_{name}": success(records, name, by) for name in ("all", "clean_correct")}
    for name, counts in (measures | {"clean_accuracy": clean_accuracy(records, by)}).items():
        percent = (100 * counts[["rate", "low", "high"]]).round(1)
        columns = percent.join(counts[["k", "n"]]).add_prefix(f"{name}_").rename(columns={f"{name}_rate": name})
        summary = summary.join(columns)
    costs = groups.agg(
        no_gradient=("no_gradient", "sum"),
        passes=("passes", "mean"),
        max_linf=("linf", "max"),
        mean_l2=("l2", "mean"),
        psnr=("psnr", "mean"),
        ssim=("ssim", "mean"),
    )
    return summary.join(costs).reset_index().drop(columns=["source", "model"])
