"""A study file: its models, and the grid of `predict` runs that it stands for."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from .attacks.building import build_attack
from .errors import InputError, blaming, unknown
from .files import STUDIES, digest, find_config, read_yaml
from .models.loading import ModelSpec
from .reporting.layout import Layout
from .reporting.published import read_published

MAX_CELLS = 10_000
ROLES = ("surrogate", "helpers", "victims")
# The data's settings that training shares with the attack.
SHARED_DATA = ("source", "size", "channels", "first_label", "validation")

Config = dict[str, Any]


def merged(base: Mapping[str, Any], *others: Mapping[str, Any]) -> Config:
    """Later values win. Mappings merge key by key; lists are replaced whole."""
    result = dict(base)
    for key, value in (item for other in others for item in other.items()):
        both = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if both else value
    return result


def nested(path: str, value: Any) -> Config:
    """`a.b` and 1 as {a: {b: 1}}."""
    head, _, rest = path.partition(".")
    return {head: nested(rest, value) if rest else value}


@dataclass(frozen=True)
class Cell:
    """One run of `predict`. Its models still go by the study's names for them."""

    config: Config
    label: str | None
    allowances: dict[int, int]
    """For each number of passes at which a leaderboard reads the run, the steps that they pay for."""

    def names(self, *roles: str) -> list[Any]:
        values = (self.config["model"].get(role) or [] for role in roles)
        return [name for value in values for name in (value if isinstance(value, list) else [value])]


class Study(BaseModel):
    """The fields of a study file, which docs/studies.md explains."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    title: str = "Transfer report"
    models: dict[str, str | Config] = {}
    fit: Config = {}
    data: Config = {}
    model: Config = {}
    options: dict[str, Config] = {}
    trainer: Config = {}
    seed: int = 0
    save_images: bool = False
    grid: Config | list[Config]
    report: Layout = Layout()

    @classmethod
    def load(cls, name: str, scale: str = "full") -> Study:
        fields = _read(find_config(name, STUDIES), ())
        scales = {"full": {}, **fields.pop("scales", {})}
        if scale not in scales:
            raise unknown("scale", scale, scales)
        with blaming(f"Bad study {name}"):
            fields = merged(fields, scales[scale])
            if strange := [key for key in fields if key not in cls.model_fields]:
                raise unknown("study setting", strange[0], [*cls.model_fields, "extends", "scales"])
            study = cls(**fields)
        read_published(study.report.published)
        for victim in study.report.victims or ():
            study.spec(victim)
        return study

    def cells(self, overrides: Config) -> list[Cell]:
        """Every combination in each grid, once. `overrides` win over the file."""
        grids = self.grid if isinstance(self.grid, list) else [self.grid]
        axes = [[list(_choices(key, values)) for key, values in grid.items()] for grid in grids]
        if not 0 < (count := sum(math.prod(map(len, grid)) for grid in axes)) <= MAX_CELLS:
            raise InputError(f"The grid has {count:,} cells; a study needs between 1 and {MAX_CELLS:,}.")
        shared = {"data": self.data, "trainer": self.trainer, "save_images": self.save_images}
        shared |= {"seed_everything": self.seed, "model": {"victims": list(self.models) or None} | self.model}
        cells = {}
        for choices in (choices for grid in axes for choices in product(*grid)):
            own = merged({"model": {}}, *choices)
            label, config = own.pop("label", None), merged(shared, own, overrides)
            label = None if "attack" in overrides.get("model", {}) else label  # which named the file's attack
            settings = config["model"] = dict(config["model"])
            if chosen := self.options.get(str(settings.get("attack"))):
                settings["options"] = merged(chosen, settings.get("options") or {})
                label = label or (None if own["model"].get("options") else settings["attack"])
            if "attack" in settings and build_attack(settings["attack"], settings.get("options") or {})[2].one_step:
                for key in {"steps", "step_size"} - own["model"].keys():  # the study's schedule is for the others
                    settings.pop(key, None)
            cell, passes = Cell(config, label and str(label), {}), settings.pop("passes", None)
            if passes is None or _spend(cell, passes):
                cells[digest([config, passes])] = cell
        if not cells:
            raise InputError("No attack of the study can take a step within its passes.")
        return list(cells.values())

    def training(self, name: Any, overrides: Config) -> Config | None:
        """The `fit` config of one of the study's models, or None if it needs no training."""
        entry = self.models.get(name) if isinstance(name, str) else None
        if not isinstance(entry, dict) or "fit" not in entry:
            return None
        data = {key: value for key, value in merged(self.data, overrides.get("data", {})).items() if key in SHARED_DATA}
        passed: Config = {key: overrides[key] for key in ("trainer", "wandb", "wandb_group") if key in overrides}
        with blaming(f"Bad `fit` settings for {name}"):
            return merged({"data": data, "trainer": self.trainer}, self.fit, entry["fit"], passed)

    def spec(self, name: Any) -> ModelSpec:
        """What a name in a cell stands for. A model that is yet to be trained has its own name for a path."""
        if not isinstance(name, str) or name not in self.models:
            if isinstance(name, str) and self.models and not set(name) & set("/.\\"):
                raise unknown("model", name, self.models)
            return ModelSpec.of(name)
        entry = self.models[name]
        fields = {"model": entry} if isinstance(entry, str) else {key: entry[key] for key in entry if key != "fit"}
        return ModelSpec.of({"model": name, "name": name} | fields)


