"""The CMB map from measured covariances, with one set of weights inside the mask and one outside.

Weights that change with multipole reach across the sky, so the faint sky's weights would spread
the Galactic plane over it. The whole sky is therefore filtered with weights of its own, and the
inner weights then see only the masked remainder. That holds no CMB, so the response stays at 1.
"""

from dataclasses import replace

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.data.covariance import Binned, interpolate, measure
from skysieve.maps.data.layout import Layout
from skysieve.maps.data.stack import Stack, filter_maps, union
from skysieve.maps.data.weighting import (
    make_weighting,
    masked_channels,
    matched_coefficients,
    tiers,
)
from skysieve.maps.filtering.filters import Filters, Measured
from skysieve.maps.filtering.measured import least_variance_weights, model_weights
from skysieve.maps.fitting.fit import Fit
from skysieve.maps.fitting.goodness import SIGNIFICANT, Goodness
from skysieve.maps.pixels.linear import mix_modes
from skysieve.maps.pixels.masks import grow
from skysieve.maps.power.theory import cmb_spectra

WORTHWHILE = 5.0  # times the fall in variance that chance gives
# The most that measuring the weights may add to the error of the response. The bright sky, which
# gives no spectrum, gains more from their freedom.
INNER_RESPONSE, OUTER_RESPONSE = 0.05, 0.1
UNUSUAL = 0.15  # in the logarithm of the CMB's power: more than a cosmology or a wide bin changes


def measure_cmb_filter(
    filters: Filters,
    stack: Stack,
    fit: Fit,
    binned: Binned,
    goodness: Goodness,
    gains: Array,
    *,
    always: bool,
) -> tuple[Filters, Array] | None:
    """The filters with the CMB's taken from the measured covariance, and its excess[field, ell].

    gains[channel] are the errors of calibration.
    Unless `always`, it is None if they lower the map's variance by no more than chance would.
    """
    layout = filters.layout
    weights, uncertain, foregrounds = _measured_weights(binned, fit, gains, INNER_RESPONSE)
    total, before = (
        np.einsum("bd,bde,be->b", each, binned.covariance, each) + 1e-300
        for each in (weights, model_weights(binned, fit, None).weights)
    )
    gained, chance = (
        binned.count @ np.log(np.abs(before / total)),
        binned.count @ (uncertain / total),
    )
    if not always and gained < WORTHWHILE * (chance + 1):
        return None
    noise = np.sum(weights**2 * np.where(binned.live, binned.noise, 0), axis=1) + 1e-300
    # The weights avoid most of the misfit; what even the best scale shows is likely to be noise.
    error = goodness.excess.min() * noise + uncertain + foregrounds
    error += _perhaps_cancelled(layout, binned, before, total, noise)
    share = np.clip(1 - (noise + uncertain + foregrounds) / total, 0, 1)

    inner, share, foregrounds, excess = (
        interpolate(binned, each, layout) for each in (weights, share, foregrounds, error / noise)
    )
    measured = _with_outer(stack, fit, gains, inner / layout.ratio.T, share, foregrounds)
    return replace(filters, measured=measured), excess


def _perhaps_cancelled(
    layout: Layout, binned: Binned, before: Array, total: Array, noise: Array
) -> Array:
    """[bin]: the power that weights may have taken from the CMB in lowering it to `total`.

    A channel with the wrong beam or gain lets them, and the data cannot tell that from removing
    foregrounds. But no foreground's removal leaves less than the standard CMB and the noise.
    """
    ell = binned.ell[:, 1].astype(int)
    standard = cmb_spectra(ell)[binned.field + (layout.spin > 0), np.arange(len(ell))]
    usual = standard * layout.envelope[ell] ** 2 + noise
    low = np.log(total / usual) < -np.hypot(UNUSUAL, 3 * np.sqrt(2 / binned.count))
    return np.asarray(low * np.maximum(np.minimum(before + noise, usual) - total, 0))


def with_cmb_weights(
    filters: Filters,
    stack: Stack,
    fit: Fit,
    binned: Binned,
    gains: Array,
    weights: Array,
    foregrounds: Array,
) -> Filters:
    """The filters with these inner weights[field, ell, channel], which leave such foregrounds."""
    layout = filters.layout
    centres = (weights * layout.ratio.T)[binned.field, binned.ell[:, 1].astype(int)] * binned.live
    total = np.einsum("bd,bde,be->b", centres, binned.covariance, centres) + 1e-300
    error = np.sum(centres**2 * np.where(binned.live, binned.noise, 0), axis=1)
    error += foregrounds[binned.field, binned.ell[:, 1].astype(int)]
    share = interpolate(binned, np.clip(1 - error / total, 0, 1), layout)
    measured = _with_outer(stack, fit, gains, weights, share, foregrounds)
    return replace(filters, measured=measured)


