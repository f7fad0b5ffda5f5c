"""run.toml: its keys, checked, and turned into channels, components and settings."""

import json
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, get_type_hints

from skysieve.core.errors import InputError, suggest
from skysieve.core.settings import convert
from skysieve.core.text import read_text
from skysieve.maps.data.channels import Channel
from skysieve.maps.inputs.units import is_quantity
from skysieve.maps.model.components import Component
from skysieve.maps.settings import MapSettings

PATH_KEYS = (
    *("map", "bandpass", "noise_rms_map", "noise_variance_map"),
    *("noise_inverse_variance_map", "hits_map", "noise_spectrum", "filter_transfer"),
)
# A bare number passes here, so that the message can say which unit it lacks.
_QUANTITY = str | float
CHANNEL_TYPES: dict[str, Any] = {
    **{entry.name: str for entry in fields(Channel) if entry.name != "wcs"},
    **dict.fromkeys(("frequency", "beam", "noise_beam", "pixel_size", "sigma0"), _QUANTITY),
    **dict.fromkeys(("noise_rms", "polarisation_noise_rms"), _QUANTITY),
    **dict.fromkeys(("noise_knee", "noise_slope", "gain_error", "frequency_error"), _QUANTITY),
    "angle_error": _QUANTITY,
    "splits": tuple[str, str],
    "hdu": int | str,
    "columns": int | str | list[int | str],
    "pixel_window": bool,
}
RUN_TYPES: dict[str, Any] = {
    "components": list[str],
    "uncorrelated": list[tuple[str, str]],
    "channel": list[dict[str, Any]],
    **get_type_hints(MapSettings, include_extras=True),
    "mask": str,
}


@dataclass(frozen=True)
class Run:
    """What to separate. `tables` hold the file's [dust] and the like, not yet interpreted."""

    source: str
    channels: tuple[Channel, ...]
    components: tuple[str | Component, ...] | None = None
    tables: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    uncorrelated: tuple[tuple[str, str], ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    folder: Path | None = None


def is_run_file(path: Path) -> bool:
    """Also run.toml.txt, as some editors save it."""
    return ".toml" in map(str.lower, path.suffixes)


def read_run(path: Path) -> Run:
    """Paths in the file are relative to it."""
    content = plain_keys(_parse(path), path)
    tables = {k: v for k, v in content.items() if isinstance(v, dict) and k not in RUN_TYPES}
    if isinstance(content.get("channel"), dict):
        raise InputError(path, "[channel] has single brackets", "Start each with [[channel]]")
    values = checked({k: v for k, v in content.items() if k not in tables}, RUN_TYPES, path, "")
    entries = values.pop("channel", [])
    if not entries:
        raise InputError(path, "it lists no channel", "Add a [[channel]] table for each map")
    channels = tuple(_channel(entry, path, number) for number, entry in enumerate(entries, 1))
    components, pairs = values.pop("components", None), values.pop("uncorrelated", [])
    if "mask" in values:
        values["mask"] = locate(values["mask"], path.parent)
    return Run(
        str(path),
        channels,
        None if components is None else tuple(map(plain_name, components)),
        {name: plain_keys(table, path) for name, table in tables.items()},
        tuple((plain_name(first), plain_name(second)) for first, second in pairs),
        values,
        path.parent,
    )


def toml_lines(values: Mapping[str, object]) -> list[str]:
    """A line for each value that is not None. TOML spells strings and lists as JSON does."""
    given = {key: value for key, value in values.items() if value is not None}
    return [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in given.items()]


def plain_name(name: str) -> str:
    return re.sub(r"[ -]", "_", name.strip().lower()).replace("polariz", "polaris")


def plain_keys(table: Mapping[str, Any], path: object) -> dict[str, Any]:
    """The table with its keys in lower case, and underscores for hyphens."""
    plain: dict[str, Any] = {}
    for key, value in table.items():
        if plain_name(key) in plain:
            raise InputError(path, f"it gives '{key}' twice", "Keep one, and spell it one way")
        plain[plain_name(key)] = value
    return plain


def checked(
    table: Mapping[str, Any], types: Mapping[str, Any], path: object, place: str
) -> dict[str, Any]:
    """The table's values as their types. `place` says where it is, as in " in [dust]"."""
    found = {}
    for key, value in table.items():
        if key not in types:
            raise InputError(path, f"'{key}'{place} is not a key", _advice(key, types, place))
        try:
            found[key] = convert(
                key, value.strip() if isinstance(value, str) else value, types[key]
            )
        except InputError as error:
            cause = f"{key} = {value!r}{place} is not valid"
            raise InputError(path, cause, error.remedy) from error
    return found


def locate(name: str, folder: Path) -> Path:
    """A path as written in a run file, on any system."""
    path = Path(name.replace("\\", "/"))
    return folder / (path.expanduser() if path.parts[:1] == ("~",) else path)


def _advice(key: str, keys: Iterable[str], place: str) -> str:
    if place and key in RUN_TYPES:
        return "Move it to the top of the file, above every [table]"
    return suggest(key, keys)


def _parse(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads("\n".join(text.splitlines()))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        place = re.search(r"line (\d+)", str(error))
        line = text.splitlines()[int(place[1]) - 1 if place else -1].strip()[:80]
        remedy = 'Write key = "value" with straight quotes and / in paths; start remarks with #'
        raise InputError(path, f"it is not valid TOML: {error}: {line}", remedy) from error


def _channel(entry: Mapping[str, Any], path: Path, number: int) -> Channel:
    values = checked(plain_keys(entry, path), CHANNEL_TYPES, path, f" in channel {number}")
    if "map" not in values:
        raise InputError(path, f"channel {number} has no map", 'Add map = "file.fits"')
    for key, value in values.items():
        if key in PATH_KEYS or (key in ("beam", "noise_beam") and not is_quantity(value)):
            values[key] = locate(value, path.parent)
        elif key == "splits":
            values[key] = tuple(locate(name, path.parent) for name in value)
    return Channel(**values)
