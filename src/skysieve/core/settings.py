"""One converter and checker for all options. A field's annotation says all that it may hold.

@dataclass(frozen=True)
class Example:
    spacing: Annotated[float | None, Number(above=0, unit="arcsec")] = None

    def __post_init__(self) -> None:
        check(self)
"""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAliasType, get_args, get_origin, get_type_hints

import msgspec

from skysieve.core.errors import InputError, suggest

_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_WORDS |= {Path: "a path"}


@dataclass(frozen=True)
class Number:
    """The range of each number in a field, and the unit that a Quantity is converted to."""

    low: float = -math.inf
    high: float = math.inf
    above: float = -math.inf
    unit: str | None = None

    def admits(self, number: float) -> bool:
        return self.low <= number <= self.high and self.above < number < math.inf

    def __str__(self) -> str:
        if self.high < math.inf:
            return f"{max(self.low, self.above):g} to {self.high:g}"
        if self.low > -math.inf:
            return f"{self.low:g} or more"
        return f"more than {self.above:g}" if self.above > -math.inf else "a finite number"


@dataclass(frozen=True)
class Custom:
    """For a field that takes more from Python than its type says: this converts it instead."""

    convert: Callable[[Any], Any]


def check(settings: Any) -> None:
    """Convert each field of a frozen dataclass to its type, or refuse it. None is the default."""
    kind: Any = type(settings)
    types = _types(kind)
    for entry in fields(settings):
        value = getattr(settings, entry.name)
        if value is not entry.default:
            kept = entry.default if value is None else convert(entry.name, value, types[entry.name])
            object.__setattr__(settings, entry.name, kept)


def make_settings[Settings](kind: Callable[..., Settings], options: Mapping[str, Any]) -> Settings:
    """A settings dataclass from keywords, with a remedy for a misspelt one."""
    refuse_unknown(options, _types(kind))
    return kind(**options)


def refuse_unknown(names: Iterable[str], known: Iterable[str]) -> None:
    for name in sorted(set(names) - set(known)):
        raise InputError(name, "it is not an option", suggest(name, known))


def convert(name: str, value: Any, annotation: Any) -> Any:
    """`value` as the type of `annotation`. Otherwise an InputError, whose key is `name`.

    NumPy's numbers, arrays and Quantities are taken, as are numbers written as text, a single
    value for a list, and a choice in any letter case.
    """
    parts = list(_parts(annotation))
    limits = next((part for part in parts if isinstance(part, Number)), Number())
    choices = [word for part in parts if get_origin(part) is Literal for word in get_args(part)]
    try:
        for custom in (part for part in parts if isinstance(part, Custom)):
            return custom.convert(value)
        plain = _plain(value, parts, limits.unit)
        if choices and isinstance(plain, str):
            plain = {word.lower(): word for word in choices}.get(plain.strip().lower(), plain)
        if get_origin(parts[0]) in (tuple, list) and not isinstance(plain, list):
            plain = [plain]
        result = msgspec.convert(plain, annotation, strict=False, dec_hook=lambda kind, v: kind(v))
    except InputError:
        raise
    except (TypeError, ValueError, msgspec.ValidationError) as error:
        if choices:
            raise InputError(
                name, f"'{value}' is unknown", suggest(str(value), choices), name
            ) from error
        cause = f"{value!r:.80} is not of the right kind"
        raise InputError(name, cause, f"Give {_wanted(parts, limits)}", name) from error
    for number in result if isinstance(result, tuple | list) else [result]:
        if isinstance(number, int | float) and not limits.admits(number):
            fault = "not positive" if number <= limits.above == 0 else "out of range"
            raise InputError(name, f"{number} is {fault}", f"Give {limits}", name)
    return result


@cache
def _types(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind, include_extras=True)
    return {entry.name: hints[entry.name] for entry in fields(kind)}


def _parts(annotation: Any) -> Iterator[Any]:
    """The types that an annotation is made of, the outer ones first, and then its metadata."""
    origin, inner = get_origin(annotation), get_args(annotation)
    if isinstance(annotation, TypeAliasType):
        yield from _parts(annotation.__value__)
        return
    if origin in (None, Literal, tuple, list, dict):
        yield annotation
    if origin is Annotated:
        yield from (*_parts(inner[0]), *inner[1:])
    elif origin is not Literal:
        yield from (part for each in inner for part in _parts(each))


def _plain(value: Any, parts: list[Any], unit: str | None) -> Any:
    """In Python's own types."""
    if hasattr(value, "to_value"):
        value = value.to_value(unit) if unit else str(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        return [_plain(each, parts, unit) for each in value]
    if type(value) is int and str in parts and not {int, float} & set(parts):
        return str(value)  # an id, or the number of an extension
    return value


def _wanted(parts: list[Any], limits: Number) -> str:
    kinds = " or ".join(dict.fromkeys(_WORDS[part] for part in parts if part in _WORDS))
    kinds += f" in {limits.unit}" if limits.unit else ""
    for part in (part for part in parts if get_origin(part) in (tuple, list)):
        fixed = get_origin(part) is tuple and ... not in get_args(part)
        return f"{len(get_args(part)) if fixed else 'one or more'} values, each {kinds}"
    return kinds or "another value"
