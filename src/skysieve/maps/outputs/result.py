"""The result of a separation, and its files."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.ecsv import read_ecsv, write_ecsv
from skysieve.core.summary import Summary, read_summary
from skysieve.core.threads import thread_map
from skysieve.maps.analysis.beams import MapDescription
from skysieve.maps.data.layout import Layout
from skysieve.maps.densities import Density
from skysieve.maps.filtering.filters import Filters, Measured
from skysieve.maps.outputs.power import TABLE_NAME, read_power, write_power
from skysieve.maps.outputs.previews import Preview
from skysieve.maps.outputs.storage import read_tree, write_tree
from skysieve.maps.outputs.write import read_written_map, write_map
from skysieve.maps.pixels.cap import Cap
from skysieve.maps.pixels.geometry import Flat, Grid, Sphere
from skysieve.maps.power.spectra import Power
from skysieve.maps.power.tensor import Amplitude, BModes
from skysieve.maps.varying.flatten import Variation

if TYPE_CHECKING:
    from astropy.table import Table

KIND = "maps"
APPLIED_KIND = "applied"
FILTERS_NAME = "filters.fits"
GOODNESS_NAME = "goodness.ecsv"


@dataclass(frozen=True)
class Estimate:
    """A spectral parameter. `status` is "fitted", "fixed", "prior" (the data say too little, so
    it rests on a prior) or "bound" (the fit ended on one, and is not to be trusted).

    `error` is statistical. `calibration_error` is what the channels' gains and band centres add to
    it, within their tolerances; it is None in results that were stored without one.
    """

    value: float
    error: float
    unit: str
    status: str
    calibration_error: float | None = None


@dataclass(frozen=True, eq=False)
class ComponentMaps:
    """Maps by component, each [stokes, pixel] on `grid` and NaN where there are too few data.

    `maps` have unit response, and `wiener` the least mean-square error. In an IQU run, a component
    that is not polarised has only I. `power` is None only if it was stored without.
    """

    grid: Grid
    stokes: str
    descriptions: dict[str, MapDescription]
    maps: dict[str, Array]
    wiener: dict[str, Array]
    summary: Summary
    power: Power | None = field(kw_only=True)

    @property
    def components(self) -> tuple[str, ...]:
        return tuple(self.descriptions)


@dataclass(frozen=True, eq=False)
class Separation(ComponentMaps):
    """
    errors        of `maps`: noise, any misfit, and the parameters' uncertainty.
    posterior     posterior means under `densities`, if they were asked for.
    parameters    by name, such as "dust.beta"; fixed ones too.
    covariance    of the parameters named in `fitted`.
    correlations  of the sources, [component, component], for "I" and "QU" (see `previews` for the
                  components of each).
    chi2          reduced, by field and scale, in all and for each channel; see `goodness`.
    filters, previews  one for intensity and one for polarisation, if present.
    index_maps    by parameter, where it varies over the sky: layers "value", "error", "flag".
    variations    for "I" and "QU", where indices vary: what `apply` needs besides the filters.
    """

    errors: dict[str, Array]
    posterior: dict[str, Array]
    parameters: dict[str, Estimate]
    fitted: tuple[str, ...]
    covariance: Array
    correlations: dict[str, Array]
    power: Power = field(kw_only=True)
    chi2: Table
    densities: dict[str, Density]
    filters: tuple[Filters, ...]
    previews: tuple[Preview, ...]
    index_maps: dict[str, dict[str, Array]] = field(default_factory=dict)
    variations: dict[str, Variation] = field(default_factory=dict)

    @property
    def b_modes(self) -> BModes | None:
        """r and the lensing amplitude, in a polarised run."""
        if not (found := self.summary.get("b_modes")):
            return None
        r, lensing = (
            Amplitude(own["value"], own["error"], tuple(own["interval"]))
            for own in (found["r"], found["lensing_amplitude"])
        )
        return BModes(r, lensing, found["chi2"], found["bands"], found["fit"])

    @cached_property
    def goodness(self) -> Table:
        """A table of the reduced chi-square by scale and channel. Edits to it are not stored."""
        return self.chi2.copy()


_STORED = (
    *("grid", "stokes", "descriptions", "parameters", "fitted", "covariance", "correlations"),
    *("densities", "filters", "previews", "variations"),
)
_CLASSES = {
    "Cap": Cap,
    "Density": Density,
    "Description": MapDescription,
    "Estimate": Estimate,
    "Filters": Filters,
    "Flat": Flat,
    "Layout": Layout,
    "Measured": Measured,
    "Preview": Preview,
    "Sphere": Sphere,
    "Variation": Variation,
}
"""By their names in filters.fits. Those, and the names of the classes' fields, are the format."""


