"""CSV files that give each image a label or a target."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError, blaming

# Headers, compared without case, spaces or punctuation. Earlier ones win.
HEADERS = {
    "image": ("imageid", "filename", "file", "image", "imagename", "filepath", "imagepath", "path", "id", "name"),
    "label": ("truelabel", "label", "labels", "finelabel", "class", "classid", "classname", "category"),
    "target": ("targetclass", "target", "targetlabel", "targetid", "targetedlabel"),
}
NIPS_HEADERS = {"image": "imageid", "label": "truelabel", "target": "targetclass"}
NOT_A_NAME = r"[+-]?[\d.,\s]+|nan|-?inf|#?n/a|null|#\w+(/0)?[!?]"


@dataclass(frozen=True)
class LabelTable:
    images: list[str]
    labels: list[int] | list[str] | None
    targets: list[int] | list[str] | None


def read_table(path: Path, first_label: int | None = None) -> LabelTable:
    """Read a label file. Numbers count from `first_label`: by default 1 under NIPS 2017's headers, and else 0."""
    with blaming(f"Cannot read {path} as CSV in UTF-8"), path.open(encoding="utf-8-sig", newline="") as file:
        lines = file.readlines()
        rows, columns = _find_header(path, lines)
    if not rows:
        raise InputError(f"{path} has a header but no rows.")

    def cells(role: str) -> list[str]:
        position = columns[role][1]
        for line, row in rows:
            if position >= len(row) or not row[position].strip():
                raise InputError(f"{path}, line {line}: the {role} is missing.")
        return [row[position].strip() for _, row in rows]

    def first_class(role: str, texts: list[str]) -> int:
        if all(header.casefold() == NIPS_HEADERS[other] for other, (header, _) in columns.items()):
            return 1
        numbers = [_whole_number(text) for other in columns.keys() - {"image"} for text in cells(other)]
        like_nips = all(plain_header(columns[other][0]) == NIPS_HEADERS[other] for other in ("image", role))
        if like_nips and 0 not in numbers and _whole_number(texts[0]) is not None:
            raise InputError(
                f"{path}: {columns[role][0]!r} may count from 1, as NIPS 2017's column does, or from 0."
                f" Set --data.first_label, or call the column {role} if it counts from 0."
            )
        return 0

    def classes(role: str) -> list[int] | list[str] | None:
        if role not in columns:
            return None
        texts = cells(role)
        numbers = [_whole_number(text) is not None for text in texts]
        mostly_numbers = 2 * sum(numbers) > len(texts)
        for (line, _), text, whole in zip(rows, texts, numbers, strict=True):
            # One bad cell must not turn a column of numbers into class names.
            if not whole and (mostly_numbers or re.fullmatch(NOT_A_NAME, text, re.IGNORECASE)):
                raise InputError(
                    f"{path}, line {line}: the {role} {text!r} is neither a whole number nor a class name."
                )
        first = first_class(role, texts) if first_label is None else first_label
        values = parse_classes(texts, first)
        for (line, _), value in zip(rows, values, strict=True):
            if isinstance(value, int) and value < 0:
                raise InputError(
                    f"{path}, line {line}: the {role} is {value + first}, but classes count from {first} here."
                    " Set --data.first_label if they do not."
                )
        return values

    return LabelTable([name.replace("\\", "/") for name in cells("image")], classes("label"), classes("target"))


def parse_classes(values: list[str], first: int) -> list[int] | list[str]:
    """Indices from 0 if every value is a whole number, and otherwise the names as they are."""
    numbers = [number - first for number in map(_whole_number, values) if number is not None]
    return numbers if len(numbers) == len(values) else values


def _whole_number(text: str) -> int | None:
    """`3`, `3.0`, `3,00` or NumPy's `3.000e+00`, but not `3.000`, which may be three thousand."""
    if re.fullmatch(r"[+-]?\d{1,9}([.,]0{1,2})?|\d(\.\d+)?[eE]\+0\d", text):
        number = float(text.replace(",", "."))
        return int(number) if number.is_integer() else None
    return None


def plain_header(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def _find_header(path: Path, lines: list[str]) -> tuple[list[tuple[int, list[str]]], dict[str, tuple[str, int]]]:
    """The numbered rows under the first header, and the typed name and position of each role's column."""
    for start, line in enumerate(lines[:10]):
        for delimiter in ",;\t":
            typed = next(csv.reader([line], delimiter=delimiter))
            names = list(map(plain_header, typed))
            found = {role: next((h for h in headers if h in names), "") for role, headers in HEADERS.items()}
            columns = {role: (header, names.index(header)) for role, header in found.items() if header}
            if "image" not in columns or len(columns) < 2:
                continue
            used = {header for header, _ in columns.values()}
            for role in ("label", "target"):
                if role not in columns and (near := [name for name in names if role in name and name not in used]):
                    raise InputError(f"{path} has a column {near[0]!r}: call it {role} to use it, or something else.")
            if twice := [header for header, _ in columns.values() if names.count(header) > 1]:
                raise InputError(f"{path} has two columns named {twice[0]!r}.")
            reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
            rows = [(start + 1 + reader.line_num, row) for row in reader if "".join(row).strip()]
            if long := [number for number, row in rows if "".join(row[len(names) :]).strip()]:
                raise InputError(f"{path}, line {long[0]}: more cells than the header has.")
            return rows, {role: (typed[place].strip(), place) for role, (_, place) in columns.items()}
    raise InputError(f"{path} needs a header with the columns image, and label or target.")
