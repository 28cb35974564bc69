"""Finding the user's own attacks, parts, networks and defences, which are named where ours would be."""

import pkgutil
import sys
from collections.abc import Collection, Iterable, Mapping
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from .errors import InputError, blaming, unknown
from .files import digest, file_sha256

LIBRARIES = ("transfer_bench", "torch", "torchvision", "timm", "pydantic")


def name_and_settings(kind: str, entry: Any) -> tuple[str, Any]:
    if isinstance(entry, str):
        return entry, {}
    if not isinstance(entry, Mapping) or len(entry) != 1:
        raise InputError(f"A {kind} is written as NAME or {{NAME: {{setting: value}}}}, not {entry!r}.")
    [(name, settings)] = entry.items()
    return name, settings or {}


def users_own(kind: str, name: str, ours: Collection[str]) -> Any:
    """What a name that is not among `ours` stands for. Only one with a dot or colon is an import path."""
    if not set(name) & set(":."):
        raise unknown(kind, name, ours)
    return import_object(name)


def import_object(reference: str) -> Any:
    """Import `package.module.Name`, `package.module:Name` or `path/to/file.py:Name`."""
    file, _, name = reference.rpartition(":")
    with blaming(f"Cannot import {reference!r}"):
        if not file.endswith(".py"):
            return pkgutil.resolve_name(reference)
        path = Path(file).expanduser().resolve()
        key = f"{path.stem}_{digest(str(path))[:8]}"
        if key not in sys.modules:
            spec = spec_from_file_location(key, path)
            if not path.is_file() or spec is None or spec.loader is None:
                raise InputError(f"Cannot import {reference!r}: there is no file {path}.")
            sys.modules[key] = module_from_spec(spec)  # dataclasses look their module up while it runs
            try:
                spec.loader.exec_module(sys.modules[key])
            except BaseException:
                del sys.modules[key]
                raise
        return getattr(sys.modules[key], name)


def own_code(objects: Iterable[object]) -> dict[str, str]:
    """A `code` entry that hashes the user's files behind these objects' classes, so that an edit makes another run."""
    modules = {kind.__module__ for item in objects for kind in type(item).__mro__}
    theirs = (name for name in modules if name.partition(".")[0] not in (*LIBRARIES, *sys.stdlib_module_names))
    paths = filter(None, (getattr(sys.modules.get(name), "__file__", None) for name in theirs))
    hashes = sorted(file_sha256(Path(path)) for path in paths if Path(path).is_file())
    return {"code": digest(hashes)[:12]} if hashes else {}
