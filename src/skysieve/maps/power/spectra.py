"""Bandpowers of separated components: TT, EE, BB, TE, TB and EB, with their errors."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.power.bands import FAINTEST_BEAM, cross_spectra
from skysieve.maps.power.component import Bands, ComponentSpectra
from skysieve.maps.power.theory import cmb_spectra
from skysieve.maps.power.window import Window

if TYPE_CHECKING:
    from astropy.table import Table

FIELDS = {"I": "T", "QU": "EB", "IQU": "TEB"}


@dataclass(frozen=True, eq=False)
class Estimates:
    """Unit-response maps of components. The fields are those of T, E and B that `stokes` has.

    beam          [component, ell] or [field, component, ell], with any pixel window.
    noise         [field, ell, component, component]: the covariance of the maps' noise, as C_ell.
    coefficients  [field, component, mode]: used, if given, where the window has no mask.
    maps          [stokes, component, pixel]: used otherwise; made from the coefficients if None.
    leakage       [direction, field, ell, component, source]: how much of each beam-free source
                  enters each estimate, for a 1-sigma error of the parameters in each of a set of
                  independent directions.
    misfit        [field, ell, component]: power in the maps that the model does not explain. It
                  is not subtracted, but joins the errors.
    variance      [pixel], by component and whether it is of Q and U: the pattern of uneven noise.
    splits        the same estimates from two sets of data with independent noise. The spectra are
                  then their cross-spectra, and `noise` is not used.
    """

    names: tuple[str, ...]
    stokes: str
    beam: Array
    noise: Array | None = None
    coefficients: Array | None = None
    maps: Array | None = None
    leakage: Array | None = None
    splits: tuple[Estimates, Estimates] | None = None
    misfit: Array | None = None
    variance: Mapping[tuple[str, bool], Array] = field(default_factory=dict)
    cmb: int | None = None
    """The place of a component that should have about the standard CMB's spectrum."""


@dataclass(frozen=True, eq=False)
class Power:
    """Bandpowers, in uK^2. The dictionaries are keyed by the table's columns.

    columns      `ell_min`, `ell_max`, `ell`, then `cmb`, `cmb_error`, `cmb_noise`, `cmb_ee`, ...
    windows      [band, ell]: a bandpower's expectation is its window times the true C_ell. On a
                 cut sky `cmb_ee_from_bb` and `cmb_bb_from_ee` add to those of EE and BB.
    covariances  [band, band].
    """

    columns: Table
    windows: dict[str, Array]
    covariances: dict[str, Array]

    @cached_property
    def table(self) -> Table:
        """A copy of `columns`, so that edits to it, such as to D_l, are not stored as C_l."""
        return self.columns.copy()


def power_spectra(window: Window, estimates: Estimates) -> Power:
    """Every spectrum of every component, corrected for noise, beam and mask."""
    from astropy.table import Table

    fields, size = FIELDS[estimates.stokes], window.lmax + 1
    count, shown = len(estimates.names), window.shown
    beams = np.broadcast_to(_resized(estimates.beam, size, -1), (len(fields), count, size))
    noise = np.zeros((len(fields), size, count, count))
    if estimates.splits is None and estimates.noise is not None:
        noise = _resized(estimates.noise, size, 1)
    masked = _masked_spectra(window, estimates.splits or (estimates,))
    cross = (masked[:, 0, :, :, -1] + masked[:, -1, :, :, 0]) / 2
    gain = np.divide(1, beams, out=np.zeros(beams.shape), where=np.abs(beams) >= FAINTEST_BEAM)
    shifts = _parameter_shifts(window, estimates, cross, noise, gain)
    if estimates.misfit is not None:
        extra = _resized(estimates.misfit, size, 1) * gain.swapaxes(1, 2) ** 2
        extra = np.einsum("bl,xlc,xy->bxyc", window.averaging, extra, np.eye(len(fields)))
        shifts = np.concatenate([shifts, extra[None]])

    bands = {
        "ell_min": window.edges[:-1][shown],
        "ell_max": window.edges[1:][shown] - 1,
        "ell": window.averaging[shown] @ np.arange(size),
    }
    power = Power(Table(bands, meta=_description(window, estimates)), {}, {})
    for index, name in enumerate(estimates.names):
        patterns = [estimates.variance.get((name, letter != "T")) for letter in fields]
        own = masked[:, :, :, index][..., index]
        component = ComponentSpectra(
            window, fields, own, beams[:, index], noise[..., index, index], patterns
        )
        if index == estimates.cmb and "T" in fields:
            component.expect_in_t(cmb_spectra(np.arange(size))[0])
        for group in component.solutions:
            add_spectra(power, name, component.solve(group), shifts[:, shown, ..., index])
    return power


