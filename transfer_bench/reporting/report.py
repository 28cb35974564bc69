"""`transfer-bench report`: one self-contained page, from records alone."""

import base64
import json
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined
lazy import matplotlib

from ..files import replacing, superseding, write_text
from ..runs import RunFolder
from . import claims, leaderboard, rates
from .comparison import Comparison, compare
from .exports import as_latex, as_markdown, write_csv
from .exposure import Exposure, exposure
from .layout import StudyCell, StudyIndex
from .results import Paths, as_paths, find_runs, read_probes, read_runs
from .tables import HEADINGS, TransferTable, print_tables, transfer_tables
lazy from . import figures, pictures


@dataclass(frozen=True)
class Report:
    """Everything that a page shows. A study's folder brings its own title, labels and layout."""

    index: StudyIndex
    cells: dict[Path, StudyCell]
    runs: list[RunFolder]
    records: pd.DataFrame
    tables: list[TransferTable]
    findings: list[claims.Finding]
    audit: Exposure | None
    boards: list[leaderboard.Leaderboard]

    @classmethod
    def of(cls, paths: Paths) -> Report:
        roots = as_paths(paths)
        index = StudyIndex.read(roots[0]) if len(roots) == 1 else StudyIndex()
        layout, cells, runs = index.layout, index.by_run(roots[0]), find_runs(roots)
        finished = {run.path.resolve(): run for run in runs}
        listed = [
            (finished[path], cell) for cell in index.cells if (path := (roots[0] / cell.run).resolve()) in finished
        ]
        records = read_runs(*zip(*listed, strict=True)) if listed else read_runs(runs)
        for column, shown in (("victim", layout.victims), ("step", layout.steps)):
            if shown and (kept := records[column].isin(shown)).any():
                records = records[kept]
            elif shown:
                warnings.warn(
                    f"No run has the {column}s {shown} that the report asks for, so all are shown.", stacklevel=2
                )
        gaps = [name for name in index.missing if layout.victims is None or name in layout.victims]
        findings = [finding for claim in layout.claims for finding in claims.findings(records, claim)]
        tables, audit = transfer_tables(records, layout, gaps), exposure(records) if layout.audit else None
        boards = list(leaderboard.leaderboards(records, runs, layout.measures[0]))
        return cls(index, cells, runs, records, tables, findings, audit, boards)

    @cached_property
    def comparisons(self) -> dict[str, Comparison]:
        measure = self.index.layout.measures[0]
        compared = (compare(str(name), own, measure) for name, own in self.records.groupby("setting", sort=False))
        return {comparison.setting: comparison for comparison in compared if comparison}

    def answers(self) -> Iterator[tuple[str, str]]:
        """For each setting, a sentence on which attack transfers best, or on how well the only one does."""
        for table in self.tables:
            rows = [row for row in next(iter(table.rows.values())) if row.transfer]
            if table.setting in self.comparisons:
                yield table.setting, self.comparisons[table.setting].answer
            elif len({row.method for row in rows}) > 1:
                yield table.setting, "No two attacks share a surrogate and a black-box victim, so they are not ranked."
            elif rows and (cell := rows[-1].transfer):
                where = f"{rows[-1].method} on {rows[-1].source} at step {rows[-1].step}"
                yield table.setting, f"{next(iter(table.rows))}, by transfer from {where}: {cell}."
            else:
                yield table.setting, "Every victim is white-box, so these runs say nothing of transfer."


