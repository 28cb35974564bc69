"""An audit's answer: the worst case for each image, and the signs that the attacks were misled."""

from dataclasses import dataclass

import pandas as pd
from scipy.stats import binomtest

from . import rates
from .tables import Cell, as_cells

KINDS = {"noise": "Random noise", "transfer": "Transfer", "white-box": "White-box", "any": "Worst case"}
CAVEAT = "A failed attack proves no robustness: these figures are lower bounds, and a stronger attack may do more."


@dataclass(frozen=True)
class Exposure:
    sentences: list[str]
    flags: list[str]
    shares: dict[str, dict[str, Cell]]
    """By budget, then by kind of attack."""
    images: pd.DataFrame
    """For each image that the model gets right, the smallest budget that broke it and the attack that did."""


def _levels(budget: float) -> str:
    return f"{round(255 * budget)}/255"


def exposure(records: pd.DataFrame) -> Exposure:
    name, total = records["model"].iloc[0], records["image_id"].nunique()
    right = records[rates.counted(records, "clean_correct")]
    kind = right["white_box"].map({True: "white-box", False: "transfer"}).where(right["attack"] != "noise", "noise")
    both = pd.concat([right.assign(kind=kind), right.assign(kind="any")])
    fooled = both.groupby(["kind", "image_id", "budget"])["success"].any().unstack(fill_value=False)
    # What a smaller budget achieves, a larger one allows too.
    broken = fooled.cummax(axis=1).stack().rename("success").reset_index()
    cells = as_cells(rates.rate(broken, broken["success"], broken["success"] | True, ["budget", "kind"]))
    shares = {_levels(b): {KINDS[k]: cells[b, k] for k in KINDS if (b, k) in cells} for b in fooled.columns}

    first = right[right["success"]].sort_values(["budget", "passes"], kind="stable").drop_duplicates("image_id")
    images = right[["image_id", "label"]].drop_duplicates("image_id")
    images = images.merge(first[["image_id", "budget", "method", "prediction"]], how="left").convert_dtypes()
    sentences = [f"{name} gets {len(images)} of {total} clean images right."]
    for budget, row in shares.items():
        worst, transfer = row[KINDS["any"]], row.get(KINDS["transfer"])
        blind = f" Without access to the model, by transfer alone, {transfer.percent}% fall." if transfer else ""
        sentences.append(
            f"If each pixel may change by {budget}, an attacker turns {worst.percent}% of those wrong.{blind}"
        )
    if "transfer" not in set(kind):
        sentences.append("No transfer attack ran: give labelled images, or --surrogates.")
    return Exposure([*sentences, CAVEAT], _flags(fooled, right) if len(right) else [], shares, images)


def _flags(fooled: pd.DataFrame, records: pd.DataFrame) -> list[str]:
    """Signs of masked gradients. White-box figures then understate the risk."""
    white, flags = fooled.loc["white-box"], []
    for kind in ("transfer", "noise"):
        if kind in fooled.index:
            other = fooled.loc[kind].reindex(white.index, fill_value=False)
            for budget in fooled.columns:
                more, fewer = int((other[budget] & ~white[budget]).sum()), int((white[budget] & ~other[budget]).sum())
                if more > fewer and binomtest(more, more + fewer, alternative="greater").pvalue < 0.05 / len(
                    fooled.columns
                ):
                    flags.append(f"{KINDS[kind]} beats white-box at {_levels(budget)}: it alone fools {more} images.")
    rate = white.mean()
    if len(rate) > 1 and rate.iloc[-1] <= rate.iloc[0] < 0.9:
        flags.append(f"White-box success does not grow from {_levels(rate.index[0])} to {_levels(rate.index[-1])}.")
    if stuck := records[records["no_gradient"] & records["white_box"]]["image_id"].nunique():
        flags.append(f"A white-box attack found no gradient at all on {stuck} image(s).")
    return [f"Sign of masked gradients: {flag}" for flag in flags]
