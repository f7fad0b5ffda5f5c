"""The items of a batch: where they come from, what they are called, and when they have changed."""

import hashlib
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path

from skysieve.api.inspect import is_fits_file
from skysieve.core.errors import InputError, refuse_above, suggest
from skysieve.core.sheet import Sheet
from skysieve.core.text import read_named, read_text
from skysieve.maps.inputs.runfile import is_run_file, locate

MAX_LINES = 100_000
LONGEST_NAME = 60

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
    return [Item(locate(line, path.parent)) for line in paths]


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
        items.append(
            Item(
                locate(given, path.parent), locate(catalog, path.parent) if catalog else None, name
            )
        )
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
            item, name=name if uses[name.lower()] == 1 and name else f"{name}_{digest(item)[:8]}"
        )
        for item, name in zip(items, map(plain, items), strict=True)
    ]


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
