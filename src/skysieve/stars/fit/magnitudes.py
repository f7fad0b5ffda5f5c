"""Fluxes to start from. The catalogue's magnitudes guide them, as far as the image agrees."""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from skysieve.core.arrays import Array
from skysieve.stars.alignment.detection import find_peaks
from skysieve.stars.fit.selection import Response
from skysieve.stars.model.band import Band
from skysieve.stars.model.star_list import StarList
from skysieve.stars.noise.probes import robust_variance
from skysieve.stars.psf.optics import Optics

_BRIGHTEST = 50
_SAME_PLACE = 0.4
"""In FWHM."""
_USUAL_SCATTER = 0.35
"""Of the logarithm of a flux about its prediction, for another passband and for blends."""
_MOST_EXCESS = 4.0
"""A magnitude is wrong if it predicts this many times all the light that is there."""


def first_fluxes(band: Band, optics: Optics, stars: StarList) -> StarList:
    """The magnitudes scaled to the image, or else the image itself. Wrong ones are forgotten."""
    response = Response(band, optics)
    rough, most = response.flux(stars.xy)
    predicted = stars.listed * _zero_point(band, optics, stars, rough)
    predicted[predicted > _MOST_EXCESS * most] = np.nan
    flux = np.where(np.isfinite(predicted), predicted, rough)
    listed = np.where(np.isfinite(predicted), stars.listed, np.nan)
    return replace(stars, listed=listed, measured=flux, flux=flux)


def _zero_point(band: Band, optics: Optics, stars: StarList, rough: Array) -> float:
    """From the stars that are the image's brightest peaks. NaN if the magnitudes say no more of
    their fluxes than one value for all would, as when they are placeholders or are fluxes."""
    known = np.flatnonzero(np.isfinite(stars.listed) & (rough > 0))
    if not known.size or (len(stars) > 1 and np.ptp(stars.listed[known]) == 0 and known.size > 1):
        return np.nan
    peaks = find_peaks(*band.restored, optics.fwhm_spaxels(band.wavelength))
    places = optics.origins(np.c_[peaks.x, peaks.y][:_BRIGHTEST], band.wavelength)
    reach = _SAME_PLACE * max(optics.fwhm(band.wavelength), 2)
    near = KDTree(stars.xy[known]).query_ball_point(places, reach)
    clipped = ndimage.map_coordinates(band.clipped, [peaks.y, peaks.x], order=0, mode="nearest")
    matched = [peak for peak, rows in enumerate(near) if rows]
    if not (matched := [peak for peak in matched if not clipped[peak]] or matched):
        best = known[np.argmax(rough[known])]
        return float(rough[best] / stars.listed[best])
    groups = [known[near[peak]] for peak in matched]
    listed = np.log([stars.listed[group].sum() for group in groups])
    # A peak's height is free of the neighbours' halos, which make all rough fluxes alike.
    heights = np.log(peaks.flux[matched])
    with_magnitudes, without = (
        robust_variance(each - np.median(each)) for each in (heights - listed, heights)
    )
    flux = np.log([rough[group[np.argmax(stars.listed[group])]] for group in groups])
    useful = with_magnitudes < max(without, _USUAL_SCATTER**2)
    return float(np.exp(np.median(flux - listed))) if useful else np.nan
