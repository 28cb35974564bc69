"""Transfer tables: attacks and surrogates down the side, victims across."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from . import rates
from .layout import Layout
from .published import read_published

ALL, POOLED = "(all)", "(transfer)"
MEANS = ["passes", "l2", "linf", "psnr", "ssim"]
HEADINGS = {
    "all": "Attack success (%) over all images",
    "clean_correct": "Attack success (%) over images that the victim got right when clean",
    "both_correct": "Accuracy (%) over images that both surrogate and victim got right when clean",
}


@dataclass(frozen=True)
class Cell:
    k: int
    n: int
    rate: float
    low: float
    high: float
    white_box: bool = False
    published: float | None = None

    @property
    def percent(self) -> str:
        return f"{100 * self.rate:.1f}" if self.n else "undefined"

    @property
    def interval(self) -> str:
        return f"{100 * self.low:.1f}-{100 * self.high:.1f}" if self.n else ""

    def __str__(self) -> str:
        counts = f"{self.interval}; {self.k}/{self.n}" if self.n else "0/0"
        return f"{self.percent}{'*' * self.white_box} ({counts})"


@dataclass(frozen=True)
class Row:
    method: str
    source: str
    step: int
    passes: float
    l2: float
    linf: float
    psnr: float
    ssim: float
    cells: list[Cell | None]
    transfer: Cell | None
    """Pooled over the victims that the attack never touched."""


@dataclass(frozen=True)
class TransferTable:
    """The runs of one setting, with their rows under each measure's heading."""

    setting: str
    victims: list[str]
    clean: list[Cell | None]
    rows: dict[str, list[Row]]
    notes: list[str]


def transfer_tables(
    records: pd.DataFrame, layout: Layout | None = None, gaps: Sequence[str] = ()
) -> list[TransferTable]:
    """`gaps` are victims that could not be had. They get empty columns."""
    groups = records.groupby("setting", sort=False)
    return [_table(str(setting), group, layout or Layout(), gaps) for setting, group in groups]


def _table(setting: str, records: pd.DataFrame, layout: Layout, gaps: Sequence[str]) -> TransferTable:
    side = ["method", "source", "step"]
    victims = [*records["model"].unique(), *gaps]
    white_box = records.groupby([*side, "model"], sort=False)["white_box"].max()
    means = records.groupby(side, sort=False)[MEANS].mean().to_dict("index")
    black_box = records[~records["white_box"]]
    # An attack with several surrogates gets one more row, which pools them.
    several = black_box[black_box.groupby(["method", "step"])["source"].transform("nunique") > 1].assign(source=ALL)
    means |= several.groupby(side, sort=False)[MEANS].mean().to_dict("index")
    order = {method: index for index, method in enumerate(records["method"].unique())}
    means = dict(sorted(means.items(), key=lambda item: order[item[0][0]]))
    published, levels = read_published(layout.published), round(255 * records["budget"].iloc[0])
    rows = {}
    for measure in layout.measures:
        cells = as_cells(rates.shown(records, measure, [*side, "model"]).join(white_box))
        cells |= as_cells(rates.shown(pd.concat([black_box, several]).assign(model=POOLED), measure, [*side, "model"]))
        if measure == "all":
            cells = {key: replace(cell, published=published.get((*key, levels))) for key, cell in cells.items()}
        rows[HEADINGS[measure]] = [
            Row(*key, **mean, cells=[cells.get((*key, name)) for name in victims], transfer=cells.get((*key, POOLED)))  # type: ignore[misc]
            for key, mean in means.items()
        ]
    stuck = records[records["no_gradient"]].groupby(side, sort=False)["image_id"].nunique()
    notes = [
        f"{method} on {source} had no gradient for {count} image(s) up to step {step}. That is not robustness."
        for (method, source, step), count in stuck.items()
    ]
    notes += [f"{name} could not be had, so its column is empty." for name in gaps]
    clean = as_cells(rates.clean_accuracy(records, ["model"]))
    return TransferTable(setting, victims, [clean.get(victim) for victim in victims], rows, notes)


def as_cells(counts: pd.DataFrame) -> dict:
    return {key: Cell(**values) for key, values in counts.to_dict("index").items()}


def print_tables(tables: list[TransferTable]) -> None:
    def shown(cell: Cell | None, *, whole: bool = False) -> Text:
        if cell is None:
            return Text("")
        paper = "" if cell.published is None else f" [paper {cell.published}]"
        return Text((str(cell) if whole else f"{cell.percent}{'*' * cell.white_box} ({cell.k}/{cell.n})") + paper)

    console = Console(width=1000, highlight=False, markup=False, emoji=False)  # never cut a figure to fit the window
    for table in tables:
        console.print(f"\n{table.setting}", style="bold")
        for index, (title, rows) in enumerate(table.rows.items()):
            grid = Table("Attack", "Surrogate", "Step", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
            for heading in (*table.victims, "Transfer"):
                grid.add_column(Text(heading), justify="right")
            for row in rows:
                grid.add_row(
                    Text(row.method),
                    Text(row.source),
                    str(row.step),
                    *map(shown, row.cells),
                    shown(row.transfer, whole=True),
                )
            if index == 0:
                grid.add_row("clean accuracy", "", "", *map(shown, table.clean), style="dim")
            console.print(f"\n{title}", grid)
        console.print("\n* White-box: left out of Transfer, which also shows its 95% interval.", *table.notes, sep="\n")
