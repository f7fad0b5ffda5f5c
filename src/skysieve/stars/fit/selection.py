"""Which stars can be resolved, given their brightness, the noise and their neighbours."""

from dataclasses import replace

import numpy as np
from scipy import ndimage, sparse
from scipy.spatial import KDTree

from skysieve.core.arrays import Array, Flags
from skysieve.core.errors import FitError
from skysieve.stars.fit.state import FitState
from skysieve.stars.model.band import Band
from skysieve.stars.model.star_list import Role, StarList, hosts
from skysieve.stars.psf.convolution import convolve
from skysieve.stars.psf.optics import Optics
from skysieve.stars.solver.inverse import inverse_factor, ranks
from skysieve.stars.solver.stamps import Stamps

VISIBLE = 3.0
"""Signal-to-noise a plane, were the star alone. Below it, an error of 30% in the catalogue's
prediction cannot move any neighbour by one standard deviation."""
_RESOLVED = 2.0
"""Signal-to-noise a plane with every brighter star free."""
_WORTH_SPLITTING = 3.0
"""The signal-to-noise that the brighter star of a pair must keep if the pair is split."""
_PAIR_SEPARATION, _ONE_PLACE = 0.5, 0.03
"""In FWHM: a pair may be merged within the first, and is within the second, however bright."""
_MOST_DENSITY, _MOST_PER_PIXEL, _CELL = 2.0, 0.3, 5
"""Unknowns for each square FWHM and each pixel, counted in cells `_CELL` FWHM wide."""
LEAST_COVER = 0.2
"""The share of its light that a star must send to live pixels to count as in the field."""


class Response:
    """What a band would make of a lone star anywhere in or near the field."""

    def __init__(self, band: Band, optics: Optics) -> None:
        self.band, self.optics = band, optics
        self._radius = min(optics.grid.reach, 4 * max(optics.grid.core_spaxels))
        self._kernel = optics.psf(band.wavelength).central(self._radius)[::-1, ::-1].astype(float)

    def cover(self, xy: Array) -> Array:
        """The share of the light of each star's core that falls on live or saturated pixels."""
        offsets = np.arange(-self._radius, self._radius + 1)
        width, height = self.optics.spaxel
        near = np.hypot(width * offsets, height * offsets[:, None]) <= self.optics.grid.core
        core = self._kernel * near
        return self._at(xy, 1.0 * (self.band.live | self.band.clipped), core / core.sum())

    def precision(self, xy: Array) -> Array:
        """One over the error of the flux in one plane."""
        return np.sqrt(np.maximum(self._at(xy, self.band.plane_weights, self._kernel**2), 0))

    def flux(self, xy: Array) -> tuple[Array, Array]:
        """A rough flux, which counts the neighbours' light too, and the most that can be there."""
        live, light = self.band.live.astype(float), self.band.image - self.band.sky
        norm, whole = self._at(xy, live, self._kernel**2), np.sum(self._kernel**2)
        signal = np.maximum(self._at(xy, live * light, self._kernel), 0)
        noise = np.where(self.band.live, self.band.variance, 0)
        error = np.sqrt(np.abs(self._at(xy, noise, self._kernel**2)))
        darkest = self.band.sky - np.quantile(self.band.image[self.band.live], 0.005)
        most = signal + darkest * self._at(xy, live, self._kernel) + 3 * error
        most = np.where(norm > 1e-9 * whole, most / np.maximum(norm, 1e-30), np.inf)
        return signal / np.maximum(norm, 1e-2 * whole), most

    def _at(self, xy: Array, image: Array, kernel: Array) -> Array:
        seen = self.optics.positions(xy, self.band.wavelength) + self._radius
        smoothed = convolve(image, kernel, -self._radius)
        return np.asarray(ndimage.map_coordinates(smoothed, seen.T[::-1], order=1))


def visible(response: Response, star_list: StarList) -> Flags:
    return np.asarray(
        np.fmax(star_list.flux, star_list.predicted) * response.precision(star_list.xy) >= VISIBLE
    )


