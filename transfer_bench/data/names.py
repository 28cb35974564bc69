"""Matching image names as people type them."""

import unicodedata
from collections.abc import Sequence
from pathlib import PurePosixPath

from ..errors import InputError

# HEIC is listed though Pillow cannot read it, so that such a photograph is refused by name and not passed over.
SUFFIXES = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".heic"}
SUFFIXES |= {".heif", ".ppm", ".pgm", ".pbm"}


def composed(name: str) -> str:
    """macOS stores an accent apart from its letter; a typed name does not."""
    return unicodedata.normalize("NFC", name)


def _key(name: str) -> str:
    return composed(PurePosixPath(name).as_posix()).casefold()


def _stem(key: str) -> str:
    suffix = PurePosixPath(key).suffix
    return key.removesuffix(suffix) if suffix in SUFFIXES else key


def _tails(key: str) -> list[str]:
    parts = key.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def match_files(typed: Sequence[str], files: Sequence[str], lister: str, *, others: bool = False) -> list[int]:
    """The index in `files` of each typed name, which may leave out the suffix and any leading folders.

    With `others`, a name that fits no file gives -1.
    """
    keys = list(map(_key, files))
    meanings: dict[str, list[int]] = {}
    for index, key in enumerate(keys):
        for form in {*_tails(key), *_tails(_stem(key))}:
            meanings.setdefault(form, []).append(index)
    rows = []
    for text in typed:
        found = meanings.get(_key(text), [])
        found = [index for index in found if _key(text) in (keys[index], _stem(keys[index]))] or found
        if len(found) > 1:
            raise InputError(f"{lister} lists {text!r}, which could be {files[found[0]]} or {files[found[1]]}.")
        if not found and not others:
            raise InputError(f"{lister} lists {text!r}, but there is no such image in the data.")
        rows.append(found[0] if found else -1)
    return rows


def match_ids(typed: Sequence[str], ids: Sequence[str], lister: str, *, others: bool = False) -> list[int]:
    """The same against ids, which may have lost the suffix and leading folders that a typed name still has."""
    known = set(map(_key, ids))

    def as_id(text: str) -> str:
        forms = (form for tail in _tails(_key(text)) for form in (tail, _stem(tail)))
        return next((form for form in forms if form in known), _stem(_key(text)))

    return match_files(list(map(as_id, typed)), ids, lister, others=others)
