"""File chores that every layer shares."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from .errors import InputError, blaming, unknown

_PACKAGE = Path(__file__).parent
# A wheel carries the configs and checkpoints inside the package; a checkout has them beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
STUDIES, CHECKPOINTS = CONFIGS / "studies", CONFIGS.parent / "checkpoints"
SCRATCH = "." + "[0-9a-f]" * 16 + ".*.part"
"""What `replacing` leaves behind if its process is killed."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` once written, so that no reader ever sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{digest(path.name)[:16]}.{os.getpid()}.part")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


@contextmanager
def superseding(folder: Path) -> Iterator[Callable[[str], Path]]:
    """Yield a function from a file's name to its path in `folder`.

    Afterwards, what the last such block wrote there and this one did not is deleted, unless it has been edited.
    """

    def place(name: str) -> Path:
        names.add(name)
        return folder / name

    ledger, names = folder / ".written.json", set[str]()
    with blaming(f"Cannot read {ledger}"):
        earlier = dict(json.loads(ledger.read_bytes())) if ledger.exists() else {}
    yield place
    for name in earlier.keys() - names:
        ours = (folder / name).is_file() and (folder / name).resolve().is_relative_to(folder.resolve())
        if ours and file_sha256(folder / name) == earlier[name]:
            (folder / name).unlink()
    write_text(ledger, json.dumps({name: file_sha256(folder / name) for name in sorted(names)}, indent=1))


def digest(value: Any) -> str:
    """The SHA-256 of plain data, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def find_config(name: str, shipped: Path) -> Path:
    """The file at `name`, or else the shipped config of that name, with or without its folder and suffix."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    configs = {config.stem: config for config in sorted(shipped.glob("*.yaml"))}
    if path.stem in configs and path.parent in (Path(), shipped.relative_to(CONFIGS.parent)):
        return configs[path.stem]
    raise unknown("config file", name, configs)


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        keys = [key.value for key, _ in node.value if key.value != "<<"]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise ValueError(f"{twice[0]!r} is set twice in the block at line {node.start_mark.line + 1}")
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    """A file of settings. A key set twice is refused, where YAML would keep the last in silence."""
    with blaming(f"Cannot read {path} as YAML"):
        settings = yaml.load(path.read_bytes(), _Loader)
    if not isinstance(settings, dict):
        raise InputError(f"{path} must hold settings, as `name: value` lines.")
    return settings