def _measured_weights(
    binned: Binned, fit: Fit, gains: Array, most: float
) -> tuple[Array, Array, Array]:
    """weights[bin, channel], the variance [bin] that their errors add, and the foregrounds left."""
    guess = model_weights(binned, fit, gains)
    response = fit.mixing[:, fit.model.cmb]
    return *least_variance_weights(binned, response, guess, gains, most), guess.foregrounds


def _with_outer(
    stack: Stack, fit: Fit, gains: Array, inner: Array, share: Array, foregrounds: Array
) -> Measured:
    """The outer weights are noisy, so they keep only the point sources at which they matter."""
    layout, outer = stack.layout, _outer_weights(stack, fit, gains)
    if outer is None or layout.point_sources is None or layout.region is None:
        return Measured(inner, outer, share, foregrounds)
    gain = layout.ratio.min(0)[:, None, None]  # at the widest beam, no channel is deconvolved
    change = np.abs(filter_maps(stack, (inner - outer)[:, :, None] * gain)[0]).max(0)
    matters = change > SIGNIFICANT * np.sqrt(np.mean(change**2, where=layout.region))
    bright = grow(layout.grid, matters & layout.point_sources, layout.margin(4, 2))
    zone = layout.region | (layout.point_sources & ~bright)
    return Measured(inner, None if zone.all() else outer, share, foregrounds, zone)


def _outer_weights(stack: Stack, fit: Fit, gains: Array) -> Array | None:
    """For all the sky that was seen; None if the fit's region is all of it."""
    layout, missing = stack.layout, union(stack.layout.holes)
    seen = None if missing is None else ~grow(layout.grid, missing, layout.blur)
    if layout.region is None or (seen is not None and not np.any(seen & ~layout.region)):
        return None
    whole = measure(stack, make_weighting(replace(layout, region=seen)))
    weights = _measured_weights(whole, fit, gains, OUTER_RESPONSE)[0]
    return np.asarray(interpolate(whole, weights, layout) / layout.ratio.T)


def measured_cmb(filters: Filters, stack: Stack) -> tuple[Array, Array | float]:
    """The map [stokes, pixel], and the share [pixel] that the inner weights have in it."""
    layout, measured, cmb = filters.layout, filters.measured, filters.cmb
    assert measured is not None and cmb is not None
    layout = layout if measured.zone is None else replace(layout, region=measured.zone)
    gain = filters.gain[cmb][:, None, None]
    inner = measured.weights[:, :, None]
    if measured.outer is None or layout.region is None:
        return filter_maps(stack, inner * gain)[0], 1.0
    outer, column = measured.outer[:, :, None], filters.mixing[:, cmb].astype(np.float32)
    found = filter_maps(stack, outer * gain)[0]
    if layout.same_beam:
        sharp = found if np.all(gain == 1) else filter_maps(stack, outer)[0]
        rest = [
            (own - a * sharp) * layout.region for own, a in zip(stack.values, column, strict=True)
        ]
        return found + filter_maps(Stack(layout, tuple(rest)), inner * gain)[0], layout.region

    # Beams must be matched before the mask touches the maps, and then its edge must be soft.
    taper = make_weighting(layout).taper
    assert taper is not None
    whole = mix_modes(outer, stack.coefficients, layout.modes)
    weights = inner * gain * layout.ratio.T[:, None]
    pieces: list[Array] = []
    for first, last, live, matching in tiers(layout):
        modes = layout.grid.modes(last)
        fade = np.max(matching * layout.ratio[:, : matching.shape[1]], axis=0, keepdims=True)
        taken = matched_coefficients(layout, whole, taper, fade, modes)
        piece = mix_modes(weights, masked_channels(stack, taper, matching, modes), modes)
        piece -= mix_modes(weights @ (column * live)[:, None], taken, modes)
        start = modes.start[min(first, modes.lmax + 1)] if pieces else 0
        pieces.append(piece[0, :, start:])
    return found + layout.grid.synthesise(np.concatenate(pieces, -1), spin=layout.spin), taper