def write_component_maps(result: ComponentMaps, folder: Path) -> None:
    """NAME.fits and NAME_wiener.fits for each component, and the spectra."""
    files: list[tuple[str, str, dict[str, Array]]] = []
    for name in result.components:
        layers = {name: result.maps[name]}
        if isinstance(result, Separation):
            layers["error"] = result.errors[name]
            if name in result.posterior:
                layers["posterior_mean"] = result.posterior[name]
        files += [(name, "", layers), (name, "_wiener", {name: result.wiener[name]})]

    def write(file: tuple[str, str, dict[str, Array]]) -> None:
        name, suffix, layers = file
        about = result.descriptions[name]
        cards: dict[str, Any] = {
            "COMPONEN": (name, "component"),
            "ESTIMATE": ("Wiener" if suffix else "unit response", "kind of filter"),
            "FWHM": (about.beam, "[arcmin] beam"),
            "PIXWIN": (about.pixel_window, "whether a pixel window multiplies the beam"),
        }
        if about.frequency is not None:
            cards["FREQ"] = (about.frequency, "[GHz] frequency of the amplitude")
        planes = {key: own[0] if len(own) == 1 else own for key, own in layers.items()}
        write_map(folder / f"{name}{suffix}.fits", result.grid, planes, about.unit, cards)

    thread_map(write, files)
    if result.power is not None:
        write_power(result.power, folder)


def write_separation(result: Separation, folder: Path) -> None:
    """Everything but summary.json."""
    write_component_maps(result, folder)
    write_ecsv(result.chi2, folder / GOODNESS_NAME)
    for name, layers in result.index_maps.items():
        write_map(folder / _index_file(name), result.grid, layers, _index_units(result, name))
    stored = {name: getattr(result, name) for name in _STORED}
    write_tree(folder / FILTERS_NAME, stored | {"index_maps": tuple(result.index_maps)}, _CLASSES)


def read_stored(folder: Path) -> dict[str, Any]:
    """The fields of a stored `Separation` that are not maps or tables, the filters among them."""
    return {"summary": read_summary(folder, KIND), **read_tree(folder / FILTERS_NAME, _CLASSES)}


def read_component_maps(folder: Path) -> ComponentMaps:
    """What `apply` wrote."""
    summary = read_summary(folder, APPLIED_KIND)
    descriptions = {name: MapDescription(**about) for name, about in summary["components"].items()}
    grid, found = _read_maps(folder, descriptions)
    stokes = summary["settings"]["stokes"]
    power = read_power(folder) if (folder / TABLE_NAME).exists() else None
    return ComponentMaps(
        grid, stokes, descriptions, found["maps"], found["wiener"], summary, power=power
    )


def read_separation(folder: Path) -> Separation:
    stored = read_stored(folder)
    found = _read_maps(folder, stored["descriptions"])[1]
    stored["index_maps"] = {
        name: _lower(read_written_map(folder / _index_file(name))[1])
        for name in stored["index_maps"]
    }
    chi2 = read_ecsv(folder / GOODNESS_NAME)
    return Separation(**stored, **found, power=read_power(folder), chi2=chi2)


def _read_maps(folder: Path, names: Iterable[str]) -> tuple[Grid, dict[str, Any]]:
    found: dict[str, Any] = {"maps": {}, "errors": {}, "posterior": {}, "wiener": {}}
    for name in names:
        grid, layers, *_ = read_written_map(folder / f"{name}.fits")
        for kind, values in zip(("maps", "errors", "posterior"), layers.values(), strict=False):
            found[kind][name] = np.atleast_2d(values)
        [wiener] = read_written_map(folder / f"{name}_wiener.fits")[1].values()
        found["wiener"][name] = np.atleast_2d(wiener)
    return grid, found


def _index_file(parameter: str) -> str:
    return f"indices_{parameter.replace('.', '_')}.fits"


def _index_units(result: Separation, parameter: str) -> dict[str, str]:
    return dict.fromkeys(("value", "error"), result.parameters[parameter].unit)


def _lower(layers: Mapping[str, Array]) -> dict[str, Array]:
    return {name.lower(): values for name, values in layers.items()}
