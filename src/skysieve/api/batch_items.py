"""The items of a batch: where they come from, what they are called, and when they have changed."""

import hashlib
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from skysieve.api.inspect import is_fits_file
from skysieve.core.errors import InputError, refuse_above, require_file, suggest
from skysieve.core.sheet import Sheet
from skysieve.core.text import read_named, read_text
from skysieve.maps.inputs.runfile import is_run_file, read_run

MAX_LINES = 100_000
LONGEST_NAME = 60
HASHED_BYTES = 2**24
"""A file up to this size is known by its content, and a larger one by its size and date."""

_COLUMNS = ("input", "catalog", "name")


@dataclass(frozen=True)
class Item:
    """A cube with its catalogue, or a run.toml. Paths are absolute, for workers elsewhere."""

    input: Path
    catalog: Path | None = None
    name: str = ""

    @property
    def is_maps(self) -> bool:
        return is_run_file(self.input)


def gather_items(inputs: Sequence[str | Path], catalog: str | Path | None) -> list[Item]:
    """Each input is a cube, a run.toml or a list of them. `catalog` serves cubes that name none."""
    items: list[Item] = []
    for path in (Path(each).absolute() for each in inputs):
        single = is_run_file(path) or is_fits_file(path)
        items += [Item(path)] if single else _listed(path)
    if not items:
        raise InputError("batch", "it has no items", "Give cubes, run.toml files, or a list")
    if catalog is not None:
        shared = Path(catalog).absolute()
        items = [i if i.catalog or i.is_maps else replace(i, catalog=shared) for i in items]
    return _named(list(dict.fromkeys(items)))


def fingerprint(item: Item, options: Mapping[str, Any]) -> str:
    """It changes when the options do, or any file that the item reads."""
    values = [item.input, item.catalog, *options.values()]
    if item.is_maps:
        run = read_run(item.input)
        values += [*run.settings.values(), *(list(vars(c).values()) for c in run.channels)]
    plain = sorted((key, repr(value)) for key, value in options.items())
    return _digest([plain, *map(_file_state, _paths(values))])


def _listed(path: Path) -> list[Item]:
    """One path a line; or, below a header that has `input`, a table."""
    text = read_text(path)
    refuse_above(path, "lines", text.count("\n"), MAX_LINES, "Split the list")
    sheet = read_named(str(path), io.StringIO(text), _has_input, delimiters=",;\t", least=1)
    if sheet is not None:
        return _table(path, sheet)
    lines = (line.strip().strip('"') for line in text.splitlines())
    if not (paths := [line for line in lines if line and not line.startswith("#")]):
        raise InputError(path, "it lists nothing", "Give a cube or a run.toml on each line")
    return [Item(path.parent / line) for line in paths]


def _has_input(names: list[str]) -> bool:
    return "input" in map(str.lower, names)


def _table(path: Path, sheet: Sheet) -> list[Item]:
    columns = {
        word.lower().replace("catalogue", "catalog"): cells for word, cells in sheet.columns.items()
    }
    for word in set(columns) - set(_COLUMNS):
        # Other columns are ignored, but a cube must not lose its catalogue to a slip.
        if "catalog" not in columns and get_close_matches(word, ["catalog"], cutoff=0.55):
            raise InputError(path, f"its column '{word}' is unknown", suggest(word, _COLUMNS))
    items = []
    for row in range(len(columns["input"])):
        given, catalog, name = (
            columns[key][row].strip() if key in columns else "" for key in _COLUMNS
        )
        if not given:
            raise InputError(path, f"{sheet.place(row)} has no input", "Give each row one")
        items.append(Item(path.parent / given, path.parent / catalog if catalog else None, name))
    return items


def _named(items: Sequence[Item]) -> list[Item]:
    """Names are safe as folders, and differ even where the file system ignores case."""

    def plain(item: Item) -> str:
        name = item.name or f"{item.input.parent.name}_{item.input.name}".partition(".fit")[0]
        name = unicodedata.normalize("NFC", name.removesuffix(".toml"))
        return re.sub(r"[^\w+-]+", "_", name).strip("_-")[:LONGEST_NAME]

    uses = Counter(plain(item).lower() for item in items)
    return [
        replace(
            item, name=name if uses[name.lower()] == 1 and name else f"{name}_{_digest(item)[:8]}"
        )
        for item, name in zip(items, map(plain, items), strict=True)
    ]


def _paths(values: Iterable[object]) -> Iterator[Path]:
    for value in values:
        if isinstance(value, Path):
            yield value
        elif isinstance(value, tuple | list):
            yield from _paths(value)


def _file_state(path: Path) -> object:
    require_file(path)
    state = path.stat()
    if state.st_size > HASHED_BYTES:
        return state.st_size, int(state.st_mtime)
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
