"""From an attack's name and options, or its parts as YAML lists them, to an `Attack`."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, validate_call

from ..catalog import ATTACKS
from ..errors import InputError, blaming, unknown
from ..plugins import name_and_settings, users_own
from . import recipes
from .parts import Attack, Part

AttackRef = str | Mapping[str, Any] | Attack

PART_LISTS = ("canvases", "views", "patches", "objectives", "rules")

_validated: Callable[..., Any] = lru_cache(validate_call)


def build_attack(attack: AttackRef, options: Mapping[str, Any]) -> tuple[str, dict[str, Any], Attack]:
    """The name that records will carry, those options that are not the defaults, and the attack."""
    if isinstance(attack, str):
        recipe = _recipe(attack)
        name, built = attack.rpartition(":")[2], _call(recipe, attack, options)
        options = dict(_changed(recipe, options)) if options else {}
    elif options:
        raise InputError(f"Options ({', '.join(options)}) apply to a named attack. Set them on this one's parts.")
    elif isinstance(attack, Mapping):
        settings = dict(attack)
        name = str(settings.pop("name", "custom"))
        built = _part(settings if settings.keys() & _part_classes() else {"Iterative": settings})
    else:
        name, built = type(attack).__name__, attack
    if not isinstance(built, Attack):
        raise InputError(f"{name} gives a {type(built).__name__}, not an Attack.")
    return name, dict(options), built


def _changed(recipe: Callable[..., Any], options: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Options that differ from their defaults, as the recipe reads them: YAML gives `1e-3` as text."""
    for key, parameter in inspect.signature(recipe, eval_str=True).parameters.items():
        if key in options:
            adapter = TypeAdapter(Any if parameter.annotation is parameter.empty else parameter.annotation)
            if (value := adapter.validate_python(options[key])) != parameter.default:
                yield key, adapter.dump_python(value, mode="json")


def _recipe(name: str) -> Callable[..., Any]:
    return getattr(recipes, name.replace("-", "_")) if name in ATTACKS else users_own("attack", name, ATTACKS)


def _call(maker: Callable[..., Any], name: str, options: Mapping[str, Any]) -> Any:
    known = inspect.signature(maker).parameters
    for key in options:
        if key not in known:
            raise unknown(f"option of {name}", key, known)
    with blaming(f"Bad settings for {name}"):
        return (maker if isinstance(maker, type) else _validated(maker))(**options)


def _part(entry: Any) -> Any:
    (name, settings), classes = name_and_settings("part", entry), _part_classes()
    kind = classes.get(name) or users_own("part", name, classes)
    with blaming(f"Bad settings for {name}"):
        settings = dict(settings)
        for key in settings.keys() & PART_LISTS:
            settings[key] = [
                _part(item) for item in (settings[key] if isinstance(settings[key], list) else [settings[key]])
            ]
    return _call(kind, name, settings)


def _part_classes() -> dict[str, type[Part]]:
    def below(kind: type[Part]) -> Iterator[type[Part]]:
        for child in kind.__subclasses__():
            yield child
            yield from below(child)

    own = (kind for kind in below(Part) if kind.__module__.startswith(f"{__package__}."))
    return {kind.__name__: kind for kind in own if kind.__module__ != Part.__module__}
