"""Transfer tables: attacks and surrogates down the side, victims across."""

import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..files import replacing
from . import rates


@dataclass(frozen=True)
class Cell:
    k: int
    n: int
    rate: float
    low: float
    high: float
    white_box: bool = False

    @property
    def percent(self) -> str:
        return f"{100 * self.rate:.1f}" if self.n else "undefined"

    @property
    def interval(self) -> str:
        return f"{100 * self.low:.1f}-{100 * self.high:.1f}" if self.n else ""


@dataclass(frozen=True)
class Row:
    method: str
    source: str
    step: int
    passes: float
    cells: list[Cell | None]
    transfer: Cell | None
    """Pooled over the victims that the attack never touched."""


@dataclass(frozen=True)
class TransferTable:
    """The runs of one setting, with their rows under each definition of success."""

    setting: str
    victims: list[str]
    clean: list[Cell]
    rows: dict[str, list[Row]]
    notes: list[str]


def transfer_tables(records: pd.DataFrame) -> list[TransferTable]:
    return [_table(str(setting), group) for setting, group in records.groupby("setting", sort=False)]


def _table(setting: str, records: pd.DataFrame) -> TransferTable:
    side = ["method", "source", "step"]
    victims = list(records["model"].unique())
    white_box = records.groupby([*side, "model"], sort=False)["white_box"].max()
    passes = records.groupby(side, sort=False)["passes"].mean()
    rows = {}
    for definition in rates.DEFINITIONS:
        each = _cells(rates.success(records, definition, [*side, "model"]).join(white_box))
        pooled = _cells(rates.success(records[~records["white_box"]], definition, side))
        rows[definition] = [
            Row(*key, cost, [each.get((*key, victim)) for victim in victims], pooled.get(key))  # type: ignore[call-arg]
            for key, cost in passes.items()
        ]
    stuck = records[records["no_gradient"]].groupby(side, sort=False)["image_id"].nunique()
    notes = [
        f"{method} on {source} had no gradient for {count} image(s) up to step {step}. That is not robustness."
        for (method, source, step), count in stuck.items()
    ]
    clean = _cells(rates.clean_accuracy(records, ["model"]))
    return TransferTable(setting, victims, [clean[victim] for victim in victims], rows, notes)


def _cells(counts: pd.DataFrame) -> dict:
    return {key: Cell(**values) for key, values in counts.to_dict("index").items()}


def print_tables(tables: list[TransferTable]) -> None:
    def shown(cell: Cell | None) -> Text:
        return Text(f"{cell.percent}{'*' * cell.white_box} ({cell.k}/{cell.n})" if cell else "")

    console = Console(width=1000, highlight=False, markup=False, emoji=False)  # never cut a figure to fit the window
    for table in tables:
        console.print(f"\n{table.setting}", style="bold")
        for definition, rows in table.rows.items():
            grid = Table("Attack", "Surrogate", "Step", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
            for heading in (*table.victims, "Transfer"):
                grid.add_column(Text(heading), justify="right")
            for row in rows:
                grid.add_row(Text(row.method), Text(row.source), str(row.step), *map(shown, [*row.cells, row.transfer]))
            if definition == "all":
                grid.add_row("clean accuracy", "", "", *map(shown, table.clean), style="dim")
            console.print(f"\nAttack success (%) {rates.DEFINITIONS[definition]}", grid)
        console.print("\n* White-box: left out of Transfer.", *table.notes, sep="\n")


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = frame.map(lambda value: f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]", value) else value)
    with replacing(path) as scratch:
        safe.to_csv(scratch, index=False)
