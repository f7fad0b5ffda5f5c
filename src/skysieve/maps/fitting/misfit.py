"""Where on the sky the model misfits, and what that does to the parameters' errors."""

from dataclasses import replace

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.data.channels import Beam
from skysieve.maps.data.covariance import Binned, interpolate
from skysieve.maps.data.projection import least_squares, unexplained
from skysieve.maps.data.stack import Stack
from skysieve.maps.fitting.fit import Fit
from skysieve.maps.fitting.goodness import Goodness
from skysieve.maps.fitting.likelihood import ProfileLikelihood
from skysieve.maps.pixels.geometry import Grid
from skysieve.maps.pixels.linear import diagonal, faded, invert_scaled, mix_modes, transpose
from skysieve.maps.pixels.masks import pixel_side

NSIDE = 128  # at most: a misfit is on large scales
SMOOTHING = 8  # pixels: the FWHM over which the residuals' power is averaged
STRIPS = 8  # each is halved, to give the regions
DISAGREEMENT = 2.5  # the regions' variance over the fit's, which chance seldom gives


def misfit_pattern(stack: Stack, mixing: Array) -> Array | None:
    """[pixel]: the local power of the residuals, over its mean where the model was fitted."""
    layout, grid = stack.layout, stack.layout.grid
    if len(mixing) == len(mixing.T):
        return None
    whitened = unexplained(layout, mixing) / np.sqrt(layout.noise.T[..., None] + 1e-300)
    small, residuals = _coarse_maps(stack, whitened[None] / np.abs(whitened).max())
    power, modes = np.sum(residuals**2, axis=(0, 1), dtype=float), small.modes()
    # Smoothing the logarithm keeps the power positive, and the brightest sky from ringing.
    beam = Beam(SMOOTHING * np.degrees(pixel_side(small)) * 60)(np.arange(modes.lmax + 1))
    logarithm = modes.scale(small.analyse(np.log(power + 1e-30)), beam)
    power = small.nearest(np.exp(small.synthesise(logarithm)).astype(np.float32), grid)
    patterns = [np.nan_to_num(own.mean(0), posinf=1) for own in layout.patterns if own is not None]
    if patterns:
        power /= sum(patterns) + len(layout.patterns) - len(patterns)
    return np.asarray(power / power.mean(where=True if layout.region is None else layout.region))


def with_regional_scatter(fit: Fit, stack: Stack, binned: Binned, goodness: Goodness) -> Fit:
    """The fit, with errors that cover any disagreement between regions of the sky.

    Indices that vary over the sky move every bin of multipoles alike, so only this shows them. Each
    region's score on the parameters is a sum of residuals times sources: a sandwich by clusters.
    """
    layout, model, mixing = stack.layout, fit.model, fit.mixing
    trust = interpolate(binned, goodness.excess, layout)[..., None, None] ** -0.5
    slopes = model.slopes(fit.theta) * layout.ratio.T[:, None]
    turns = slopes / layout.noise.T[:, None] @ unexplained(layout, mixing)
    # Scales on which a source is lost in the noise say nothing of its spectrum.
    profile = ProfileLikelihood(binned, mixing)
    power, noise = diagonal(profile.source_covariance()), diagonal(profile.source_noise)
    share = interpolate(binned, power / (power + noise + 1e-300), layout)[..., None]
    owners = (least_squares(layout, mixing) * share * trust)[:, :, model.owners]
    owners[:, :2] = 0
    small, sources = _coarse_maps(stack, owners)
    residuals = _coarse_maps(stack, turns * trust)[1]
    region = np.ones(layout.grid.size, bool) if layout.region is None else layout.region
    region = layout.grid.nearest(region, small)
    pixels, inside = np.flatnonzero(region), sources * region
    if len(pixels) < 2 * STRIPS:
        return fit
    scores = np.sum(residuals * inside, axis=1, dtype=float)[:, pixels]
    scores = np.array([scores[:, own].sum(1) for own in _regions(small.positions(pixels))])
    scores = (scores - scores.mean(0)) * small.pixel_area

    # The information is that of the same sum: how the scores would answer a change of parameters.
    information = np.diag([parameter.spread**-2.0 for parameter in model.free])
    answers = turns @ transpose(slopes) * trust
    plain = least_squares(layout, mixing)[:, model.owners]
    for column in range(len(model.free)):
        moved = _coarse_maps(stack, answers[..., [column]] * plain[:, [column]])[1]
        overlap = np.sum(moved * inside, axis=(1, 2), dtype=float)
        information[:, column] += overlap * small.pixel_area
    shifts = scores @ invert_scaled(information).T
    scatter = shifts.T @ shifts
    if not np.trace(invert_scaled(fit.covariance) @ scatter) > DISAGREEMENT * len(scatter):
        return fit
    return replace(fit, covariance=fit.covariance + scatter)


def _coarse_maps(stack: Stack, weights: Array) -> tuple[Grid, Array]:
    """A grid, and [output, stokes, pixel] on it from weights[field or 1, ell, output, channel],
    faded toward its band limit."""
    layout, grid = stack.layout, stack.layout.grid
    small = grid.at_most(NSIDE)
    modes = small.modes(min(layout.lmax, small.lmax))
    coefficients = mix_modes(faded(weights, modes.lmax), stack.coefficients, modes)
    return small, small.synthesise(coefficients, spin=layout.spin)


def _regions(positions: Array) -> list[Array]:
    """Indices into positions[pixel, axis], in compact groups of equal size."""
    along = np.arctan2(*positions.T[:2]) if positions.shape[1] == 3 else positions[:, 0]
    strips = np.array_split(np.argsort(along, kind="stable"), STRIPS)
    ordered = (strip[np.argsort(positions[strip, -1], kind="stable")] for strip in strips)
    return [half for strip in ordered for half in np.array_split(strip, 2)]
