"""Whether an item's stored result still stands for its inputs."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from skysieve.api.batch_items import Item, digest
from skysieve.core.folders import MANIFEST, written_files
from skysieve.core.reads import require_file
from skysieve.core.summary import Summary
from skysieve.maps.inputs.runfile import read_run

HASHED_BYTES = 2**24
"""A file up to this size is known by its content. A larger one is known by its size, its date and
a sample of this many bytes."""
_SAMPLES = 64


@dataclass
class Fingerprint:
    """An item's options and files. `add` is told of each file that its run goes on to read."""

    item: Item
    options: Mapping[str, Any]
    files: dict[str, str] = field(default_factory=dict)
    """By their path from the input's folder, so that a survey can be moved."""

    def __post_init__(self) -> None:
        own = [path for path in (self.item.input, self.item.catalog) if path]
        for path in own:
            require_file(path)
        values = sorted((key, _text(value)) for key, value in self.options.items())
        self._own, self._digest = own, digest([values, *map(_state, own)])

    def add(self, path: Path) -> None:
        name = os.path.relpath(path.resolve(), self.item.input.parent.resolve())
        if path not in (*self._own, *_paths(self.options.values())) and name not in self.files:
            self.files[name] = _state(path)

    def record(self) -> dict[str, Any]:
        """For the summary. A file that is gone by now was temporary, as an unpacked cube is."""
        folder = self.item.input.parent
        files = {name: state for name, state in self.files.items() if (folder / name).exists()}
        return {"digest": self._digest, "files": files}

    def staleness(self, out: Path, summary: Summary) -> str | None:
        """Why the result in `out`, with this summary, must be made again, if it must."""
        names = written_files(out) if (out / MANIFEST).is_file() else ()
        if gone := sorted(name for name in names if not (out / name).exists()):
            return f"Its {gone[0]} is gone"
        earlier = summary.get("fingerprint")
        if not isinstance(earlier, dict):
            same = earlier == _first_fingerprint(self.item, self.options)
            return None if same else "Its inputs or settings have changed"
        if earlier["digest"] != self._digest:
            return "Its inputs or settings have changed"
        for name, state in earlier["files"].items():
            path = self.item.input.parent / name
            if not path.is_file() or _state(path) != state:
                return f"Its input {name} has changed"
        return None


def named_files(item: Item, options: Mapping[str, Any]) -> list[Path]:
    """The files that an item names outright, which are known before it runs."""
    values = [item.input, item.catalog, *options.values()]
    if item.is_maps:
        run = read_run(item.input)
        values += [*run.settings.values(), *(list(vars(each).values()) for each in run.channels)]
    return [path for path in _paths(values) if path.is_file()]


def _first_fingerprint(item: Item, options: Mapping[str, Any]) -> str:
    """As release 0.1.0 stored it."""
    states = (
        _state(path) if (size := path.stat().st_size) <= HASHED_BYTES else (size, _date(path))
        for path in named_files(item, options)
    )
    return digest([sorted((key, repr(value)) for key, value in options.items()), *states])


def _paths(values: Iterable[object]) -> Iterator[Path]:
    for value in values:
        if isinstance(value, Path):
            yield value
        elif isinstance(value, tuple | list):
            yield from _paths(value)


def _text(value: Any) -> str:
    """An option, whole: the `repr` of an array is only its ends."""
    if isinstance(value, Path):
        return digest([value.name, value.is_file() and _state(value)])
    if hasattr(value, "dtype") and np.ndim(value):
        return hashlib.sha256(np.asarray(value).tobytes()).hexdigest()
    return repr(value)


def _state(path: Path) -> str:
    if (size := path.stat().st_size) <= HASHED_BYTES:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    sample = hashlib.sha256(f"{size} {_date(path)}".encode())
    with path.open("rb") as stream:
        for start in range(0, size, size // _SAMPLES):
            stream.seek(start)
            sample.update(stream.read(HASHED_BYTES // _SAMPLES))
    return sample.hexdigest()


def _date(path: Path) -> int:
    return int(path.stat().st_mtime)
