"""Attacks ranked by transfer at an equal allowance of surrogate passes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from ..runs import RunFolder
from . import rates
from .comparison import compare
from .layout import Measure
from .tables import as_cells

HEADER = ["Rank", "Attack", "Success (%)", "Steps", "Passes", "Seconds", "Behind the first by", "Holm's p"]
MACHINE = "{device} with {threads} thread(s) and torch {torch}"


@dataclass(frozen=True)
class Leaderboard:
    """One setting and surrogate, on the victims that no attack touched."""

    setting: str
    source: str
    rows: list[list[str]]
    note: str
    """What the costs are for, and where they were timed."""


def contest(records: pd.DataFrame) -> pd.DataFrame:
    """The records that leaderboards rank."""
    allowed = records[records["allowance"].notna() & ~records["white_box"]]
    boards = [rates.on_shared_pairs(own, "method") for _, own in allowed.groupby(["setting", "source"], sort=False)]
    return rates.at_last_step(pd.concat(boards)) if boards else allowed


def leaderboards(records: pd.DataFrame, runs: Sequence[RunFolder], measure: Measure) -> Iterator[Leaderboard]:
    ranked = contest(records)
    entered = set(ranked["run"])
    manifests = {str(run.path): run.manifest() for run in runs if str(run.path) in entered}
    seconds = {
        (path, step): spent / manifest["settings"]["data"]["images"]
        for path, manifest in manifests.items()
        for step, spent in zip(manifest["settings"]["steps"], manifest["seconds"], strict=True)
    }
    for (setting, source), own in ranked.groupby(["setting", "source"], sort=False):
        timed = own.assign(seconds=own.set_index(["run", "step"]).index.map(seconds))
        costs = timed.groupby("method")[["step", "passes", "seconds"]].mean().map("{:.3g}".format)
        cells = as_cells(rates.success(own, measure, ["method"]).sort_values("rate", ascending=False, kind="stable"))
        comparison, first = compare(str(setting), own, measure), next(iter(cells))
        gaps = {
            pair.worse: [str(pair.difference).removeprefix("+"), f"{pair.adjusted_p:.2g}"]
            for pair in (comparison.pairs if comparison else [])
            if pair.better == first
        }
        machines = {
            method: {MACHINE.format_map(entry) for path in paths for entry in manifests[path]["provenance"]}
            for method, paths in own.groupby("method")["run"].unique().items()
        }
        machine = next((name for method in cells for name in machines[method] if len(machines[method]) == 1), None)
        note = f"Passes and seconds are for one image, on {machine}." if machine else "Passes are for one image."
        if elsewhere := [method for method in cells if machines[method] != {machine}]:
            costs.loc[elsewhere, "seconds"] = ""
            note += f" An attack that ran {'elsewhere' if machine else 'on several machines'} shows no seconds."
        rows = [
            [str(rank), method, str(cell), *costs.loc[method], *gaps.get(method, ["", ""])]
            for rank, (method, cell) in enumerate(cells.items(), 1)
        ]
        yield Leaderboard(str(setting), str(source), rows, note)
