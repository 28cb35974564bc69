"""Each image's label and target, as class indices of the models."""

from pathlib import Path

import torch
from torch import Tensor

from ..data.classes import to_indices
from ..data.imageset import ImageSet
from ..data.names import match_ids
from ..data.tables import read_table
from ..errors import InputError, unknown
from ..files import digest
from ..seeding import derive
from .lineup import Lineup

RULES = ("auto", "file", "random", "next", "least-likely")


def check_rule(rule: str, targeted: bool) -> None:
    if rule not in RULES and not Path(rule).expanduser().is_file():
        raise unknown("target rule or file", rule, RULES)
    if rule != "auto" and not targeted:
        raise InputError("model.targets applies to targeted attacks: set model.targeted to true as well.")


class Classes:
    """`labels` and `targets` are None where they come from the surrogate's logits, chunk by chunk."""

    def __init__(self, images: ImageSet, lineup: Lineup, rule: str | None, first_label: int | None, seed: int) -> None:
        self.lineup, self.seed = lineup, seed
        self.rule = ("random" if images.targets is None else "file") if rule == "auto" else rule

        def indices(values: list[int] | list[str]) -> Tensor:
            return torch.tensor(to_indices(values, images.class_names, lineup.class_names, lineup.classes))

        self.labels = None if images.labels is None else indices(images.labels)
        self.targets = None
        if self.rule == "file":
            if images.targets is None:
                raise InputError("The data has no target column. Give model.targets a CSV, or a rule such as random.")
            self.targets = indices(images.targets)
        elif self.rule and self.rule not in RULES:
            self.targets = indices(_from_file(Path(self.rule).expanduser(), images.ids, first_label))
            self.rule = "file"
        if self.labels is not None and self.targets is not None:
            _refuse_own_label(images.ids, self.labels, self.targets)

    def describe(self, count: int | None = None) -> dict[str, str | None]:
        return {
            "labels": "surrogate" if self.labels is None else digest(self.labels[:count].tolist())[:12],
            "targets": self.rule if self.targets is None else f"file {digest(self.targets[:count].tolist())[:12]}",
        }

    def of(self, start: int, ids: list[str], logits: Tensor) -> tuple[Tensor, Tensor | None]:
        """For the images from `start` on, given the surrogate's clean logits."""
        rows, count = slice(start, start + len(ids)), self.lineup.classes
        labels = logits.argmax(1) if self.labels is None else self.labels[rows].to(logits.device)
        if self.targets is not None:
            targets = self.targets[rows].to(logits.device)
            _refuse_own_label(ids, labels, targets)
        elif self.rule == "random":  # by id, so that every attack and chunk size aims an image at the same class
            targets = (
                labels + labels.new_tensor([1 + derive(self.seed, "target", name) % (count - 1) for name in ids])
            ) % count
        elif self.rule == "next":
            targets = (labels + 1) % count
        elif self.rule == "least-likely":
            targets = logits.scatter(1, labels[:, None], torch.inf).argmin(1)
        else:
            return labels, None
        return labels, targets


def _refuse_own_label(ids: list[str], labels: Tensor, targets: Tensor) -> None:
    if same := (labels == targets).nonzero().flatten().tolist():
        raise InputError(f"The target of {ids[same[0]]} is its own label, class {int(labels[same[0]])}.")


def _from_file(path: Path, ids: list[str], first_label: int | None) -> list:
    table = read_table(path, first_label)
    if table.targets is None:
        raise InputError(f"{path} has no target column.")
    by_row: dict[int, object] = {}
    rows = match_ids(table.images, ids, str(path), others=True)
    for name, row, target in zip(table.images, rows, table.targets, strict=True):
        if row >= 0 and by_row.setdefault(row, target) != target:
            raise InputError(f"{path} gives {name} two different targets.")
    if missing := [name for row, name in enumerate(ids) if row not in by_row]:
        raise InputError(f"{path} has no target for {len(missing)} image(s), such as {missing[0]}.")
    return [by_row[row] for row in range(len(ids))]
