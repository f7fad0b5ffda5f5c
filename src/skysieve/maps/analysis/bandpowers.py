"""Hands the separated groups to the power-spectrum estimator."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.analysis.groups import Analysis
from skysieve.maps.data.layout import Layout
from skysieve.maps.data.stack import regrid, restack, union
from skysieve.maps.filtering.filters import Filters
from skysieve.maps.filtering.reconstruct import Maps, reconstruct
from skysieve.maps.filtering.uncertainty import leakage
from skysieve.maps.pixels.linear import diagonal, transpose, weighted_mean
from skysieve.maps.pixels.offsets import LowOrders
from skysieve.maps.power.spectra import Estimates, Power, add_spectra, power_spectra
from skysieve.maps.power.window import Window, make_window
from skysieve.maps.settings import MapSettings
from skysieve.maps.varying.flatten import flatten


def spectra_window(layouts: Sequence[Layout], settings: MapSettings) -> Window:
    """Over the region that every Stokes group was fitted in."""
    excluded = union([None if own.region is None else own.crop(~own.region) for own in layouts])
    return make_window(
        layouts[0].sky,
        None if excluded is None else ~excluded,
        apodisation=settings.apodisation,
        lmax=settings.lmax,
        bins=settings.bins,
        purify=settings.purify,
        polarised=any(layout.spin for layout in layouts),
        periodic=not any(layout.padded for layout in layouts),
    )


def component_power(groups: Sequence[Analysis], maps: Sequence[Maps], window: Window) -> Power:
    """Every spectrum: those of the splits' cross, if every channel has them."""
    every, estimates = [group.filters for group in groups], _describe(groups, maps, window)
    reach = min(group.filters.layout.lmax for group in groups)

    def with_maps(sets: Sequence[Maps]) -> Estimates:
        return replace(
            estimates, maps=_join(every, list(map(_planes, every, sets, strict=True)), 1)
        )

    if all(channel.splits for group in groups for channel in group.observation.channels):
        first, second = (with_maps([_split(group, half) for group in groups]) for half in (0, 1))
        estimates = replace(estimates, splits=(first, second))
    elif window.needs_maps or any(own.pixelwise for own in maps) or window.lmax > reach:
        estimates = with_maps(maps)
    else:
        coefficients = [_coefficients(group, window) for group in groups]
        estimates = replace(estimates, coefficients=_join(every, coefficients, 1))
    power = power_spectra(window, estimates)
    last = groups[-1]
    if last.refinement and last.refinement.spectra and last.filters.cmb is not None:
        add_spectra(
            power, last.filters.components[last.filters.cmb], last.refinement.spectra.bands()
        )
    for name in set(estimates.names) - set(groups[-1].filters.components):
        _drop_polarisation(power, name)
    return power


def plain_power(every: Sequence[Filters], maps: Sequence[Maps], window: Window) -> Power:
    """The spectra of these maps as they are: corrected for beam and mask, but for no noise."""
    ell = np.arange(window.lmax + 1)
    beams = [
        np.array([own.beams[:, np.minimum(ell, own.layout.lmax + 1)]] * len(own.layout.stokes))
        for own in every
    ]
    planes = _join(every, list(map(_planes, every, maps, strict=True)), 1)
    stokes = "".join(own.layout.stokes for own in every)
    estimates = Estimates(every[0].components, stokes, _join(every, beams, 1), maps=planes)
    power = power_spectra(window, estimates)
    for name in set(estimates.names) - set(every[-1].components):
        _drop_polarisation(power, name)
    return power


