"""Image files on disk: in a folder per class, listed in a CSV, or bare."""

import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ..errors import InputError
from .imageset import ImageSet, decode
from .names import SUFFIXES, composed, match_files
from .tables import parse_classes, read_table

CLUTTER = frozenset({"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini", "icon\r"})


def visible_files(root: Path) -> list[Path]:
    """Every file under `root`, less what operating systems and editors leave behind."""

    def wanted(name: str) -> bool:
        return not name.startswith((".", "~$")) and name.casefold() not in CLUTTER

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}.")

    found = []
    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        above = {place.resolve() for place in (Path(folder), *Path(folder).parents)}  # a link to one would loop
        folders[:] = [name for name in folders if wanted(name) and Path(folder, name).resolve() not in above]
        found += [Path(folder, name) for name in names if wanted(name)]
    return sorted(found, key=lambda path: composed(path.as_posix()))


def image_files(root: Path, files: Sequence[Path]) -> list[Path]:
    if not (images := [file for file in files if file.suffix.lower() in SUFFIXES]):
        raise InputError(f"{root} holds no images, IDX files or Parquet shards.")
    if garbled := [image for image in images if re.search("[\ud800-\udfff]", str(image))]:
        raise InputError(f"The name {str(garbled[0])!a} is not UTF-8: rename the file.")
    notes = {".csv", ".tsv", ".txt", ".md", ".json", ".yaml", ".xml"}
    if other := [file for file in files if file.suffix.lower() not in SUFFIXES | notes]:
        warnings.warn(f"Left out {len(other)} file(s) with no image suffix, such as {other[0]}.", stacklevel=2)
    return images


def from_files(root: Path, images: list[Path]) -> ImageSet:
    return _files(images, [_relative(image, root) for image in images])


def from_folders(root: Path, images: list[Path], first_label: int | None) -> ImageSet:
    """Bare images, or one folder per class. A folder named by a number is that class index."""
    if {_relative(image, root).parts[0] for image in images} == {"images"}:
        root /= "images"
    places = [_relative(image, root).parts[:-1] for image in images]
    if not any(places):
        return from_files(root, images)
    if not all(places):
        raise InputError(f"{images[places.index(())]} lies beside the class folders: move it into one, or away.")
    labels = parse_classes([place[0] for place in places], first_label or 0)
    return replace(from_files(root, images), labels=labels).interleaved()


def from_table(path: Path, images: list[Path], first_label: int | None) -> ImageSet:
    """The images that a CSV lists, in its order."""
    table = read_table(path, first_label)
    names = [_relative(image, path.parent) for image in images]
    rows = match_files(table.images, [name.as_posix() for name in names], str(path))
    if len(set(rows)) < len(images):
        unlisted = images[min(set(range(len(images))) - set(rows))]
        message = f"Left out {len(images) - len(set(rows))} image(s) that {path} does not list, such as {unlisted}."
        warnings.warn(message, stacklevel=2)
    chosen = _files([images[row] for row in rows], [names[row] for row in rows])
    labels = table.labels
    if labels is None and all("/" in name for name in chosen.ids):  # a file of targets, beside class folders
        labels = parse_classes([name.partition("/")[0] for name in chosen.ids], first_label or 0)
    return replace(chosen, labels=labels, targets=table.targets)


def _files(paths: list[Path], names: list[PurePosixPath]) -> ImageSet:
    """An id is the file's path below the folder that all share, and keeps its suffix only if it must."""
    shared = PurePosixPath(os.path.commonpath([name.parent for name in names]))
    names = [name.relative_to(shared) for name in names]
    ids = [name.with_suffix("").as_posix() for name in names]
    if len(set(map(str.casefold, ids))) < len(set(names)):
        ids = [name.as_posix() for name in names]
    return ImageSet(ids, lambda index: decode(str(paths[index]), str(paths[index])))


def _relative(file: Path, root: Path) -> PurePosixPath:
    return PurePosixPath(composed(file.relative_to(root).as_posix()))
