"""Write api.md from the signatures and docstrings of the public names."""

import inspect
import re
from annotationlib import Format
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import skysieve
from skysieve.api.keywords import field_docs

NAMES = (
    *("simulate_stars", "extract_spectra", "StarResult", "combine_spectra"),
    *("simulate_maps", "separate_maps", "Channel", "component", "MapResult"),
    *("apply_filters", "AppliedMaps", "read_result", "run_batch", "reproduce"),
    *("SkysieveError", "InputError", "FitError", "UntrustedWarning"),
)
"""In the order in which their examples run."""
INTERNAL = ("write_files", "page", "exit_status")
INTRODUCTION = """# API reference

`python docs/make_reference.py` writes this page from the docstrings. [Python](python.md) is the
guide. The examples run in order in one folder, after `import skysieve`.
"""


def reference() -> str:
    parts = [INTRODUCTION, ", ".join(f"[`{name}`](#{name.lower()})" for name in NAMES) + "\n"]
    for name in NAMES:
        thing = getattr(skysieve, name)
        parts.append(f"## {name}\n")
        if inspect.isfunction(thing):
            parts.append(signature(name, thing))
        parts += sections(inspect.getdoc(thing))
        if hasattr(thing, "write"):
            parts += members(thing)
    return "\n".join(parts)


def signature(name: str, function: object) -> str:
    found = inspect.signature(function, annotation_format=Format.STRING)
    found = found.replace(parameters=list(found.parameters.values())["." in name :])
    return f"```text\n{name}{found.format(max_width=80, quote_annotation_strings=False)}\n```\n"


def sections(docstring: str) -> Iterator[str]:
    """A docstring in NumPy's style as Markdown: each list of entries becomes a table."""
    summary, *rest = re.split(r"\n+([A-Z][\w ]+)\n-{3,}\n", docstring)
    yield summary + "\n"
    for title, text in zip(rest[::2], rest[1::2], strict=True):
        if title == "Examples":
            yield f"```pycon\n{text.strip()}\n```\n"
        else:
            entries = re.findall(r"^(\S.*?)(?: : (.*))?$((?:\n +.*)*)", text, re.MULTILINE)
            rows = {name: f"*{kind}.* {words}" if kind else words for name, kind, words in entries}
            yield table(title, rows)


def members(kind: type) -> Iterator[str]:
    """The fields, properties and methods that no class before it on the page has shown."""
    shown = [getattr(skysieve, name) for name in NAMES[: NAMES.index(kind.__name__)]]
    bases = [
        base
        for base in kind.__mro__[-2::-1]
        if base.__module__.startswith("skysieve")
        and not any(isinstance(other, type) and issubclass(other, base) for other in shown)
    ]
    facts, methods = {}, {}
    for base in bases:
        facts |= field_docs(base)
        for name, member in vars(base).items():
            if isinstance(member, property | cached_property) and member.__doc__:
                facts[name] = member.__doc__
            elif inspect.isfunction(member) and name not in INTERNAL:
                methods[name] = member
    if facts := {name: text for name, text in facts.items() if not name.startswith("_")}:
        yield table("Fields and properties", facts)
    for name in (name for name in methods if not name.startswith("_")):
        yield f"### {kind.__name__}.{name}\n"
        yield signature(f"result.{name}", methods[name])
        yield from sections(inspect.getdoc(methods[name]))


def table(title: str, rows: dict[str, str]) -> str:
    lines = (
        f"| `{name}` | {' '.join(text.split()).replace('|', r'\|')} |\n"
        for name, text in rows.items()
    )
    return f"| {title} | |\n|---|---|\n{''.join(lines)}"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference(), encoding="utf-8")
