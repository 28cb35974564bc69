"""The error for a user's mistake, and the wording that such errors share."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

lazy from pydantic import ValidationError


class InputError(ValueError):
    """A setting or file is wrong. The command line prints the message alone, without a traceback."""


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a misspelt name: the nearest match, and the choices if they fit on a few lines."""
    choices = list(known)
    message = f"Unknown {kind} {name!r}."
    if near := get_close_matches(str(name), choices, n=1):
        message += f" Did you mean {near[0]!r}?"
    if 0 < len(choices) <= 40:
        message += f" Choose from: {', '.join(choices)}."
    return InputError(message)


@contextmanager
def blaming(subject: str) -> Iterator[None]:
    """Report whatever a library raises on the user's file, code or settings as a fault of `subject`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{subject}: {_reason(error)}") from error


def _reason(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return "; ".join(f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors()[:3])
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= 300 else text[:300] + " ..."


def differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> list[str]:
    """One phrase for each setting that differs between two nested mappings."""
    found = []
    for key in {**old, **new}:
        before, now = old.get(key), new.get(key)
        if isinstance(before, Mapping) and isinstance(now, Mapping):
            found += differences(before, now, f"{prefix}{key}.")
        elif before != now:
            found.append(f"{prefix}{key} was {before!r}, now {now!r}")
    return found
