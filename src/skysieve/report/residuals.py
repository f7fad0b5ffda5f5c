"""Where a separation's model fails: its residuals, against what noise alone would leave."""

import numpy as np
from matplotlib.colors import AsinhNorm, Normalize
from matplotlib.figure import Figure

from skysieve.core.arrays import Array
from skysieve.maps.data.stack import find_low_orders
from skysieve.maps.filtering.filters import Filters
from skysieve.maps.outputs.previews import Preview, preview_filter
from skysieve.maps.outputs.result import Separation
from skysieve.report.sky_panels import Panel, panel_figure

LEAST_RANGE = 5.0
"""Sigma. Noise alone stays pale."""
_ROUNDING = 1e-12
"""A channel that keeps less of its noise's variance is fitted exactly, and has no residual."""


def significance(preview: Preview, filters: Filters) -> Array:
    """[channel, stokes, pixel]: each residual over the rms that the noise would give it."""
    residuals = preview.residuals.astype(np.float32)
    # Misfit under the mask would otherwise print an offset and a dipole on the sky that was used.
    if not preview.region.all():
        used = preview.region & np.isfinite(residuals).all(axis=(0, 1))
        if used.any() and (orders := find_low_orders(filters.layout, used * 1.0, preview.grid)):
            residuals -= orders.map(orders.fit(np.nan_to_num(residuals)))
    return np.asarray(residuals / np.sqrt(_variance(filters)), np.float32)


def misfit_figure(result: Separation) -> Figure:
    panels = []
    for preview, filters in zip(result.previews, result.filters, strict=True):
        squares = np.ma.masked_invalid(significance(preview, filters) ** 2)
        rms = np.sqrt(squares.reshape(-1, squares.shape[-1]).mean(axis=0).filled(np.nan))
        title = f"{preview.stokes}, in sigma; the fit used {share_used(result, preview.stokes)}"
        norm = _norm(rms[preview.region], signed=False)
        panels.append(Panel(title, rms, "", False, norm, ~preview.region))
    return panel_figure(result.previews[0].grid, panels, columns=1)


def residual_figure(result: Separation) -> Figure:
    panels = []
    for preview, filters in zip(result.previews, result.filters, strict=True):
        sigmas = significance(preview, filters)
        norm = _norm(sigmas[..., preview.region], signed=True)
        panels += [
            Panel(f"{channel}, {stokes} (sigma)", own[row], "", True, norm, ~preview.region)
            for channel, own in zip(preview.names, sigmas, strict=True)
            for row, stokes in enumerate(preview.stokes)
        ]
    return panel_figure(result.previews[0].grid, panels, columns=2)


def share_used(result: Separation, stokes: str) -> str:
    share = result.summary["quality"][stokes]["fitted_fraction"]
    whole = "patch" if result.previews[0].grid.has_border else "sky"
    return f"{100 * share:.3g}% of the {whole}"


def _norm(sigmas: Array, *, signed: bool) -> Normalize:
    known = np.abs(sigmas[np.isfinite(sigmas)])
    high = max(LEAST_RANGE, np.percentile(known, 99.5) if known.size else 0)
    low = -high if signed else 0
    return AsinhNorm(LEAST_RANGE, low, high) if high > 3 * LEAST_RANGE else Normalize(low, high)


def _variance(filters: Filters) -> Array:
    """[channel, stokes, pixel], or 1 along an axis: of a preview's residuals, from noise alone."""
    layout = filters.layout
    _, pixels, modes, weights = preview_filter(layout, filters.mixing)
    size, area = modes.lmax + 1, layout.grid.size * layout.grid.pixel_area
    noise = modes.per_ell * layout.noise[:, :size] / area
    parts = np.einsum("lcd,dl->dc", weights[0, :size] ** 2, np.where(noise < np.inf, noise, 0))
    variance = np.zeros((len(parts), 1, 1))
    for part, pattern in zip(parts, layout.patterns, strict=True):
        local = np.ones((1, 1)) if pattern is None else pattern[:, pixels]
        variance = variance + part[:, None, None] * np.where(local < np.inf, local, 1)
    exact = parts.sum(axis=0) < _ROUNDING * np.where(noise < np.inf, noise, 0).sum(axis=1)
    variance[exact] = np.nan
    return variance