def select(band: Band, state: FitState) -> FitState:
    """Give every star its `Role`."""
    optics, star_list = state.optics, state.stars
    response, fwhm = Response(band, optics), optics.fwhm(band.wavelength)
    cover = response.cover(star_list.xy)
    forced = star_list.forced & (cover > 1e-2 * LEAST_COVER)
    seen = visible(response, star_list)
    # A field of faint stars still needs its brightest to fix the PSF.
    inside = np.flatnonzero(cover > 0.5)
    best = inside[np.argsort(-star_list.flux[inside])[:3]]
    forced[best[star_list.flux[best] > 0]] |= ~seen[best].any()
    candidates = np.flatnonzero(seen | forced)
    candidates = candidates[_has_room(star_list[candidates], fwhm) | forced[candidates]]

    stars, kept = star_list[candidates], forced[candidates]
    snr = _snr_beside_brighter(band, optics, stars)
    snr[_has_brighter_twin(stars, fwhm)] = 0
    free = ((snr >= _RESOLVED) & (cover[candidates] >= LEAST_COVER)) | kept
    role = np.where(free, Role.FREE, Role.CONSTRAINED)
    if not free.any():
        raise FitError("No star can be measured in the cube. Check its region and wavelengths.")
    distance, host = hosts(stars.xy, stars.xy[free])
    spoilt = snr * stars.flux[free][host] < _WORTH_SPLITTING * stars.flux
    role[~free & spoilt & (distance < _PAIR_SEPARATION * fwhm)] = Role.MERGED
    roles = np.full(len(star_list), Role.UNRESOLVED)
    roles[candidates] = role
    # A star without a magnitude that was never measured has only its neighbours' light to its name.
    unknown = np.isnan(star_list.listed) & np.isinf(star_list.error) & (roles >= Role.MERGED)
    flux, measured = (np.where(unknown, 0, each) for each in (star_list.flux, star_list.measured))
    return replace(state, stars=replace(star_list, role=roles, flux=flux, measured=measured))


def _has_brighter_twin(stars: StarList, fwhm: float) -> Flags:
    """By the catalogue too, since the fit moves the first of two rows for one star away."""
    places = stars.xy, np.where(stars.found[:, None], stars.xy, stars.catalog_xy)
    pairs = np.vstack(
        [KDTree(xy).query_pairs(_ONE_PLACE * fwhm, output_type="ndarray") for xy in places]
    )
    fainter = pairs[np.arange(len(pairs)), ranks(stars.flux)[pairs].argmax(axis=1)]
    return np.isin(np.arange(len(stars)), fainter)


def _has_room(stars: StarList, fwhm: float) -> Flags:
    """The brightest stars of each cell, as many as its pixels could ever tell apart."""
    side = _CELL * max(fwhm, 2)
    _, cell = np.unique(np.floor(stars.xy / side) @ [1, 1e6], return_inverse=True)
    order = np.lexsort((-stars.flux, cell))
    place = np.empty(len(stars), int)
    place[order] = np.arange(len(stars)) - np.searchsorted(cell[order], cell[order])
    return np.asarray(place < side**2 * min(_MOST_DENSITY / fwhm**2, _MOST_PER_PIXEL))


def _snr_beside_brighter(band: Band, optics: Optics, stars: StarList) -> Array:
    xy = optics.positions(stars.xy, band.wavelength)
    boxes = optics.boxes_around(xy, 0.8 * optics.grid.core)
    stamps = Stamps(boxes, optics.psf(band.wavelength).stamps(xy, boxes)[None])
    normal = stamps.normal(band.plane_weights)
    ridge = 1e-6 * normal.diagonal() + 1e-12 * band.plane_noise**-2
    factor = inverse_factor((normal + sparse.diags_array(ridge)).tocsr(), ranks(stars.flux))
    return np.asarray(stars.flux * factor.diagonal())
