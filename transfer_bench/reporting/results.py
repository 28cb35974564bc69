"""Reading finished runs into one table, with labels that keep apart whatever must not be pooled."""

import os
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError, blaming
from ..files import digest
from ..runs import RunFolder
from .layout import StudyCell, StudyIndex

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def as_paths(paths: Paths) -> list[Path]:
    return [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def find_runs(paths: Paths) -> list[RunFolder]:
    """The finished runs at or below `paths`. A study's folder stands for the runs that it lists."""
    found: dict[Path, RunFolder] = {}
    for root in as_paths(paths):
        listed = [Path(os.path.normpath(root / cell.run)) for cell in StudyIndex.read(root).cells]
        if not (folders := listed or [manifest.parent for manifest in sorted(root.rglob("run.json"))]):
            raise InputError(f"There is no run in {root}.")
        for folder in folders:
            found.setdefault(folder.resolve(), RunFolder(folder))
    finished = [run for run in found.values() if run.finished]
    unfinished = ", ".join(str(run.path) for run in found.values() if run not in finished)
    if not finished:
        raise InputError(f"No run has finished: {unfinished}. The command that started one also resumes it.")
    if unfinished:
        warnings.warn(f"Left out, as unfinished: {unfinished}.", stacklevel=2)
    return finished


def load_results(paths: Paths) -> pd.DataFrame:
    """The records of every finished run at or below `paths`, with a few more columns.

    `run` is the folder and `success` the attack's outcome. `setting` names the data and the threat, `method` the
    attack with its options, and `source` and `model` the surrogate and the victim. Each of those four is equal in
    two rows only if what it names is the same, weights included. Settings of one `family` differ only in budget.
    `allowance` is NaN, except in the report of a study that sets `passes`.
    `psnr` is in decibels, and NaN for an unchanged image.
    """
    return read_runs(find_runs(paths))


def read_runs(runs: Sequence[RunFolder], cells: Sequence[StudyCell] = ()) -> pd.DataFrame:
    """A study's `cells`, one for each run, bring their attacks' labels. Each allowance of passes is a setting."""
    cells = cells or [StudyCell(run="")] * len(runs)
    manifests = [run.manifest() for run in runs]
    settings = [manifest["settings"] for manifest in manifests]
    models = _model_labels(settings)
    keys = [digest(_condition(own)) for own in settings]
    first = {key: _setting_label(manifest) for key, manifest in reversed(list(zip(keys, manifests, strict=True)))}
    conditions = _distinct([first[key] for key in keys], keys)
    conditions = [
        f"{text}, {cell.passes} passes" if cell.passes else text for text, cell in zip(conditions, cells, strict=True)
    ]
    methods = _method_labels(settings, conditions, models, [cell.label for cell in cells])
    frames = []
    for run, cell, own, labels, condition, method in zip(
        runs, cells, settings, models, conditions, methods, strict=True
    ):
        with blaming(f"Cannot read {run.records}"):
            frame = pd.read_parquet(run.records).astype({"target": "Int64"})
        frame = frame[frame["step"] == cell.step] if cell.step else frame
        source = " + ".join(labels[name] for name in own["surrogates"]) or "unknown"
        level = np.sqrt(np.prod(own["data"]["shape"])) / frame["l2"].where(frame["l2"] > 0)
        family = digest(
            [own["data"]["sha256"], own["labels"], own["targets"], own["threat"] | {"epsilon": 0, "budget": 0}]
        )[:12]
        frame = frame.assign(psnr=20 * np.log10(level), family=family, allowance=cell.passes or np.nan)
        frames.append(
            frame.assign(
                run=str(run.path), setting=condition, method=method, source=source, model=frame["victim"].map(labels)
            )
        )
    records = pd.concat(frames, ignore_index=True)
    # A copied folder, or a rerun with more victims, must not count an image twice.
    records = records.drop_duplicates(
        ["setting", "method", "source", "model", "step", "seed", "image_id"], ignore_index=True
    )
    hit = records["prediction"].eq(records["target"]).fillna(False).astype(bool)
    return records.assign(success=hit.where(records["targeted"], records["prediction"] != records["label"]))


def read_probes(records: pd.DataFrame) -> pd.DataFrame | None:
    """The probes of the runs in `records`, under the same labels, or None if no run took any."""
    frames = []
    for (run, setting, method, source), own in records.groupby(["run", "setting", "method", "source"], sort=False):
        if (path := RunFolder(Path(run)).probes).exists():
            frame = pd.read_parquet(path).assign(run=run, setting=setting, method=method, source=source)
            frames.append(frame.replace({"model": dict(zip(own["victim"], own["model"], strict=True))}))
    return pd.concat(frames, ignore_index=True) if frames else None


def _condition(settings: Mapping[str, Any]) -> Any:
    threat = {key: value for key, value in settings["threat"].items() if key != "epsilon"}
    labeller = [settings["models"][name] for name in settings["surrogates"] if settings["labels"] == "surrogate"]
    return settings["data"]["sha256"], threat, settings["labels"], labeller, settings["targets"]


def _setting_label(manifest: Mapping[str, Any]) -> str:
    settings = manifest["settings"]
    threat, source = settings["threat"], PurePath(manifest["provenance"][0]["source"]).name or "data"
    goal = f"targeted ({settings['targets'].split()[0]} targets)" if threat["targeted"] else "untargeted"
    if threat["norm"] == "l2":
        budget = f"L2 {threat['budget']:.4g}"
    elif abs(threat["budget"] * 255 - round(threat["budget"] * 255)) < 1e-4:
        budget = f"L-inf {round(threat['budget'] * 255)}/255"
    else:
        budget = f"L-inf {threat['budget']:.4g}"
    if abs(threat["epsilon"] - threat["budget"]) > 1e-6:
        budget += f" ({threat['epsilon']:.4g} rounded down to whole grey levels)"
    labels = " labelled by the surrogate" if settings["labels"] == "surrogate" else ""
    pixels = "" if threat["rounding"] else ", float pixels"
    return f"{source}, {settings['data']['images']} images{labels}, {goal}, {budget}{pixels}"


def _model_labels(settings: Sequence[Mapping[str, Any]]) -> list[dict[str, str]]:
    """For each run, from its models' names to short labels."""
    uses = [(index, name, model) for index, own in enumerate(settings) for name, model in own["models"].items()]
    identities = [{key: value for key, value in model.items() if key != "stages"} for *_, model in uses]
    short = [name.removeprefix("timm/") if not name.endswith(".ckpt") else PurePath(name).stem for _, name, _ in uses]
    meanings = Counter(
        label for label, _ in {(label, digest(key)) for label, key in zip(short, identities, strict=True)}
    )
    names = [name if meanings[label] > 1 else label for label, (_, name, _) in zip(short, uses, strict=True)]
    labels: list[dict[str, str]] = [{} for _ in settings]
    for (index, name, _), label in zip(uses, _distinct(names, identities), strict=True):
        labels[index][name] = label
    return labels


def method_label(attack: str, settings: Mapping[str, Any]) -> str:
    details = ", ".join(f"{key}={value}" for key, value in settings.items() if value != "")
    return f"{attack} ({details})" if details else attack


def _method_labels(
    settings: Sequence[Mapping[str, Any]],
    conditions: list[str],
    models: list[dict[str, str]],
    given: Sequence[str | None],
) -> list[str]:
    """An attack's name and options, and any further setting in which its namesakes differ."""
    extras = [
        {
            "helpers": " + ".join(names[name] for name in own["helpers"]),
            "step_size": own["step_size"] and f"{own['step_size'] * 255:.4g}/255",
            "batch_size": own["batch_size"],
            "stages": digest([own["models"][name].get("stages") for name in own["surrogates"]])[:6],
            "precision": "+".join(sorted(set(own["precision"]))),
        }
        for own, names in zip(settings, models, strict=True)
    ]
    # Helpers and stages go with a surrogate, so they are compared only between runs on the same one.
    families = []
    for own, condition, name, names in zip(settings, conditions, given, models, strict=True):
        wide = digest([condition, name or [own["attack"], own["options"]]])
        narrow = digest([wide, [names[key] for key in own["surrogates"]]])
        families.append({key: narrow if key in ("helpers", "stages") else wide for key in extras[0]})
    seen = {(family[key], key, extra[key]) for family, extra in zip(families, extras, strict=True) for key in extra}
    counts, labels = Counter((family, key) for family, key, _ in seen), []
    for own, extra, family, name in zip(settings, extras, families, given, strict=True):
        varying = {key: value for key, value in extra.items() if counts[family[key], key] > 1}
        labels.append(method_label(name, varying) if name else method_label(own["attack"], own["options"] | varying))
    return _distinct(labels, [[own["recipe"], own.get("code")] for own in settings])


def _distinct(labels: Sequence[str], identities: Sequence[Any]) -> list[str]:
    """One label for each identity, with a hash added where several identities would share it."""
    hashes = [digest(identity)[:6] for identity in identities]
    sharing = Counter(label for label, _ in set(zip(labels, hashes, strict=True)))
    return [f"{label} #{mark}" if sharing[label] > 1 else label for label, mark in zip(labels, hashes, strict=True)]
