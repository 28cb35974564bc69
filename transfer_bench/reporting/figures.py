"""The figures that a set of runs has the data for."""

from collections.abc import Iterator, Mapping
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from . import rates
from .layout import StudyCell, Sweep

Named = tuple[str, str, Figure]
"""A file name, a caption and the figure."""


def _panels(count: int, columns: int = 3, size: tuple[float, float] = (4.2, 3.2)) -> tuple[Figure, list[Any]]:
    columns = min(count, columns)
    rows = ceil(count / columns)
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _curves(points: pd.DataFrame, label: str, *, logarithmic: bool = False) -> Figure:
    """`rate` against `step`: a panel for each surrogate and a line for each attack, with a band if there is one."""
    figure, panels = _panels(points["source"].nunique(), size=(5.5, 3.6))
    for panel, (source, own) in zip(panels, points.groupby("source", sort=False), strict=True):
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


def from_records(records: pd.DataFrame, sweep: Sweep | None, cells: Mapping[Path, StudyCell]) -> Iterator[Named]:
    """For the records of one setting."""
    black_box = records[~records["white_box"]]
    if len(black_box) and black_box.groupby(["method", "source"])["step"].nunique().max() >= 3:
        shares = rates.success(black_box, "all", ["source", "method", "step"])[["rate", "low", "high"]]
        yield "success", "Transfer by step, with 95% intervals.", _curves((100 * shares).reset_index(), "Success (%)")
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
    figure, panels = _panels(len(groups), 4, (3.4, 3))
    for panel, (title, own) in zip(panels, groups, strict=True):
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
    if "map" in kinds:
        yield "maps", "Grad-CAM of the true class in each model.", _maps(kinds["image"], kinds["map"])


def _clean_then_attacked(probes: pd.DataFrame) -> pd.DataFrame:
    """One run's clean rows, then each run's last step, named in the column `stage`."""
    clean = probes[probes["step"] == 0].drop_duplicates(["model", "image_id"]).assign(stage="clean")
    last = probes[probes["step"] == probes.groupby("run")["step"].transform("max")]
    return pd.concat([clean, last.assign(stage=last["method"] + " on " + last["source"])])


def _features(probes: pd.DataFrame) -> Figure:
    groups = _clean_then_attacked(probes).groupby(["model", "stage"], sort=False)
    figure, panels = _panels(len(groups))
    first: dict[str, Any] = {}
    for panel, ((model, stage), own) in zip(panels, groups, strict=True):
        values = np.stack(own["values"].to_list())
        panel.sharey(first.setdefault(model, panel))
        panel.plot(values.mean(0), linewidth=0.8)
        title = f"{model}: {stage}\nmean {values.mean():.2f}, variance {values.var(1).mean():.2f}"
        panel.set(title=title, xlabel="Channel, by weight", ylabel="Mean output")
    return figure


def _maps(images: pd.DataFrame, maps: pd.DataFrame) -> Figure:
    def array(row: Any) -> np.ndarray:
        return row["values"].reshape(row["shape"])

    keys, models = ["image_id", "stage"], list(maps["model"].unique())
    pictures = _clean_then_attacked(images).drop_duplicates(keys)
    pictures = pictures[pictures["stage"].isin(pictures["stage"].unique()[:2])].sort_values("image_id", kind="stable")
    heats = _clean_then_attacked(maps).drop_duplicates([*keys, "model"]).set_index([*keys, "model"])
    figure, panels = _panels(len(pictures) * (len(models) + 1), len(models) + 1, (1.5, 1.5))
    for index, panel in enumerate(panels):
        row, column = divmod(index, len(models) + 1)
        picture = pictures.iloc[row]
        pixels = array(picture).transpose(1, 2, 0).clip(0, 1)
        panel.imshow(pixels, cmap="gray", vmin=0, vmax=1)
        if column and (key := (*picture[keys], models[column - 1])) in heats.index:
            frame = (-0.5, pixels.shape[1] - 0.5, pixels.shape[0] - 0.5, -0.5)
            panel.imshow(array(heats.loc[key]), cmap="jet", alpha=0.5, extent=frame, interpolation="bilinear")
        panel.set(xticks=[], yticks=[])
        panel.set_title("" if row else ["Image", *models][column], fontsize="small")
        panel.set_ylabel("" if column else picture["stage"], fontsize="x-small")
    return figure