def _spend(cell: Cell, passes: int) -> bool:
    """Give the cell as many steps as so many passes pay for. False if that is none."""
    settings = cell.config["model"]
    if not isinstance(passes, int) or passes < 1:
        raise InputError(f"passes must be a whole number from 1 up, not {passes!r}. To try several, make it an axis.")
    if settings.get("steps") is not None or cell.names("helpers"):
        raise InputError("passes decides the steps, and counts no helper's work: leave out `steps` and `helpers`.")
    attack = build_attack(settings.get("attack") or "", settings.get("options") or {})[2]
    each = passes // max(1, len(cell.names("surrogate"))) - attack.total_setup_cost()
    if not attack.one_step and each >= attack.cost():
        settings["steps"] = each // max(1, attack.cost())
    cell.allowances[passes] = settings.get("steps") or 1
    return each >= attack.cost()


def joined(cells: Sequence[Cell], step_size: Callable[[Cell], float | None]) -> list[Cell]:
    """A leaderboard's short runs, read off the longest run that starts as they do.

    `step_size` gives None for a cell that must run alone.
    """
    groups: dict[str | int, list[Cell]] = {}
    for index, cell in enumerate(cells):
        if cell.allowances and (size := step_size(cell)) is not None:
            course = digest([merged(cell.config, {"model": {"steps": None}}), cell.label, size])
            groups.setdefault(course, []).append(cell)
        else:
            groups[index] = [cell]

    def as_one(first: Cell, *others: Cell) -> Cell:
        allowances = {passes: step for cell in (first, *others) for passes, step in cell.allowances.items()}
        steps = {"model": {"steps": sorted(set(allowances.values()))}} if others else {}
        return Cell(merged(first.config, steps), first.label, allowances)

    return [as_one(*group) for group in groups.values()]


def _read(path: Path, children: Sequence[Path]) -> Config:
    if path.resolve() in children:
        raise InputError(f"{path} extends itself.")
    fields = read_yaml(path)
    parents = fields.pop("extends", [])
    bases = []
    for parent in map(str, parents if isinstance(parents, list) else [parents]):
        beside = [folder / parent for folder in (path.parent, STUDIES) if (folder / parent).is_file()]
        bases.append(_read(beside[0] if beside else find_config(parent, STUDIES), [*children, path.resolve()]))
    return merged({}, *bases, fields)


def _choices(axis: str, values: Any) -> Iterator[Config]:
    """An axis's values as pieces of config. A mapping that holds the axis's own key sets several things at once."""
    for value in values if isinstance(values, list) else [values]:
        bundle = value if isinstance(value, Mapping) and axis in value else {axis: value}
        yield merged({}, *(nested(_path(str(key)), item) for key, item in bundle.items()))


def _path(key: str) -> str:
    if key == "label" or key.startswith(("data.", "model.")):
        return key
    return "seed_everything" if key == "seed" else f"model.{key}"
