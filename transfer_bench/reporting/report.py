"""`transfer-bench report`: one self-contained page, from records alone."""

import json
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..files import write_text
from . import rates
from .results import Paths, find_runs, read_runs
from .tables import print_tables, transfer_tables, write_csv


def write_report(paths: Paths, out: Path, title: str = "Transfer report") -> Path:
    """Write `index.html` and `rates.csv` into `out`, and print the tables."""
    runs = find_runs(paths)
    records = read_runs(runs)
    tables = transfer_tables(records)
    templates = Environment(loader=PackageLoader(__name__.rpartition(".")[0], "."), autoescape=True, undefined=StrictUndefined)
    page = templates.get_template("report.html").render(
        title=title,
        tables=tables,
        definitions=rates.DEFINITIONS,
        runs=[(run.path.name, json.dumps(run.manifest(), indent=2, ensure_ascii=False)) for run in runs],
    )
    write_csv(rates.summarise(records), out / "rates.csv")
    write_text(out / "index.html", page)
    print_tables(tables)
    print(f"\nReport: {out / 'index.html'}")
    return out / "index.html"
