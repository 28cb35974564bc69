"""The figures that a set of runs has the data for."""

from collections.abc import Iterator, Mapping
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import color_sequences, colormaps
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.rcsetup import cycler
from matplotlib.ticker import LogFormatter, NullFormatter

from . import rates
from .layout import Measure, StudyCell, Sweep

HEAT_MAPS = 12
COLOURS = cycler(color=color_sequences["tab10"])
"""Crossed with dashes or markers, so that each attack in a crowded plot has a look of its own."""

Named = tuple[str, str, Figure]
"""A file name, a caption and the figure."""


def panels(count: int, columns: int = 3, size: tuple[float, float] = (4.2, 3.2)) -> tuple[Figure, list[Any]]:
    columns = min(count, columns)
    rows = ceil(count / columns)
    figure = Figure(
        figsize=(size[0] * columns, size[1] * rows), layout=ConstrainedLayoutEngine(wspace=0.04, hspace=0.04)
    )
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _curves(points: pd.DataFrame, label: str, *, logarithmic: bool = False) -> Figure:
    """`rate` against `step`: a panel for each surrogate and a line for each attack, with a band if there is one."""
    figure, axes = panels(points["source"].nunique(), size=(5.5, 3.6))
    for panel, (source, own) in zip(axes, points.groupby("source", sort=False), strict=True):
        panel.set_prop_cycle(cycler(linestyle=["-", "--", ":", "-."]) * COLOURS)
        for method, line in own.sort_values("step", kind="stable").groupby("method", sort=False):
            panel.plot(line["step"], line["rate"], label=f" {method}")  # a label may not start with an underscore
            if "low" in line:
                panel.fill_between(line["step"], line["low"], line["high"], alpha=0.12)
        panel.set(title=f"Surrogate {source}", xlabel="Step", ylabel=label)
        if logarithmic:
            panel.set_yscale("log")
            panel.yaxis.set(
                major_formatter=LogFormatter(), minor_formatter=LogFormatter()
            )  # the default needs TeX markup
        panel.legend(fontsize="small")
    return figure


