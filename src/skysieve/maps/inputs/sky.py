"""The components of a run: those that it lists and configures, or those that its channels allow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError, suggest
from skysieve.core.journal import Journal
from skysieve.core.text import read_numbers
from skysieve.maps.inputs.runfile import Run, checked, locate, plain_keys, plain_name
from skysieve.maps.inputs.units import quantity
from skysieve.maps.model.choice import (
    choose_components,
    fixed_dust,
)
from skysieve.maps.model.components import BUILT_IN, Component, ComponentLike, component
from skysieve.maps.model.emission import Bandpass
from skysieve.maps.model.mixing import SkyModel, make_model

_VALUE = float | str
COMPONENT_TYPES: dict[str, Any] = {
    "law": str,
    "spectrum": str,
    "reference": _VALUE,
    "independent": bool,
}
PARAMETER_TYPES: dict[str, Any] = {
    "start": _VALUE,
    "bounds": tuple[_VALUE, _VALUE],
    "prior": tuple[_VALUE, _VALUE],
    "patch_nside": int,
    "map": str,
}


def run_model(
    run: Run,
    components: Sequence[ComponentLike] | None,
    bands: Sequence[Bandpass],
    stokes: str,
    patch_nside: int | None,
    journal: Journal,
) -> SkyModel:
    """`components` replace those of the run file, whose tables still apply to any that remain."""
    listed = [components] if isinstance(components, str) else components
    listed = run.components if listed is None else listed
    chosen, ghz = listed is None, [band.frequency for band in bands if band.template_of is None]
    if listed is None:
        listed = choose_components(ghz, stokes)
        traced = dict.fromkeys(band.template_of for band in bands)
        listed += [name for name in traced if name and name not in listed]
        journal.note(f"Components chosen from the frequencies: {', '.join(listed)}")
    entries = [_configured(entry, run) for entry in listed]
    names = [entry.name for entry in entries]
    if left_out := [str(name) for name in run.components or () if name not in names]:
        journal.note(f"These components of {run.source} are left out: {', '.join(left_out)}")
    for name in run.tables.keys() - {*names, *(run.components or ())}:
        remedy = "Add it to components" if name in BUILT_IN else suggest(name, [*names, "channel"])
        raise InputError(run.source, f"[{name}] is not one of its components", remedy)
    if chosen and "dust" in names and "dust" not in run.tables:
        place = names.index("dust")
        entries[place] = _cautious_dust(entries[place], ghz, journal)
    entries = [_with_patches(entry, patch_nside) for entry in entries]
    return make_model(entries, bands, uncorrelated=run.uncorrelated, source=run.source)


def _cautious_dust(dust: Component, ghz: Sequence[float], journal: Journal) -> Component:
    if fixed := fixed_dust(ghz):
        listed = " and ".join(f"dust.{name} at {value:g}" for name, value in fixed.items())
        journal.note(f"Too few channels see the dust to fit it, so these are fixed: {listed}")
    return dust.fix(**fixed)


@dataclass(frozen=True, eq=False)
class TabulatedLaw:
    """A spectrum that is a power law between its samples."""

    ghz: Array
    temperature: Array

    def __call__(self, ghz: Array) -> Array:
        logs = np.interp(np.log(ghz), np.log(self.ghz), np.log(self.temperature), -np.inf, -np.inf)
        return np.asarray(np.exp(logs))


def _configured(given: ComponentLike, run: Run) -> Component:
    try:
        name = plain_name(given) if isinstance(given, str) else component(given).name
        table = run.tables.get(name, {})
        place = f" in [{name}]"
        own = {key: value for key, value in table.items() if key in COMPONENT_TYPES}
        options = checked(own, COMPONENT_TYPES, run.source, place)
        entry = _with_options(given, name, options, run)
        types = dict.fromkeys((p.name for p in entry.parameters), _VALUE | dict[str, Any])
        for key, value in checked(table, COMPONENT_TYPES | types, run.source, place).items():
            entry = _with_parameter(entry, key, value, run) if key in types else entry
    except InputError as error:
        if run.folder is None or error.source == run.source:
            raise
        raise InputError(run.source, f"{error.source}: {error.cause}", error.remedy) from error
    return entry


def _with_options(given: ComponentLike, name: str, options: dict[str, Any], run: Run) -> Component:
    if "reference" in options:
        if name == "cmb" or options.get("law", name) == "co":
            raise InputError(name, "its amplitude takes no reference", "Remove that key")
        options["reference"] = quantity(options["reference"], "GHz", run.source, "reference")
    if "spectrum" in options:
        if "law" in options:
            raise InputError(name, "it has both a law and a spectrum", "Keep one")
        given = Component(name, _read_law(locate(options.pop("spectrum"), run.folder or Path())))
    elif "law" in options:
        given = component(options.pop("law"), name)
    return component(given, **options)


def _read_law(path: Path) -> TabulatedLaw:
    rows = read_numbers(path).rows
    if rows.shape[1] < 2 or not (rows[:, :2] > 0).all():
        cause = "it does not hold two columns of positive numbers"
        raise InputError(path, cause, "Give frequency in GHz, then antenna temperature")
    return TabulatedLaw(*rows[np.argsort(rows[:, 0]), :2].T)


def _with_parameter(entry: Component, key: str, value: Any, run: Run) -> Component:
    source = run.source
    unit = next(parameter.unit for parameter in entry.parameters if parameter.name == key)
    label = f"{entry.name}.{key}"

    def number(text: Any) -> float:
        return quantity(text, unit, source, label)

    if isinstance(value, str) and value.lower() == "free":
        return entry.vary(key)
    if not isinstance(value, Mapping):
        return entry.fix(**{key: number(value)})
    changes = checked(plain_keys(value, source), PARAMETER_TYPES, source, f" in {label}")
    if "map" in changes:
        changes["map"] = locate(changes["map"], run.folder or Path())
    for name in changes.keys() - {"patch_nside", "map"}:
        given = changes[name]
        changes[name] = number(given) if name == "start" else tuple(map(number, given))
    return entry.vary(key, **changes)


def _with_patches(entry: Component, nside: int | None) -> Component:
    """Parameters take the run's patch_nside unless they have their own; 0 keeps one global."""
    parameters = []
    for parameter in entry.parameters:
        own = nside if parameter.patch_nside is None else parameter.patch_nside
        if own and (own < 0 or own & (own - 1)):
            raise InputError("patch_nside", f"{own} is not a power of two", "Give 1, 2, 4, 8, ...")
        varies = bool(own) and parameter.status != "fixed"
        parameters.append(replace(parameter, patch_nside=own if varies else None))
    return replace(entry, parameters=tuple(parameters))
