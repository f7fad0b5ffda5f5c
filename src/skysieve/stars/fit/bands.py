"""A few deep images across the wavelength range, each the mean of neighbouring planes."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import special

from skysieve.core.arrays import Array, Flags
from skysieve.core.errors import InputError
from skysieve.core.threads import thread_map
from skysieve.stars.model.band import Band
from skysieve.stars.noise.variance import Reader, Workspace
from skysieve.stars.noise.weights import reject_spikes, sharpness, unbiased_weights
from skysieve.stars.solver.lanes import LANES, fill

_FEWEST_BANDS, _MOST_BANDS = 3, 10
_WIDEST = 0.06
"""In ln(wavelength): a step between bands over which the PSF changes smoothly."""
_ENOUGH_PLANES = 96
"""A band this deep has a tenth of one plane's noise; more would only cost time."""
_LEAST_COVER = 0.7
"""A pixel that lacks more of a band's planes sees a different spectrum from its neighbours."""
_FEWEST_COMPARED = 4
_CAUTIOUS_FWHM, _CAUTIOUS_TOLERANCE = 2.5, 0.04
"""For cosmic rays, before there is a PSF or a model."""
_CELL, _MOST_CELLS = 4, 32
"""Spaxels along a side of the cells in which planes are compared, and cells along the field."""
_SPECTRAL_CHANGE, _CHANCE = 0.2, 1e-4
"""The share of their light by which stars may differ between planes; and of a false excess."""


def read_bands(reader: Reader) -> list[Band]:
    """A stretch of blank planes gives none."""
    planes, room = reader.cube.shape[0], Workspace(reader.cube.shape[1:])
    span = np.log(reader.cube.wavelength[-1] / reader.cube.wavelength[0])
    count = np.clip(
        np.ceil(max(planes / _ENOUGH_PLANES, span / _WIDEST)), _FEWEST_BANDS, _MOST_BANDS
    )
    sections = np.array_split(np.arange(planes), min(int(count), planes))
    bands = [band for band in thread_map(partial(_read, reader, room), sections) if band]
    if not bands:
        cause = "it has no usable voxels in the chosen region and wavelengths"
        raise InputError(reader.cube.name, cause, "Check the cube, its mask and the options")
    return bands


def a_few(bands: Sequence[Band]) -> list[int]:
    """Enough of them to show the PSF's change with wavelength."""
    return sorted({round(at) for at in np.linspace(0, len(bands) - 1, 4)})


def reference(bands: Sequence[Band]) -> int:
    """The band nearest the middle, among those that are about as deep and as whole as any."""
    worth = np.array([band.depth * band.live.sum() for band in bands])
    distance = np.abs(np.arange(len(bands)) - len(bands) / 2 + 0.25)
    return int(np.argmin(np.where(worth > 0.6 * worth.max(), distance, np.inf)))


def _read(reader: Reader, room: Workspace, section: Array) -> Band | None:
    shape = reader.cube.shape[1:]
    data, variance, weights = room.data, room.variance, room.weights
    total, spread, cover = np.zeros((3, *shape))
    chunks = np.array_split(section, -(-len(section) // LANES))
    planes, shares = [], []
    for chunk in sorted(chunks, key=lambda chunk: abs(chunk.mean() - section.mean())):
        # A thin band borrows its neighbours' planes, only to tell its cosmic rays by.
        extra = _FEWEST_COMPARED // 2 * (len(chunk) < _FEWEST_COMPARED)
        first = max(chunk[0] - extra, 0)
        reader.load(first, chunk[-1] + 1 + extra, room)
        share, present = _plane_weights(variance), np.greater(variance, 0, out=room.scratch)
        if np.count_nonzero(share) >= _FEWEST_COMPARED:
            mean = data @ share / np.maximum(present @ share, share[share > 0].min())
            residual = np.subtract(data, mean[..., None], out=room.residual)
            unbiased_weights(data, residual, variance, fill(np.zeros(1)), weights)
            sharp = sharpness(_CAUTIOUS_FWHM)
            spikes = reject_spikes(data, residual, weights, sharp, _CAUTIOUS_TOLERANCE, True)
            for array in (data, variance, present):
                array.reshape(-1)[spikes] = 0
            share *= _gas_weights(data, variance, present, share > 0)
        share *= np.isin(first + np.arange(LANES), chunk)
        if not (live := np.flatnonzero(share)).size:
            continue
        total += data @ share
        spread += (variance @ (share * (share / share.max()))).astype(float) * share.max()
        cover += present @ share
        planes += list(first + live)
        shares += list(share[live].astype(float))
        if len(planes) >= 0.9 * _ENOUGH_PLANES:
            break
    good = cover > _LEAST_COVER * sum(shares)
    if not planes or good.sum() < 9:
        return None
    cover[~good] = 1
    return Band(
        wavelength=float(np.average(reader.cube.wavelength[planes], weights=shares)),
        image=np.where(good, total / cover, 0),
        variance=np.where(good, spread / cover**2, np.inf),
        clipped=reader.clipped,
        planes=np.sort(planes),
        depth=float(sum(shares) / np.median(shares)),
    )


def _plane_weights(variance: Array) -> Array:
    """[lane]: one over the sky's variance, so that sky lines count for little."""
    sample = variance.reshape(-1, LANES)[:: 1 + variance[..., 0].size // 997].T
    typical = [np.median(lane[lane > 0]) if lane.any() else np.inf for lane in sample]
    return np.asarray(1 / np.array(typical), np.float32)


def _gas_weights(data: Array, variance: Array, present: Array, live: Flags) -> Array:
    """[lane]: 1, or less if a plane has light that the others lack, which the PSF would take on."""
    weights, (ny, nx) = np.ones(LANES, np.float32), data.shape[:2]
    step = max(_CELL, max(ny, nx) // _MOST_CELLS)

    def cells(image: Array) -> Array:
        tiled = image[: ny - ny % step, : nx - nx % step].reshape(ny // step, step, -1, step, LANES)
        return np.asarray(tiled[:, :_CELL, :, :_CELL].sum(axis=(1, 3)).reshape(-1, LANES)[:, live])

    if min(ny, nx) < 2 * step:
        return weights
    count = cells(present)
    if (whole := count.min(axis=1) > _CELL**2 / 2).sum() < _FEWEST_COMPARED:
        return weights
    image, noise = cells(data)[whole] / count[whole], cells(variance)[whole] / count[whole] ** 2
    image -= np.quantile(image, 0.25, axis=0)
    usual = np.median(image, axis=1, keepdims=True)
    power = np.mean((image - usual) ** 2 / (noise + (_SPECTRAL_CHANGE * usual) ** 2), axis=0)
    limit = max(np.quantile(power, 0.25), 1) * special.chdtri(len(image), _CHANCE) / len(image)
    weights[live] = (limit / np.maximum(power, limit)) ** 2
    return weights