def _describe(groups: Sequence[Analysis], maps: Sequence[Maps], window: Window) -> Estimates:
    """All but the maps themselves."""
    ell, beams, noises, misfits, leaks = np.arange(window.lmax + 1), [], [], [], []
    every = [group.filters for group in groups]
    before, total = 0, sum(len(g.fit.theta) + (g.response_error is not None) for g in groups)
    for group, own in zip(groups, maps, strict=True):
        filters, noise = group.filters, _noise(group, own, window)
        # The last row of a layout stands for all smaller scales.
        rows = np.minimum(ell, filters.layout.lmax + 1)
        beams.append(np.repeat(filters.beams[None, :, rows], len(noise), axis=0))
        unsure = np.hypot(np.maximum(group.excess - 1, 0), group.noise_error)
        misfits.append((unsure * diagonal(noise))[:, rows])
        if filters.measured is not None:
            cmb = filters.cmb
            noise[..., cmb, cmb] += filters.measured.foregrounds * filters.gain[cmb] ** 2
        noises.append(noise[:, rows])
        leak = leakage(filters, group.fit)[:, :, rows].swapaxes(0, 1)
        if group.response_error is not None:  # it is one more direction
            leak = np.pad(leak, [(0, 0), (0, 1), *[(0, 0)] * 3])
            leak[:, -1, :, filters.cmb, filters.cmb] = group.response_error[:, rows]
        after = total - before - leak.shape[1]  # each group has its own parameters
        leaks.append(np.pad(leak, [(0, 0), (before, after), *[(0, 0)] * 3]))
        before = total - after
    return Estimates(
        groups[0].filters.components,
        "".join(group.filters.layout.stokes for group in groups),
        beam=_join(every, beams, 1),
        noise=_join(every, noises, 2, 3),
        leakage=_join(every, leaks, 3, 4).swapaxes(0, 1),
        misfit=_join(every, misfits, 2),
        variance=_variances(groups, maps),
        cmb=every[0].cmb,
    )


def _join(filters: Sequence[Filters], arrays: Sequence[Array], *axes: int) -> Array:
    """Along the first axis, with zeros on `axes` for the components that a group lacks."""
    names, found = filters[0].components, []
    for each, array in zip(filters, arrays, strict=True):
        own = [names.index(name) for name in each.components]
        for axis in axes if len(own) < len(names) else ():
            shape = (*array.shape[:axis], len(names), *array.shape[axis + 1 :])
            wider = np.zeros(shape, array.dtype)
            wider[(slice(None),) * axis + (own,)] = array
            array = wider
        found.append(array)
    return found[0] if len(found) == 1 else np.concatenate(found)


def _coefficients(group: Analysis, window: Window) -> Array:
    weights = group.filters.with_gain(group.filters.unit_weights())
    modes = window.grid.modes(window.lmax)
    return group.stack.mixed(weights, modes).swapaxes(0, 1)


def _planes(filters: Filters, maps: Maps) -> Array:
    """[stokes, component, pixel], without the gradient that a dipole leaves across a patch."""
    layout, unit = filters.layout, maps.unit
    if layout.padded:
        unit = np.nan_to_num(unit)
        LowOrders(layout.grid, layout.region, gradient=True).remove(unit)
    return layout.crop(unit).swapaxes(0, 1)


def _split(group: Analysis, half: int) -> Maps:
    layout = group.filters.layout
    values = [
        regrid(c.splits[half].astype(np.float32), c.grid, layout.sky, layout.grid, layout.spin)
        for c in group.observation.channels
        if c.splits
    ]
    stack = restack(layout, values)
    if group.variation:
        stack = flatten(group.variation, stack)
    return reconstruct(replace(group.filters, layout=stack.layout), stack, wiener=False)


def _noise(group: Analysis, maps: Maps, window: Window) -> Array:
    """[field, ell, component, component]: the noise covariance of the maps under the window."""
    filters, layout = group.filters, group.filters.layout

    def mean(values: Array) -> Array:
        values = layout.crop(values)
        if window.weights is None:
            return np.asarray(values.mean(axis=(-2, -1), dtype=float))
        return np.asarray(weighted_mean(values, window.weights).mean(-1) / window.mean_square)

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


def _variances(groups: Sequence[Analysis], maps: Sequence[Maps]) -> dict[tuple[str, bool], Array]:
    return {
        (name, group.filters.layout.spin > 0): _of_stokes(group.filters.layout.crop(variance))
        for group, own in zip(groups, maps, strict=True)
        if group.filters.layout.uneven
        for name, variance in zip(group.filters.components, own.variance, strict=True)
    }


def _of_stokes(values: Array) -> Array:
    """[pixel]: the mean of values[stokes, pixel], with no copy for intensity."""
    return np.asarray(values[0] if len(values) == 1 else values.mean(axis=0))


def _drop_polarisation(power: Power, name: str) -> None:
    pattern = re.compile(rf"{name}_(ee|bb|te|tb|eb)(_error|_noise|_from_..)?")
    for kept in (power.columns, power.windows, power.covariances):
        for key in list(filter(pattern.fullmatch, kept.keys())):
            del kept[key]
