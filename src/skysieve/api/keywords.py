"""What the public functions share: checked keywords, and docstrings that list their options.

An option is described once, under its field in a settings class. A function that takes it repeats
only its name, type and default, for editors; a test holds the two in step.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import wraps
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

from skysieve.core.settings import Number, convert, refuse_unknown

_COUNT = Annotated[int | None, Number(low=1)]
_COMMON: dict[str, Any] = {
    **dict.fromkeys(("threads", "jobs", "draws", "pixels", "iterations", "size"), _COUNT),
    **dict.fromkeys(("progress", "overwrite", "report", "cubes"), bool),
    **dict.fromkeys(("out", "path"), Path),
    "scheduler": str,
    "seed": Annotated[int, Number(low=0)],
}
"""The types of the arguments that several functions have."""


def public[**Arguments, Value](
    settings: Any = None,
) -> Callable[[Callable[Arguments, Value]], Callable[Arguments, Value]]:
    """Makes a wrong keyword or type an InputError, and documents the fields of `settings`."""

    def decorate(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
        names = function.__code__.co_varnames
        names = names[: function.__code__.co_argcount + function.__code__.co_kwonlyargcount]

        @wraps(function)
        def checked(*given: Arguments.args, **keywords: Arguments.kwargs) -> Value:
            refuse_unknown(keywords, [name for name in names if name != "self"])
            places = (_common(*pair) for pair in zip(names, given, strict=False))
            whole: Any = [*places, *given[len(names) :]]
            named: Any = {name: _common(name, value) for name, value in keywords.items()}
            return function(*whole, **named)

        if settings is not None and function.__doc__:
            entries = (
                f"{name}\n{textwrap.indent(text, '    ')}\n"
                for name, text in field_docs(settings).items()
            )
            section = f"Other Parameters\n----------------\n{''.join(entries)}\nReturns\n"
            checked.__doc__ = function.__doc__.replace("Returns\n", section, 1)
        return checked

    return decorate


def options_of(settings: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a function's `locals()` that are fields of `settings`, and not None."""
    names = (entry.name for entry in fields(settings))
    return {name: arguments[name] for name in names if arguments.get(name) is not None}


def field_docs(kind: type) -> dict[str, str]:
    """The text under each field of a class, which Python itself does not keep."""
    try:
        module = ast.parse(Path(inspect.getfile(kind)).read_bytes())
    except OSError:  # installed without its source
        return {}
    return {
        ast.unparse(field.target): inspect.cleandoc(str(text.value.value))
        for node in module.body
        if isinstance(node, ast.ClassDef) and node.name == kind.__name__
        for field, text in pairwise(node.body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
        if isinstance(text.value, ast.Constant)
    }


def _common(name: str, value: Any) -> Any:
    return convert(name, value, _COMMON[name]) if name in _COMMON and value is not None else value
