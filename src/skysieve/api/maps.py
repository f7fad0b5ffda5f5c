"""Components from sky maps at several frequencies."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import astropy.units as u
import numpy as np
from numpy.typing import ArrayLike

from skysieve.api.keywords import options_of, public
from skysieve.api.result import Result, call, used
from skysieve.core.arrays import Array
from skysieve.core.errors import InputError, suggest
from skysieve.core.journal import Journal
from skysieve.core.settings import convert
from skysieve.core.summary import estimate_words, read_summary
from skysieve.maps import apply
from skysieve.maps.data.channels import Channel
from skysieve.maps.inputs.load import load_inputs, load_observation
from skysieve.maps.model.components import ComponentLike
from skysieve.maps.outputs.result import (
    KIND,
    ComponentMaps,
    Separation,
    write_component_maps,
    write_separation,
)
from skysieve.maps.pipeline import separate
from skysieve.maps.settings import MapSettings
from skysieve.report.page import Page

type Channels = str | Path | Sequence[str | Path | Channel]


ArrayUnit = Literal["uK_CMB", "uK_RJ"]


class AppliedMaps(ComponentMaps, Result):
    """Component maps, from `apply_filters` or `read_result`.

    Each is [stokes, pixel] on `grid`, and NaN where there are too few data.

    Attributes
    ----------
    maps, wiener : dict
        By component: the map with unit response, and the one of least mean-square error. The CMB
        is in uK_CMB, and a foreground in uK_RJ at its own frequency.
    descriptions : dict
        By component: its map's `unit`, `frequency` in GHz, and `beam`.
    power
        The maps' spectra in the separation's bands, with no noise subtracted.
    grid, stokes
        The pixels, HEALPix in RING order or an image's row by row; and "I", "QU" or "IQU".

    Examples
    --------
    >>> applied = skysieve.apply_filters("maps", "sky/run.toml")
    >>> applied.components, applied.to_nddata("cmb").data.shape
    (('cmb', 'synchrotron', 'dust'), (64, 64))
    """

    def write_files(self, folder: Path) -> None:
        write_component_maps(self, folder)

    def page(self) -> Page:
        from skysieve.report.map_page import page

        return page(self)

    def to_nddata(self, component: str, *, wiener: bool = False) -> Any:
        """A component's map in uK, with any WCS and errors. `meta["unit"]` says CMB or RJ.

        Its shape is [pixel] in RING order or [y, x], after a Stokes axis if it has several.
        """
        from astropy.nddata import NDData, StdDevUncertainty

        if component not in self.components:
            cause = f"'{component}' is unknown"
            raise InputError("component", cause, suggest(component, self.components))
        values, about = (
            (self.wiener if wiener else self.maps)[component],
            self.descriptions[component],
        )
        shape = (len(values), *self.grid.shape)[len(values) == 1 :]
        errors = self.errors[component] if isinstance(self, Separation) and not wiener else None
        return NDData(
            values.reshape(shape),
            uncertainty=None if errors is None else StdDevUncertainty(errors.reshape(shape)),
            wcs=getattr(self.grid, "wcs", None),
            meta=dict(vars(about), frame=self.grid.frame),
            unit=u.uK if about.unit.startswith("uK") else None,
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {', '.join(self.components)}, trusted={self.trusted}>"


class MapResult(AppliedMaps, Separation):
    """A separation, from `separate_maps` or `read_result`. It has all that `AppliedMaps` has.

    Attributes
    ----------
    errors, posterior : dict
        By component, [stokes, pixel]: the 1-sigma error of `maps`, and any posterior mean.
    parameters : dict
        By name, such as "dust.beta": `value`, `error`, `unit` and `status`.
    covariance, fitted
        The covariance [parameter, parameter] of the fitted parameters, and their names.
    correlations : dict
        The sources' correlation matrix, for "I" and "QU".
    power
        The power spectra, as C_l in uK^2: `table`, `windows` and `covariances`.
    densities : dict
        By component: `edges`, `observed` and the deconvolved `source`.
    index_maps : dict
        By parameter that varies over the sky: `value`, `error` and `flag`.

    Examples
    --------
    >>> result = skysieve.read_result("maps")
    >>> result.errors["cmb"].shape, result.power.table.colnames[:2]
    ((1, 4096), ['ell_min', 'ell_max'])
    """

    def write_files(self, folder: Path) -> None:
        write_separation(self, folder)


@public(MapSettings)
def separate_maps(
    channels: Channels,
    components: Sequence[ComponentLike] | None = None,
    *,
    threads: int | None = None,
    progress: bool = False,
    method: Literal["likelihood", "lagged"] | None = None,
    stokes: Literal["I", "QU", "IQU"] | None = None,
    mask: str | Path | ArrayLike | None = None,
    output_beam: str | float | u.Quantity | None = None,
    pixel_window: bool | None = None,
    patch_nside: int | None = None,
    patch_centre: str | None = None,
    patch_size: str | u.Quantity | None = None,
    patch_pixels: int | None = None,
    point_sources: bool | None = None,
    cmb_filter: Literal["auto", "model", "measured"] | None = None,
    reconstruction: Literal["optimal", "pseudoinverse"] | None = None,
    wiener: Literal["auto", "exact", "harmonic"] | None = None,
    lmax: int | None = None,
    bins: int | Sequence[int] | None = None,
    apodisation: float | u.Quantity | None = None,
    purify: bool | None = None,
    lags: Sequence[float | tuple[int, int]] | None = None,
    minimiser: Literal["fast", "alternating"] | None = None,
    posterior_mean: bool | None = None,
    gain_error: float | None = None,
    frequency_error: float | None = None,
    angle_error: float | u.Quantity | None = None,
) -> MapResult:
    """Fit the components' spectral parameters, and make their maps and power spectra.

    An option that is given wins over a run.toml. One that is None is the file's, or the default.

    Parameters
    ----------
    channels : path, or list of paths and Channel
        A run.toml, or a map for each frequency.
    components : list, optional
        Names, emission laws as functions, or the results of `component`. Default: those that the
        frequencies can constrain.
    threads : int, optional
        The number of cores to use. Default: all.
    progress : bool
        Print what the command would.

    Returns
    -------
    MapResult
        Its maps are [stokes, pixel]: the CMB in uK_CMB, and foregrounds in uK_RJ.

    Raises
    ------
    InputError
        If an input or an option cannot be used, or the channels cannot tell the components apart.
    FitError
        If no model can be fitted.

    Examples
    --------
    >>> result = skysieve.separate_maps("sky/run.toml", lmax=600)
    >>> round(result.parameters["dust.beta"].value, 1), result.maps["cmb"].shape
    (1.8, (1, 4096))
    >>> folder = result.write("maps", report=False)
    """
    options = options_of(MapSettings, locals())
    return call(partial(run_maps, channels, components, options), threads, progress)


@public()
def apply_filters(
    result: Separation | str | Path,
    channels: Channels | Array | Sequence[Array],
    *,
    unit: ArrayUnit | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> AppliedMaps:
    """Run a separation's filters on other maps, without fitting again.

    Parameters
    ----------
    result : MapResult or path
        A separation, or its folder.
    channels : path, list of paths and Channel, or arrays
        The same channels on the same grid: splits, noise or simulations. Bare arrays are in the
        order of the result's channels, each [stokes, pixel] in RING order or [stokes, y, x].
    unit : {"uK_CMB", "uK_RJ"}, optional
        Of bare arrays, which need it.
    threads : int, optional
        The number of cores to use. Default: all.
    progress : bool
        Print what the command would.

    Returns
    -------
    AppliedMaps
        In the shapes, units and beams of the separation's own maps.

    Raises
    ------
    InputError
        If the channels are not those of the separation.

    Examples
    --------
    >>> other = skysieve.simulate_maps(pixels=64, seed=1).write("other", report=False)
    >>> skysieve.apply_filters("maps", other / "run.toml").maps["dust"].shape
    (1, 4096)
    """
    if not isinstance(result, Separation):
        result = convert("result", result, Path)
    if unit is not None:
        channels = apply.array_channels(result, _arrays(channels), convert("unit", unit, ArrayUnit))
    return call(partial(run_apply, result, channels), threads, progress)


def run_maps(
    channels: Any,
    components: Sequence[ComponentLike] | None,
    options: Mapping[str, Any],
    journal: Journal,
) -> MapResult:
    observation, model, settings = load_inputs(_checked(channels), components, journal, **options)
    observation = replace(observation, disposable=True)
    result = MapResult._adopt(separate(observation, model, settings, journal))
    for name in result.fitted:
        journal.say(f"{name} = {estimate_words(result.summary['parameters'][name])}", "bold")
    if found := result.b_modes:
        r, lensing = found.r, found.lensing_amplitude
        interval = "{:.2g} to {:.2g} at 95%".format(*r.interval)
        journal.say(f"r = {r.value:.2g} +- {r.error:.2g} ({interval})", "bold")
        journal.say(f"lensing amplitude = {lensing.value:.3g} +- {lensing.error:.2g}", "bold")
    return result


def run_apply(result: Separation | str | Path, channels: Any, journal: Journal) -> AppliedMaps:
    source = Path(result) if isinstance(result, str) else used(result)
    summary = read_summary(source, KIND) if isinstance(source, Path) else source.summary
    for problem in summary["problems"]:
        journal.distrust(problem)
    kept = ("stokes", "patch_centre", "patch_size", "patch_pixels")
    with journal.stage("reading"):
        options = {name: summary["settings"][name] for name in kept}
        observation = load_observation(_checked(channels), journal, **options)
    return AppliedMaps._adopt(apply.apply_filters(source, observation, journal))


def _arrays(channels: Any) -> list[Array]:
    arrays = list(_checked(channels)) if isinstance(channels, Iterable) else [channels]
    if not all(isinstance(each, np.ndarray) and not hasattr(each, "unit") for each in arrays):
        raise InputError("unit", "it is only for bare arrays", "Leave it out")
    return arrays


def _checked(channels: Any) -> Any:
    if not isinstance(channels, PathLike | Channel | Iterable):
        cause = f"{channels!r:.80} is not of the right kind"
        raise InputError("channels", cause, "Give a run.toml, or a list of paths and Channels")
    return channels