def write_report(paths: Paths, out: Path) -> Report:
    """Write `index.html`, the tables and the figures into `out`, and print the tables and answers."""
    report = Report.of(paths)
    loader = FileSystemLoader(Path(__file__).parent)
    page = Environment(loader=loader, autoescape=True, undefined=StrictUndefined).get_template("report.html")
    manifests = [(run.path.name, json.dumps(run.manifest(), indent=2, ensure_ascii=False)) for run in report.runs]
    with superseding(out) as place:
        figures = list(_draw(report, place))
        _export(report, place)
        text = page.render(report=report, figures=figures, runs=manifests, ranks=leaderboard.HEADER)
        write_text(place("index.html"), text)
    if report.audit:
        print("", *report.audit.sentences, *report.audit.flags, sep="\n")
    else:
        print_tables(report.tables)
        print(*(f"\n{setting}\n  {answer}" for setting, answer in report.answers()), sep="")
    for finding in report.findings:
        print(f"\n{finding.claim.text}\n  {finding.verdict}: {finding.difference} on {finding.setting}")
    print(f"\nReport: {out / 'index.html'}")
    return report


def _export(report: Report, place: Callable[[str], Path]) -> None:
    write_csv(rates.summarise(report.records), place("rates.csv"))
    write_text(place("tables.md"), as_markdown(report.tables))
    write_text(place("tables.tex"), as_latex(report.tables))
    pairs = [
        {
            "setting": setting,
            "better": pair.better,
            "worse": pair.worse,
            **vars(pair.difference),
            "holm_p": pair.adjusted_p,
        }
        for setting, comparison in report.comparisons.items()
        for pair in comparison.pairs
    ]
    columns = ["setting", "better", "worse", "mean", "low", "high", "p", "images", "holm_p"]
    write_csv(pd.DataFrame(pairs, columns=columns), place("comparisons.csv"))
    if report.boards:
        ranks = [[board.setting, board.source, *row] for board in report.boards for row in board.rows]
        write_csv(pd.DataFrame(ranks, columns=["Setting", "Surrogate", *leaderboard.HEADER]), place("leaderboard.csv"))
    if report.audit:
        write_csv(report.audit.images, place("images.csv"))


def _draw(report: Report, place: Callable[[str], Path]) -> Iterator[dict[str, str]]:
    """Save each figure as PNG and PDF, and yield it for the page under its setting, or under none."""
    probes = read_probes(report.records)

    def every_figure() -> Iterator[tuple[str, str, figures.Named]]:
        for number, named in enumerate(figures.across_passes(leaderboard.contest(report.records)), 1):
            yield "", f"-{number}", named
        for number, (_, records) in enumerate(
            report.records.groupby(["family", "allowance"], sort=False, dropna=False), 1
        ):
            yield from (("", f"-{number}", named) for named in figures.across_budgets(records))
        for number, (setting, records) in enumerate(report.records.groupby("setting", sort=False), 1):
            layout = report.index.layout
            drawn = list(figures.from_records(records, layout.sweep, report.cells))
            if records["source"].nunique() * records["model"].nunique() > 1 and not (layout.sweep or layout.audit):
                caption = f"{HEADINGS[layout.measures[0]]}. Grey cells marked * are white-box."
                drawn.insert(0, ("transfer", caption, figures.heat_maps(records, layout.measures[0])))
            if probes is not None:
                own = probes[probes["setting"] == setting]
                drawn += figures.from_probes(own)
                if (own["probe"] == "map").any():
                    drawn.append(("maps", "Grad-CAM of the true class in each model.", pictures.maps(own)))
                if (own["probe"] == "image").any():
                    drawn.append(
                        ("gallery", "Samples, with the surrogate's Grad-CAM of the true class.", pictures.gallery(own))
                    )
            yield from ((str(setting), f"-{number}", named) for named in drawn)

    with matplotlib.rc_context({"text.parse_math": False, "pdf.fonttype": 42}):
        for setting, suffix, (name, caption, figure) in every_figure():
            for kind in ("pdf", "png"):
                with replacing(path := place(f"figures/{name}{suffix}.{kind}")) as scratch:
                    figure.savefig(scratch, format=kind, dpi=120)
                figure.set_layout_engine("none")  # laid out once for both files
            yield {
                "name": name,
                "setting": setting,
                "caption": caption,
                "png": base64.b64encode(path.read_bytes()).decode(),
            }
