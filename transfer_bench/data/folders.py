"""Image files on disk: in a folder per class, listed in a CSV, or bare."""

import os
import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ..errors import InputError
from .imageset import ImageSet, decode
from .tables import parse_classes, read_table

# HEIC is listed though Pillow cannot read it, so that such a photograph is refused by name and not passed over.
SUFFIXES = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".heic"}
SUFFIXES |= {".heif", ".ppm", ".pgm", ".pbm"}
CLUTTER = frozenset({"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini", "icon\r"})


def visible_files(root: Path) -> list[Path]:
    """Every file under `root`, less what operating systems and editors leave behind."""

    def wanted(name: str) -> bool:
        return not name.startswith((".", "~$")) and name.casefold() not in CLUTTER

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}.")

    found = []
    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        folders[:] = filter(wanted, folders)
        found += [Path(folder, name) for name in names if wanted(name)]
    return sorted(found, key=lambda path: _composed(path.as_posix()))


def image_files(root: Path, files: Sequence[Path]) -> list[Path]:
    if not (images := [file for file in files if file.suffix.lower() in SUFFIXES]):
        raise InputError(f"{root} holds no images, IDX files or Parquet shards.")
    notes = {".csv", ".tsv", ".txt", ".md", ".json", ".yaml", ".xml"}
    if other := [file for file in files if file.suffix.lower() not in SUFFIXES | notes]:
        warnings.warn(f"Left out {len(other)} file(s) with no image suffix, such as {other[0]}.", stacklevel=2)
    return images


def from_folders(root: Path, images: list[Path], first_label: int | None) -> ImageSet:
    """Bare images, or one folder per class. A folder named by a number is that class index."""
    places = [_relative(image, root).parts[:-1] for image in images]
    if not any(places) or {place[:1] for place in places} == {("images",)}:
        return _files(images, [_relative(image, root) for image in images])
    if not all(places):
        raise InputError(f"{images[places.index(())]} lies beside the class folders: move it into one, or away.")
    labels = parse_classes([place[0] for place in places], first_label or 0)
    return replace(_files(images, [_relative(image, root) for image in images]), labels=labels).interleaved()


def from_table(path: Path, images: list[Path], first_label: int | None) -> ImageSet:
    """The images that a CSV lists, in its order."""
    table = read_table(path, first_label)
    names = [_relative(image, path.parent) for image in images]
    rows = match_names(table.images, names, path)
    if len(set(rows)) < len(images):
        unlisted = images[min(set(range(len(images))) - set(rows))]
        message = f"Left out {len(images) - len(set(rows))} image(s) that {path} does not list, such as {unlisted}."
        warnings.warn(message, stacklevel=2)
    chosen = _files([images[row] for row in rows], [names[row] for row in rows])
    return replace(chosen, labels=table.labels, targets=table.targets)


def match_names(typed: Sequence[str], names: Sequence[PurePosixPath], table: Path) -> list[int]:
    """The index in `names` of each typed name, which may leave out the suffix and any leading folders."""
    meanings: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        for form in {name, name.with_suffix("")}:
            for start in range(len(form.parts)):
                meanings.setdefault("/".join(form.parts[start:]).casefold(), []).append(index)
    rows = []
    for text in typed:
        key = _composed(PurePosixPath(text).as_posix()).casefold()
        found = meanings.get(key, [])
        found = [index for index in found if names[index].as_posix().casefold() == key] or found
        if not found:
            raise InputError(f"{table} lists {text!r}, but there is no such image in its folder.")
        if len(found) > 1:
            raise InputError(f"{table} lists {text!r}, which could be {names[found[0]]} or {names[found[1]]}.")
        rows.append(found[0])
    return rows


def _files(paths: list[Path], names: list[PurePosixPath]) -> ImageSet:
    """An id is the file's path below the folder that all share, and keeps its suffix only if it must."""
    shared = PurePosixPath(os.path.commonpath([name.parent for name in names]))
    names = [name.relative_to(shared) for name in names]
    ids = [name.with_suffix("").as_posix() for name in names]
    if len(set(map(str.casefold, ids))) < len(set(names)):
        ids = [name.as_posix() for name in names]
    return ImageSet(ids, lambda index: decode(str(paths[index]), str(paths[index])))


def _relative(file: Path, root: Path) -> PurePosixPath:
    return PurePosixPath(_composed(file.relative_to(root).as_posix()))


def _composed(name: str) -> str:
    """macOS stores an accent apart from its letter; a typed name does not."""
    return unicodedata.normalize("NFC", name)