def add_spectra(
    power: Power, component: str, spectra: Iterable[Bands], shifts: Array | None = None
) -> None:
    """`shifts` [shift, band, field, field] are those that the parameters' errors could make."""
    for bands in spectra:
        column = component if bands.name == "TT" else f"{component}_{bands.name.lower()}"
        moved = np.zeros((0, len(bands.values))) if shifts is None else shifts[(..., *bands.pair)]
        power.covariances[column] = bands.covariance + moved.T @ moved
        error = np.sqrt(np.abs(np.diag(power.covariances[column])))
        subtracted = {"_noise": bands.noise, "_foregrounds": bands.foregrounds}
        for ending, values in {"": bands.values, "_error": error, **subtracted}.items():
            if values is not None:
                power.columns[column + ending] = power.columns.Column(values, unit="uK2")
        for source, window in bands.windows.items():
            key = column if source == bands.name else f"{column}_from_{source.lower()}"
            power.windows[key] = window.astype(np.float32)


def _description(window: Window, estimates: Estimates) -> dict[str, object]:
    facts = {
        "sky_fraction": window.mean_square * window.grid.size * window.grid.pixel_area / 4 / np.pi,
        "apodisation_degrees": window.apodisation,
        "pure_b": window.purify,
        "cross_spectra_of_splits": estimates.splits is not None,
    }
    return {key: np.asarray(value).item() for key, value in facts.items()}


def _resized(values: Array, size: int, axis: int) -> Array:
    """Cut, or padded with zeros, to `size` multipoles. What is not finite becomes zero."""
    padding = [(0, 0)] * values.ndim
    padding[axis] = (0, max(size - values.shape[axis], 0))
    kept = np.take(np.pad(values, padding), np.arange(size), axis).astype(float)
    return np.where(np.isfinite(kept), kept, 0.0)


def _masked_spectra(window: Window, sets: tuple[Estimates, ...]) -> Array:
    """[ell, set, field, component, set, field, component]."""
    coefficients = [_coefficients(window, estimates) for estimates in sets]
    stacked = coefficients[0][None] if len(sets) == 1 else np.stack(coefficients)
    found = cross_spectra(window.grid.modes(window.lmax), stacked.reshape(-1, stacked.shape[-1]))
    return np.nan_to_num(found).reshape(-1, *stacked.shape[:3], *stacked.shape[:3])


def _coefficients(window: Window, estimates: Estimates) -> Array:
    given, maps = estimates.coefficients, estimates.maps
    if given is not None and not window.needs_maps:
        return given
    if maps is None:
        assert given is not None, "Estimates need maps or coefficients"
        parts = [window.grid.synthesise(given[:1])] if len(given) % 2 else []
        if len(given) > 1:
            parts.append(window.grid.synthesise(given[-2:].swapaxes(0, 1), spin=2).swapaxes(0, 1))
        maps = np.concatenate(parts)
    return window.analyse(maps)


def _parameter_shifts(
    window: Window, estimates: Estimates, cross: Array, noise: Array, gain: Array
) -> Array:
    """[shift, band, field, field, component]: independent 1-sigma changes of the bandpowers."""
    fields, count, size = gain.shape
    if estimates.leakage is None:
        return np.zeros((0, len(window.averaging), fields, fields, count))
    leakage = _resized(estimates.leakage, size, 2)
    signal = cross / window.mean_square - np.einsum("xlck,xy->lxcyk", noise, np.eye(fields))
    signal *= np.einsum("xcl,ykl->lxcyk", gain, gain)
    leaked = np.einsum("dxlck,lxkyj->dlxcyj", leakage, signal)
    linear = np.einsum("dlxcyc->dlxyc", leaked)
    # The leaked power itself, which is what matters where a faint CMB lies under bright dust.
    # A squared Gaussian has a mean square of 3.
    quadratic = np.sqrt(3) * np.einsum("dlxcyj,dylcj->dlxyc", leaked, leakage)
    shifts = np.concatenate([linear + linear.swapaxes(2, 3), quadratic])
    return np.moveaxis(np.tensordot(window.averaging, shifts, (1, 1)), 0, 1)
