"""Turning a data set's labels into a model's class indices."""

import re
from collections.abc import Sequence

lazy from timm.data import ImageNetInfo

from ..errors import InputError, unknown


def to_indices(
    values: list[int] | list[str], own_names: list[str] | None, names: list[str] | None, count: int
) -> list[int]:
    """Indices among a model's `count` classes.

    Names are looked up in the model's `names`. If it has none, the data must name exactly `count` classes, and they
    are taken in the order of `own_names`.
    """
    numbers = [value for value in values if isinstance(value, int)]
    if numbers:
        # Numbers stand, unless both sides name the same classes in another order.
        if own_names and names and sorted(own_names) == sorted(names) and own_names != names:
            return [names.index(own_names[number]) for number in numbers]
        if not 0 <= min(numbers) <= max(numbers) < count:
            raise InputError(
                f"The data's classes run from {min(numbers)} to {max(numbers)}, but the model's from 0 to {count - 1}."
                " If the data counts from 1, set --data.first_label 1."
            )
        return numbers
    if names is None and len(own_names or ()) != count:
        raise InputError(
            f"The data names {len(own_names or ())} classes and the model has {count}, with no names to match them by."
            " Give the model its class_names, or number the classes."
        )
    lookup = _lookup(names or own_names or [])
    indices = {}
    for name in map(str, dict.fromkeys(values)):
        found = lookup.get(name) or lookup.get(_plain(name), set())
        if not found:
            raise unknown("class name", name, names or [])
        if len(found) > 1:
            raise InputError(f"The class name {name!r} fits classes {sorted(found)} of the model: use its number.")
        indices[name] = min(found)
    return [indices[str(value)] for value in values]


def _lookup(names: Sequence[str]) -> dict[str, set[int]]:
    """The classes that each spelling could mean. ImageNet's WordNet ids answer to their English names too."""
    spellings = [[name] for name in names]
    if len(names) == 1000 and names[0] == "n01440764":
        info = ImageNetInfo()
        spellings = [[name, *info.label_name_to_description(name).split(", ")] for name in names]
    lookup: dict[str, set[int]] = {}
    for index, forms in enumerate(spellings):
        for form in (forms[0], *map(_plain, forms)):
            lookup.setdefault(form, set()).add(index)
    return lookup


def _plain(name: str) -> str:
    return re.sub(r"[\s_]+", " ", name).casefold()


def reordered(names: Sequence[str] | None, others: Sequence[str] | None) -> bool:
    """Whether both are the same classes, in different orders."""
    return list(names or ()) != list(others or ()) and sorted(names or ()) == sorted(others or ())
