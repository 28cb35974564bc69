"""`transfer-bench report`: one self-contained page, from records alone."""

import base64
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ..files import replacing, write_text
from ..runs import RunFolder
from . import claims, rates
from .layout import StudyCell, StudyIndex
from .results import Paths, as_paths, find_runs, read_probes, read_runs
from .tables import TransferTable, print_tables, transfer_tables, write_csv


@dataclass(frozen=True)
class Report:
    """Everything that a page shows. A study's folder brings its own title, labels and layout."""

    index: StudyIndex
    cells: dict[Path, StudyCell]
    runs: list[RunFolder]
    records: pd.DataFrame
    tables: list[TransferTable]
    findings: list[claims.Finding]

    @classmethod
    def of(cls, paths: Paths) -> "Report":
        roots = as_paths(paths)
        index = StudyIndex.read(roots[0]) if len(roots) == 1 else StudyIndex()
        layout, cells, runs = index.layout, index.by_run(roots[0]), find_runs(roots)
        records = read_runs(runs, [cells[run.path.resolve()].label for run in runs] if cells else None)
        for column, shown in (("victim", layout.victims), ("step", layout.steps)):
            if shown and (kept := records[column].isin(shown)).any():
                records = records[kept]
        gaps = [name for name in index.missing if layout.victims is None or name in layout.victims]
        findings = [finding for claim in layout.claims for finding in claims.findings(records, claim)]
        return cls(index, cells, runs, records, transfer_tables(records, layout, gaps), findings)


def write_report(paths: Paths, out: Path) -> Path:
    """Write `index.html`, `rates.csv` and any figures into `out`, and print the tables."""
    report = Report.of(paths)
    loader = FileSystemLoader(Path(__file__).parent)
    page = Environment(loader=loader, autoescape=True, undefined=StrictUndefined).get_template("report.html")
    manifests = [(run.path.name, json.dumps(run.manifest(), indent=2, ensure_ascii=False)) for run in report.runs]
    figures = list(_draw(report, out / "figures"))
    write_csv(rates.summarise(report.records), out / "rates.csv")
    write_text(out / "index.html", page.render(report=report, figures=figures, runs=manifests))
    print_tables(report.tables)
    for finding in report.findings:
        print(f"\n{finding.claim.text}\n  {finding.verdict}: {finding.figure} on {finding.setting}")
    print(f"\nReport: {out / 'index.html'}")
    return out / "index.html"


def _draw(report: Report, folder: Path) -> Iterator[dict[str, str]]:
    """Save each figure as PNG and PDF, and yield it for the page."""
    import matplotlib

    from . import figures

    probes = read_probes(report.records)
    with matplotlib.rc_context({"text.parse_math": False}):
        for number, (setting, records) in enumerate(report.records.groupby("setting", sort=False), 1):
            drawn = list(figures.from_records(records, report.index.layout.sweep, report.cells))
            if probes is not None:
                drawn += figures.from_probes(probes[probes["setting"] == setting])
            for name, caption, figure in drawn:
                for kind in ("pdf", "png"):
                    with replacing(path := folder / f"{name}-{number}.{kind}") as scratch:
                        figure.savefig(scratch, format=kind, dpi=130)
                yield {"setting": str(setting), "caption": caption, "png": base64.b64encode(path.read_bytes()).decode()}
