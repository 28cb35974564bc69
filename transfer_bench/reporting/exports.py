"""The tables as files for a paper or a spreadsheet. Users' text stays text in each."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from ..files import replacing
from .tables import TransferTable

LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a row's end, a bracket would be read as a length
    "]": "{]}",
    "*": "{*}",
    "\n": " ",
}
FOOTNOTE = "Brackets give the 95% interval and the counts. * marks white-box cells, which Transfer leaves out."


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = frame.map(lambda value: f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]", value) else value)
    with replacing(path) as scratch:
        safe.to_csv(scratch, index=False)


def _grids(tables: Sequence[TransferTable]) -> Iterator[tuple[str, list[list[str]]]]:
    """Each table's caption, and its header and rows as plain text."""
    for table in tables:
        header = ["Attack", "Surrogate", "Step", *table.victims, "Transfer"]
        for heading, rows in table.rows.items():
            body: list[list[object]] = [[row.method, row.source, row.step, *row.cells, row.transfer] for row in rows]
            body.append(["Clean accuracy", "", "", *table.clean, ""])
            caption = " ".join([f"{heading}: {table.setting}.", FOOTNOTE, *table.notes])
            yield caption, [header, *([str(value or "") for value in row] for row in body)]


def markdown_table(rows: Sequence[Sequence[object]]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def as_markdown(tables: Sequence[TransferTable]) -> str:
    def text(value: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", " ".join(value.split()))

    grids = _grids(tables)
    return "\n".join(
        f"{text(caption)}\n\n" + markdown_table([list(map(text, row)) for row in rows]) for caption, rows in grids
    )


def as_latex(tables: Sequence[TransferTable]) -> str:
    escapes, blocks = str.maketrans(LATEX), [r"% Needs \usepackage{booktabs} and \usepackage{graphicx}."]
    for caption, rows in _grids(tables):
        header, *body = (" & ".join(value.translate(escapes) for value in row) + r" \\" for row in rows)
        blocks += [r"\begin{table}", r"\centering", rf"\caption{{{caption.translate(escapes)}}}"]
        blocks += [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
        blocks += [rf"\begin{{tabular}}{{ll{'r' * (len(rows[0]) - 2)}}}", r"\toprule", header, r"\midrule", *body]
        blocks += [r"\bottomrule", r"\end{tabular}}", r"\end{table}", ""]
    return "\n".join(blocks)
