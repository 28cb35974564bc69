"""Write docs/results.md from the runs committed under results/.

python benchmarks/results.py
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from transfer_bench.files import STUDIES
from transfer_bench.reporting import figures, leaderboard
from transfer_bench.reporting.exports import markdown_table
from transfer_bench.reporting.report import Report
from transfer_bench.reporting.tables import ALL, Cell, TransferTable
from transfer_bench.study import Study

ROOT = Path(__file__).parents[1]

INTRODUCTION = """\
# Results

`make results` writes this page from the records in `results/`; `transfer-bench report results/NAME` draws any study's
full tables from them. [papers.md](papers.md) gives the protocols and the readings chosen.

A difference is in points of attack success, or in logits if the claim is of margin. It is paired on the same images,
over the victims that neither attack touched.
Its 95% interval treats the image as the unit, so it does not cover other trainings of the models. A claim is **held**
if the gain is real (p < 0.05) and the estimate reaches the claimed size, **not held** if the whole interval lies below
that size, and otherwise **undecided**.
A verdict speaks only for the scale it was run at. Intervals are not corrected for their number.
A command takes the precision that its hardware has natively; `--model.precision 32` or `bf16` picks the one named here.
Studies ran on CPUs of different generations, so compare seconds only within one table.
"""


def markdown(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    return markdown_table([header, *rows])


def figure(cell: Cell | None) -> str:
    return f"{cell or ''}" + ("" if cell is None or cell.published is None else f", paper {cell.published}")


def transfer(tables: list[TransferTable]) -> Iterator[str]:
    """Attacks against settings, pooled over surrogates; or against victims, where there is one surrogate."""
    heading = next(iter(tables[0].rows))
    if any(row.source == ALL for row in tables[0].rows[heading]):
        yield f"{heading}, pooled over each attack's own black-box pairs:\n"
        grid = pd.DataFrame(
            {
                t.setting: {row.method: figure(row.transfer) for row in t.rows[heading] if row.source == ALL}
                for t in tables
            }
        )
        yield markdown(["Attack", *grid.columns], list(grid.fillna("").itertuples()))
        return
    for table in tables:
        yield f"{heading}; {table.setting}:\n"
        rows = [[row.method, row.source, row.step, *map(figure, row.cells)] for row in table.rows[heading]]
        yield markdown(["Attack", "Surrogate", "Step", *table.victims], rows)


def boards(report: Report) -> Iterator[str]:
    for board in report.boards:
        yield f"From {board.source}; {board.setting}. {board.note}\n"
        yield markdown(leaderboard.HEADER, board.rows)


def precisions(report: Report) -> str:
    used = {name for run in report.runs for name in run.manifest()["settings"]["precision"]}
    return " and ".join({"32": "float32", "bf16": "bfloat16"}[name] for name in sorted(used))


def plots(reports: dict[str, Report]) -> dict[str, Figure]:
    """Success against passes, for the studies that have several allowances."""
    drawn = ((name, figures.across_passes(leaderboard.contest(report.records))) for name, report in reports.items())
    return {f"{name}.png": figure for name, own in drawn for *_, figure in islice(own, 1)}


def read_reports() -> dict[str, Report]:
    return {index.parent.name: Report.of(index.parent) for index in sorted(ROOT.glob("results/*/study.json"))}


def page(reports: dict[str, Report]) -> str:
    studies = {path.stem: Study.load(path.stem) for path in sorted(STUDIES.glob("*.yaml")) if path.stem != "demo"}
    measured, waiting, parts, pictures = [], [], [], plots(reports)
    for name, study in studies.items():
        runs = {folder: own for folder, own in reports.items() if folder in (name, f"{name}-{own.index.scale}")}
        tested = {found.claim.text for report in runs.values() for found in report.findings}
        if name not in runs:
            claims = "<br>".join(claim.text for claim in study.report.claims if claim.text not in tested)
            waiting.append([f"`{name}`", study.title, "the full scale" if runs else "any scale", claims])
        for folder, report in runs.items():
            for found in report.findings:
                scale = f"{report.index.scale}: {found.setting}, step {found.step}"
                measured.append([found.claim.text, scale, found.difference, f"**{found.verdict}**"])
            command = f"transfer-bench run {name} --scale {report.index.scale} --out results"
            clean = zip(report.tables[0].victims, report.tables[0].clean, strict=True)
            accuracy = ", ".join(f"{victim} {cell.percent}" for victim, cell in clean if cell)
            origin = f"`{command}` wrote `results/{folder}`, with surrogates in {precisions(report)}."
            parts += [f"## {study.title} ({report.index.scale})\n", f"{origin} Clean accuracy (%): {accuracy}.\n"]
            parts += [f"![Success against passes]({folder}.png)\n"] * (f"{folder}.png" in pictures)
            parts += boards(report)
            parts += transfer(report.tables)
    claims = markdown(["Claim", "Scale", "Difference (95% interval)", "Verdict"], measured)
    not_run = markdown(["Study", "What it runs", "Not run at", "Claims not yet tested"], waiting)
    return "\n".join([INTRODUCTION, "## Claims\n", claims, *parts, "## Not run\n", not_run])


if __name__ == "__main__":
    found = read_reports()
    (ROOT / "docs" / "results.md").write_text(page(found), encoding="utf-8")
    for file, plot in plots(found).items():
        plot.savefig(ROOT / "docs" / file, dpi=120)