def _percent(records: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    return (100 * rates.success(records, "all", by)[["rate", "low", "high"]]).reset_index()


def _points(points: pd.DataFrame, across: str, label: str, base: int) -> Figure:
    """Success against a logarithmic axis, with a line for each attack."""
    figure, [panel] = panels(1, size=(7, 3.8))
    panel.set_prop_cycle(cycler(marker=list("osD^vPX")) * 10 + COLOURS * 7)  # coprime, so 70 different pairs
    for method, line in points.groupby("method", sort=False):
        line = line.sort_values(across)
        reach = np.abs(line[["low", "high"]].to_numpy().T - line["rate"].to_numpy())
        panel.errorbar(line[across], line["rate"], reach, capsize=3, label=f" {method}")
    panel.set_xscale("log", base=base)
    ticks = np.sort(points[across].unique())
    panel.xaxis.set(major_formatter="{x:.4g}", minor_formatter=NullFormatter())
    if len(ticks) <= 8:
        panel.set_xticks(ticks)
    panel.set(xlabel=label, ylabel="Success over all images (%)", ylim=(0, None))
    figure.legend(loc="outside right upper", fontsize="small", frameon=False)
    return figure


def heat_maps(records: pd.DataFrame, measure: Measure) -> Figure:
    """Surrogates against victims, for each of the first attacks at its last step. White-box cells are grey."""
    last = rates.at_last_step(records)
    keys, sources, victims = ["method", "source", "model"], last["source"].unique(), last["model"].unique()
    cells = rates.shown(last, measure, keys).join(last.groupby(keys, sort=False)["white_box"].max())
    methods = last["method"].unique()[:HEAT_MAPS]
    size = (1.3 + 0.5 * len(victims) + 0.06 * min(30, max(map(len, sources))), 1.5 + 0.36 * len(sources))
    figure, axes = panels(len(methods), 2 if len(methods) == 4 else max(1, int(13 / size[0])), size)
    colours = colormaps["Oranges_r" if measure == "both_correct" else "Oranges"].with_extremes(bad="0.88")
    for panel, method in zip(axes, methods, strict=True):
        own = cells.loc[method].reindex(pd.MultiIndex.from_product([sources, victims]))
        percent, white = (100 * own["rate"]).to_numpy().reshape(len(sources), -1), own["white_box"].eq(True).to_numpy()
        limits = (-40, 100) if measure == "both_correct" else (0, 140)  # so that black text stays legible
        panel.imshow(np.ma.masked_array(percent, white), cmap=colours, clim=limits, aspect="auto")
        for ((row, column), value), starred in zip(np.ndenumerate(percent), white, strict=True):
            text = "" if np.isnan(value) else f"{value:.1f}{'*' * int(starred)}"
            panel.text(column, row, text, ha="center", va="center", fontsize="small")
        panel.set_xticks(
            range(len(victims)), [name[-30:] for name in victims], rotation=35, ha="right", fontsize="small"
        )
        panel.set_yticks(range(len(sources)), [name[-30:] for name in sources], fontsize="small")
        panel.set(title=method, xlabel="Victim", ylabel="Surrogate")
    return figure


def across_budgets(records: pd.DataFrame) -> Iterator[Named]:
    """For records that differ only in budget. A method with no black-box victim is drawn on its white-box ones."""
    last = rates.at_last_step(records[records["budget"] > 0])
    last = last[last["white_box"] == last.groupby("method")["white_box"].transform("min")]
    last = rates.on_shared_pairs(last, "budget", ["method"])
    if last["budget"].nunique() > 1:
        points, linf = _percent(last, ["method", "budget"]), last["norm"].iloc[0] == "linf"
        points["budget"] *= 255 if linf else 1
        figure = _points(points, "budget", "L-inf budget in grey levels" if linf else "L2 budget", 2)
        yield (
            "budget",
            "Success against budget, with 95% intervals, on black-box victims where an attack has any.",
            figure,
        )


def across_passes(contest: pd.DataFrame) -> Iterator[Named]:
    """For each threat and surrogate that has leaderboards at several allowances."""
    for (*_, source), own in contest.groupby(["family", "budget", "source"], sort=False):
        if own["allowance"].nunique() > 1:
            own = rates.on_shared_pairs(own, "allowance")
            figure = _points(_percent(own, ["method", "allowance"]), "allowance", "Surrogate passes an image", 10)
            setting = own["setting"].iloc[0].rpartition(",")[0]
            yield "passes", f"Transfer from {source} against passes, with 95% intervals: {setting}.", figure


def from_records(records: pd.DataFrame, sweep: Sweep | None, cells: Mapping[Path, StudyCell]) -> Iterator[Named]:
    """For the records of one setting."""
    black_box = records[~records["white_box"]]
    if len(black_box) and black_box.groupby(["method", "source"])["step"].nunique().max() >= 3:
        shares = _percent(black_box, ["source", "method", "step"])
        yield "success", "Transfer by step, with 95% intervals.", _curves(shares, "Success (%)")
    costed = rates.on_shared_pairs(black_box[black_box["passes"] > 0], "method")
    if costed["passes"].nunique() > 1 and costed["method"].nunique() > 1 and not (sweep or costed["allowance"].any()):
        cost = costed.groupby(["method", "step"], sort=False)["passes"].mean()
        points = _percent(costed, ["method", "step"]).join(cost, on=["method", "step"])
        yield (
            "cost",
            "Transfer against cost, on the victims that all share, with 95% intervals.",
            _points(points, "passes", "Surrogate passes an image", 10),
        )
    if len(black_box) and sweep:
        yield "sweep", "Transfer success (%) at the last step.", _sweep(black_box, sweep, cells)


def _sweep(records: pd.DataFrame, sweep: Sweep, cells: Mapping[Path, StudyCell]) -> Figure:
    last = records[records["step"] == records["step"].max()]
    points: list[dict[str, Any]] = []
    for (run, source), share in last.groupby(["run", "source"], sort=False)["success"].mean().items():
        options = dict(cells[Path(run).resolve()].options)
        row, column = options.pop(sweep.rows, "default"), options.pop(sweep.columns, "default")
        title = ", ".join([source, *(f"{key} {value}" for key, value in options.items())])
        points.append({"title": title, "row": str(row), "column": str(column), "rate": 100 * share})
    groups = pd.DataFrame(points).groupby("title", sort=False)
    figure, axes = panels(len(groups), 4, (3.4, 3))
    for panel, (title, own) in zip(axes, groups, strict=True):
        grid = own.pivot_table("rate", "row", "column", sort=False)
        panel.imshow(grid, cmap="Oranges", vmin=0, vmax=1 + 1.6 * max(point["rate"] for point in points))
        for (row, column), value in np.ndenumerate(grid):
            panel.text(column, row, f"{value:.1f}", ha="center", va="center")
        panel.set_xticks(range(grid.shape[1]), grid.columns)
        panel.set_yticks(range(grid.shape[0]), grid.index)
        panel.set(title=title, xlabel=sweep.columns, ylabel=sweep.rows)
    return figure


def from_probes(probes: pd.DataFrame) -> Iterator[Named]:
    """For the probes of one setting."""
    kinds = dict(list(probes.groupby("probe")))
    if "gradient" in kinds:
        norms = kinds["gradient"].assign(rate=[values[0] for values in kinds["gradient"]["values"]])
        means = norms.groupby(["source", "method", "step"], sort=False)["rate"].mean().reset_index()
        yield (
            "gradient",
            "The raw gradient's mean L2 norm.",
            _curves(means, "Gradient norm", logarithmic=means["rate"].any()),
        )
    if "features" in kinds:
        caption = "The deepest stage's channel means, ordered by their weight for the attacked class."
        yield "features", caption, _features(kinds["features"])


def _clean_then_attacked(probes: pd.DataFrame) -> pd.DataFrame:
    """One run's clean rows, then each run's last step, named in the column `stage`."""
    clean = probes[probes["step"] == 0].drop_duplicates(["model", "image_id"]).assign(stage="clean")
    last = probes[probes["step"] == probes.groupby("run")["step"].transform("max")]
    return pd.concat([clean, last.assign(stage=last["method"] + " on " + last["source"])])


def _features(probes: pd.DataFrame) -> Figure:
    groups = _clean_then_attacked(probes).groupby(["model", "stage"], sort=False)
    figure, axes = panels(len(groups))
    first: dict[str, Any] = {}
    for panel, ((model, stage), own) in zip(axes, groups, strict=True):
        values = np.stack(own["values"].to_list())
        panel.sharey(first.setdefault(model, panel))
        panel.plot(values.mean(0), linewidth=0.8)
        title = f"{model}: {stage}\nmean {values.mean():.2f}, variance {values.var(1).mean():.2f}"
        panel.set(title=title, xlabel="Channel, by weight", ylabel="Mean output")
    return figure
