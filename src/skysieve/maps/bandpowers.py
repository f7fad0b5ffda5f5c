"""Hands the separated parts to the power-spectrum estimator."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.analysis import Analysis
from skysieve.maps.filtering.reconstruct import Maps, reconstruct
from skysieve.maps.filtering.uncertainty import leakage
from skysieve.maps.pixels.linear import diagonal, mix_modes, transpose
from skysieve.maps.pixels.offsets import LowOrders
from skysieve.maps.power.spectra import Estimates, Power, power_spectra
from skysieve.maps.power.window import Window, make_window
from skysieve.maps.settings import MapSettings
from skysieve.maps.stack import regrid, restack, union


def component_power(
    parts: Sequence[Analysis], maps: Sequence[Maps], settings: MapSettings
) -> Power:
    """Spectra over the region of the fit: those of the splits' cross, if every channel has them."""
    layouts = [part.filters.layout for part in parts]
    excluded = union([None if own.region is None else own.crop(~own.region) for own in layouts])
    window = make_window(
        layouts[0].sky,
        None if excluded is None else ~excluded,
        apodisation=settings.apodisation,
        lmax=settings.lmax,
        bins=settings.bins,
        purify=settings.purify,
        polarised=any(layout.spin for layout in layouts),
        periodic=not any(layout.padded for layout in layouts),
    )
    estimates = _describe(parts, maps, window)
    reach = min(layout.lmax for layout in layouts)

    def with_maps(sets: Sequence[Maps]) -> Estimates:
        return replace(
            estimates, maps=_join(parts, list(map(_planes, parts, sets, strict=True)), 1)
        )

    if all(channel.splits for part in parts for channel in part.observation.channels):
        first, second = (with_maps([_split(part, half) for part in parts]) for half in (0, 1))
        estimates = replace(estimates, splits=(first, second))
    elif window.needs_maps or any(own.pixelwise for own in maps) or window.lmax > reach:
        estimates = with_maps(maps)
    else:
        coefficients = [_coefficients(part, window) for part in parts]
        estimates = replace(estimates, coefficients=_join(parts, coefficients, 1))
    power = power_spectra(window, estimates)
    for name in set(estimates.names) - set(parts[-1].filters.components):
        _drop_polarisation(power, name)
    return power


def _describe(parts: Sequence[Analysis], maps: Sequence[Maps], window: Window) -> Estimates:
    """All but the maps themselves."""
    ell, beams, noises, misfits, leaks = np.arange(window.lmax + 1), [], [], [], []
    before, total = 0, sum(len(part.fit.theta) for part in parts)
    for part, own in zip(parts, maps, strict=True):
        filters, noise = part.filters, _noise(part, own, window)
        # The last row of a layout stands for all smaller scales.
        rows = np.minimum(ell, filters.layout.lmax + 1)
        beams.append(np.repeat(filters.beams[None, :, rows], len(noise), axis=0))
        misfits.append((np.maximum(part.excess - 1, 0) * diagonal(noise))[:, rows])
        if filters.measured is not None:
            cmb = filters.cmb
            noise[..., cmb, cmb] += filters.measured.foregrounds * filters.gain[cmb] ** 2
        noises.append(noise[:, rows])
        leak = leakage(filters, part.fit)[:, :, rows].swapaxes(0, 1)
        after = total - before - leak.shape[1]  # each part has its own parameters
        leaks.append(np.pad(leak, [(0, 0), (before, after), *[(0, 0)] * 3]))
        before = total - after
    return Estimates(
        parts[0].filters.components,
        "".join(part.filters.layout.stokes for part in parts),
        beam=_join(parts, beams, 1),
        noise=_join(parts, noises, 2, 3),
        leakage=_join(parts, leaks, 3, 4).swapaxes(0, 1),
        misfit=_join(parts, misfits, 2),
        variance=_variances(parts, maps),
    )


def _join(parts: Sequence[Analysis], arrays: Sequence[Array], *axes: int) -> Array:
    """Along the first axis, with zeros on `axes` for the components that a part lacks."""
    names, found = parts[0].filters.components, []
    for part, array in zip(parts, arrays, strict=True):
        own = [names.index(name) for name in part.filters.components]
        for axis in axes if len(own) < len(names) else ():
            shape = (*array.shape[:axis], len(names), *array.shape[axis + 1 :])
            wider = np.zeros(shape, array.dtype)
            wider[(slice(None),) * axis + (own,)] = array
            array = wider
        found.append(array)
    return found[0] if len(found) == 1 else np.concatenate(found)


def _coefficients(part: Analysis, window: Window) -> Array:
    weights = part.filters.with_gain(part.filters.unit_weights())
    modes = window.grid.modes(window.lmax)
    return mix_modes(weights, part.stack.coefficients, modes).swapaxes(0, 1)


def _planes(part: Analysis, maps: Maps) -> Array:
    """[stokes, component, pixel], without the gradient that a dipole leaves across a patch."""
    layout, unit = part.filters.layout, maps.unit
    if layout.padded:
        unit = np.nan_to_num(unit)
        LowOrders(layout.grid, layout.region, gradient=True).remove(unit)
    return layout.crop(unit).swapaxes(0, 1)


def _split(part: Analysis, half: int) -> Maps:
    layout = part.filters.layout
    values = [
        regrid(c.splits[half].astype(np.float32), c.grid, layout.sky, layout.grid, layout.spin)
        for c in part.observation.channels
        if c.splits
    ]
    stack = restack(layout, values)
    return reconstruct(replace(part.filters, layout=stack.layout), stack, wiener=False)


def _noise(part: Analysis, maps: Maps, window: Window) -> Array:
    """[field, ell, component, component]: the noise covariance of the maps under the window."""
    filters, layout = part.filters, part.filters.layout

    def mean(values: Array) -> Array:
        values = layout.crop(values)
        if window.weights is None:
            return np.asarray(values.mean(axis=(-2, -1), dtype=float))
        weighted = np.where(window.weights > 0, values, 0) * window.weights**2
        return np.asarray(weighted.mean(axis=(-2, -1), dtype=float) / window.mean_square)

    weights = filters.unit_weights()
    if maps.pixelwise:
        levels = np.ones(len(layout.names))
        change = mean(maps.variance) / filters.pixel_variance(weights).sum(1)
        weights = weights * np.sqrt(change)[:, None]
    else:
        levels = np.array([1 if own is None else mean(own) for own in layout.patterns])
    weights = filters.with_gain(weights)
    noise = weights * (levels * layout.noise.T)[:, None] @ transpose(weights)
    return np.array(np.broadcast_to(noise, filters.sources.shape))


def _variances(parts: Sequence[Analysis], maps: Sequence[Maps]) -> dict[tuple[str, bool], Array]:
    return {
        (name, part.filters.layout.spin > 0): part.filters.layout.crop(variance).mean(axis=0)
        for part, own in zip(parts, maps, strict=True)
        if part.filters.layout.uneven
        for name, variance in zip(part.filters.components, own.variance, strict=True)
    }


def _drop_polarisation(power: Power, name: str) -> None:
    pattern = re.compile(rf"{name}_(ee|bb|te|tb|eb)(_error|_noise|_from_..)?")
    for kept in (power.columns.values, power.columns.units, power.windows, power.covariances):
        for key in list(filter(pattern.fullmatch, kept)):
            del kept[key]
