"""An audit's answer: the worst case for each image, and the signs that the attacks were misled."""

from dataclasses import dataclass

import pandas as pd
from scipy.stats import binomtest

from ..errors import InputError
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
    own = records[(records["surrogate"] == records["victim"]) & (records["attack"] != "noise")]
    if records["model"].nunique() > 1 or own.empty or (records["norm"] != "linf").any() or records["targeted"].any():
        raise InputError("An audit's report needs one victim, white-box attacks on it, and untargeted L-inf runs.")
    name, total = records["model"].iloc[0], records["image_id"].nunique()
    images = own[rates.counted(own, "clean_correct")][["image_id", "label"]].drop_duplicates("image_id")
    sentences = [f"{name} gets {len(images)} of {total} clean images right."]
    if images.empty:
        return Exposure([*sentences, "There is nothing for an attack to break."], [], {}, images)
    # The model's own weights without its defences are a surrogate like any other.
    right = records[rates.counted(records, "clean_correct")]
    kind = (right["surrogate"] == right["victim"]).map({True: "white-box", False: "transfer"})
    both = pd.concat([right.assign(kind=kind.where(right["attack"] != "noise", "noise")), right.assign(kind="any")])
    fooled = both.groupby(["kind", "image_id", "budget"])["success"].any().unstack(fill_value=False)
    fooled = fooled.reindex(
        pd.MultiIndex.from_product([fooled.index.unique("kind"), images["image_id"]]), fill_value=False
    )
    # What a smaller budget achieves, a larger one allows too.
    broken = fooled.cummax(axis=1).stack().rename("success").reset_index()
    cells = as_cells(rates.rate(broken, broken["success"], broken["success"] | True, ["budget", "kind"]))
    shares = {_levels(b): {KINDS[k]: cells[b, k] for k in KINDS if (b, k) in cells} for b in fooled.columns}

    first = right[right["success"]].sort_values(["budget", "passes"], kind="stable").drop_duplicates("image_id")
    images = images.merge(first[["image_id", "budget", "method", "prediction"]], how="left").convert_dtypes()
    for budget, row in shares.items():
        worst, transfer = row[KINDS["any"]], row.get(KINDS["transfer"])
        blind = f" By transfer alone, with no access to the model: {_share(transfer)}." if transfer else ""
        sentences.append(f"If each pixel may change by {budget}, an attacker turns {_share(worst)} wrong.{blind}")
    others = records[records["surrogate"] != records["victim"]]
    if others.empty:
        sentences.append(
            "No transfer attack ran: give --surrogates, or labelled images of every class in the model's order."
        )
    elif (accuracy := (others["surrogate_prediction"] == others["label"]).mean()) < 0.5:
        sentences.append(f"The surrogates get only {accuracy:.0%} of the images right, so transfer is understated.")
    return Exposure([*sentences, CAVEAT], _flags(fooled, own), shares, images)


def _share(cell: Cell) -> str:
    return f"{cell.percent}% ({cell.k} of {cell.n}; 95% interval {cell.interval})"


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
    if stuck := records[records["no_gradient"]]["image_id"].nunique():
        flags.append(f"A white-box attack found no gradient at all on {stuck} image(s).")
    return [f"Sign of masked gradients: {flag}" for flag in flags]
