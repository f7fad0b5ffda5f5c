"""Correcting the list of stars on one deep image: refining positions and adding missing stars."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from skysieve.core.arrays import Array, Flags
from skysieve.core.threads import thread_map
from skysieve.stars.alignment.detection import find_peaks
from skysieve.stars.fit.band_model import BandModel, Tuning
from skysieve.stars.fit.descent import step_once
from skysieve.stars.fit.identity import restore_identities
from skysieve.stars.model.band import Band
from skysieve.stars.model.star_list import Role, StarList
from skysieve.stars.noise.variance import MEDIAN_SQUARE, extra_variance
from skysieve.stars.psf.optics import Optics
from skysieve.stars.solver.lanes import fill
from skysieve.stars.solver.stamps import Stamps

_MOST_ROUNDS, _MOST_STEPS, _HASTY_STEPS = 24, 6, 2
_CALM, _ROUGH = 0.004, 0.03
"""The share of the stars that may still be moving at the end, and before a search."""
_GROWING, _MANY = 0.02, 10
"""While a search adds this share of the stars, and this number, settling them finely would be
wasted. A few may be a galaxy's light, which the hasty fit's stiff background would leave them."""
_DETECTION, _KEEP = 6.0, 4.0
"""Significance, on the deep image, to try a new star and to keep it."""
_MATTERS = 0.6
"""A residual of less signal-to-noise than this in one plane harms no spectrum."""
_SETTLED = 0.3
"""A step is done when it changes the image by less than this many errors of one plane."""
_DISTORTIONS = (0.01, 0.04)
"""A change in a star's shape below the first may always be the PSF's fault rather than a
companion's, and one above the second never is."""
_CROWDED, _CROWDED_DISTORTION = (0.05, 0.2), 0.015
"""Between these numbers of found stars to a square FWHM, the second falls to this. Among so many,
most bright stars have companions, whose misfit would otherwise be the reason not to add them."""
_ECLIPSED = 0.25
"""A catalogued star left with less of its predicted flux has lost it to a found one."""
_OUTSHINES, _ONE_PLACE = 2.5, 0.1
_FEWEST_FOR_SCATTER = 5


@dataclass(frozen=True)
class Revision:
    star_list: StarList
    optics: Optics
    tuning: Tuning
    changed: bool
    """Enough to matter to the PSF."""


@dataclass(frozen=True)
class Reviser:
    """The settings of a revision. `run` takes one."""

    find_missing: bool
    refine_positions: bool

    def run(
        self, band: Band, optics: Optics, star_list: StarList, tuning: Tuning, refit: bool = False
    ) -> Revision:
        """With `refit`, optics of one order follow the stars as they are added."""
        tried, changed, count, last = np.empty((0, 2)), False, len(star_list), False
        growing = bool(star_list.found.all()) and count > _MANY
        for remaining in range(_MOST_ROUNDS, -1, -1):
            last = last or not remaining
            hasty = growing and not last
            tuning, steps = replace(tuning, coarse=hasty), _HASTY_STEPS if hasty else _MOST_STEPS
            model, star_list, unrest = self._settle(
                band, optics, star_list, tuning, _CALM if last else _ROUGH, steps
            )
            tuning = replace(model.tuning, scale=1.0, coarse=False)
            changed = changed or max(unrest) > _CALM
            if last:
                break
            if self.refine_positions:
                star_list, loosened = _set_position_priors(
                    model, star_list, singly=not self.find_missing
                )
                if loosened:
                    continue
            xy, flux = (
                _detect(model, tried) if self.find_missing else (np.empty((0, 2)), np.empty(0))
            )
            if not len(xy) and unrest[-1] <= _CALM:
                break
            tried, last = np.vstack([tried, xy]), len(xy) <= _CALM * len(model.flux)
            growing = len(xy) > max(_GROWING * len(model.flux), _MANY)
            star_list = _admit(star_list, optics.origins(xy, band.wavelength), flux, model.fwhm)
            if refit and len(xy):
                optics = step_once(model)
        return Revision(star_list, optics, tuning, changed or len(star_list) != count)

    def _settle(
        self,
        band: Band,
        optics: Optics,
        star_list: StarList,
        tuning: Tuning,
        goal: float,
        steps: int,
    ) -> tuple[BandModel, StarList, list[float]]:
        """Step the positions, and drop the found stars that do not hold up.

        Also returns the share of the stars that each step disturbed. It stops at `goal`.
        """
        unrest, like = [], None
        for step in range(steps):
            model = BandModel(band, optics, star_list, tuning, robust=False, moving=True, like=like)
            like = model.problem.background
            star_list, tuning = model.measured(), replace(model.tuning, scale=1.0)
            effect = model.steps / model.fwhm * model.flux * _precision(model)
            restless, blend_error = np.count_nonzero(effect > _SETTLED), np.zeros(len(star_list))
            if restless <= _CALM * len(effect) or step == _MOST_STEPS - 1:
                blend_error[star_list.solved] = model.error_from_positions()
            star_list, dropped = self._prune(
                model, replace(star_list, blend_error=blend_error), patient=step == 0
            )
            star_list, mended = restore_identities(star_list, model.fwhm, self.find_missing)
            unrest.append(float(restless + dropped + mended) / len(effect))
            if unrest[-1] <= goal:
                break
        return model, star_list, unrest

    def _prune(self, model: BandModel, star_list: StarList, patient: bool) -> tuple[StarList, int]:
        solved = np.flatnonzero(star_list.solved)
        stars = star_list[solved]
        if not stars.found.any():
            return star_list, 0
        drop = stars.found & (model.flux < (0 if patient else _KEEP) * model.error)
        position_prior = star_list.position_prior.copy()
        if len(stars) > 1:
            distance, pair = KDTree(stars.xy).query(stars.xy, 2)
            distance = distance[:, 1] / model.fwhm
            other = np.where(pair[:, 1] == np.arange(len(stars)), pair[:, 0], pair[:, 1])
            listed = ~stars.found[other] & (distance < 1)
            predicted = star_list.predicted[solved][other]
            eclipsed = model.flux[other] < np.fmax(_ECLIPSED * predicted, 0)
            # A star far brighter than the catalogue's is a second one, wherever it stands.
            listed &= ~(model.flux > _OUTSHINES * predicted) | (distance < _ONE_PLACE)
            yields = _is_fainter(model.flux, other) | listed
            # Of two found stars that are both in doubt, the better one gets another chance.
            drop &= ~(drop[other] & ~yields & (distance < 1))
            drop |= stars.found & ((listed & eclipsed) | (_hides(model, other, distance) & yields))
            # What looked like a companion was the catalogued star itself, off its position.
            if self.refine_positions:
                position_prior[solved[other[drop & listed & (model.flux > 0)]]] = np.inf
        kept = np.ones(len(star_list), bool)
        kept[solved[drop]] = False
        return replace(star_list, position_prior=position_prior)[kept], int(drop.sum())


def _most_distortion(model: BandModel) -> float:
    density = np.count_nonzero(model.star_list.found) * model.fwhm**2 / model.band.live.sum()
    return float(np.interp(density, _CROWDED, (_DISTORTIONS[1], _CROWDED_DISTORTION)))


def _hides(model: BandModel, other: Array, distance: Array) -> Flags:
    """Whether each star and its `other`, `distance` FWHM away, pass for one star."""
    own, theirs = np.maximum(model.flux, 0), np.maximum(model.flux[other], 0)
    distortion = 1.5 * own * theirs * (distance**2 + distance**5)
    least = np.clip(3 * model.tuning.misfit, _DISTORTIONS[0], _most_distortion(model))
    return np.asarray((distortion <= least * (own + theirs) ** 2) & (distance < 1.5))


def _is_fainter(flux: Array, other: Array) -> Flags:
    """Whether each star is fainter than its `other`, with ties broken by index."""
    return np.asarray(
        (flux < flux[other]) | ((flux == flux[other]) & (np.arange(len(flux)) > other))
    )


def _precision(model: BandModel) -> Array:
    """[solved star]: one over the error of a lone star's flux in one plane."""
    information = model.problem.stars.information[: len(model.flux)]
    return np.asarray(np.sqrt(information * model.tuning.floor / model.band.depth))


def _set_position_priors(
    model: BandModel, star_list: StarList, singly: bool
) -> tuple[StarList, bool]:
    """Measure the scatter of the catalogue's positions, and make it the prior on each of them.

    An exact catalogue thus stays exact. With `singly`, each star far outside the scatter is freed.
    Also returns whether any prior changed much.
    """
    before = model.star_list[model.star_list.solved]
    weights = fill(model.weights[..., None])
    weighted = fill((model.weights * model.residual)[..., None])

    def along(slope: Stamps) -> tuple[Array, Array]:
        return slope.squared().collect(weights)[:, 0], slope.collect(weighted)[:, 0].astype(float)

    information, score = map(np.transpose, zip(*thread_map(along, model.slopes), strict=True))
    usable = (before.role == Role.FREE) & ~before.found & (model.flux > 10 * model.error)
    usable &= information.min(axis=1) > 0
    sharpest = information.max(axis=1)
    flux, information = model.flux[usable, None], information[usable].astype(float)
    offset = (before.xy - before.catalog_xy)[usable] + score[usable] / information / flux
    variance = 1 / information / flux**2

    scatter = 0.0
    if len(offset) >= _FEWEST_FOR_SCATTER:
        best = variance.sum(axis=1) <= np.median(variance.sum(axis=1))
        excess = np.median(offset[best] ** 2 / variance[best]) / MEDIAN_SQUARE
        if excess > 3 + 10 / np.sqrt(best.sum()):
            scatter = np.sqrt(extra_variance(offset[best], variance[best], np.ones(1)))
    # Stars too faint for the scatter to show are left where they are, which saves their columns.
    position_prior = np.zeros(len(star_list))
    position_prior[
        np.isin(star_list.row, before.row[(scatter * before.flux) ** 2 * sharpest > 0.2])
    ] = scatter
    position_prior[np.isinf(star_list.position_prior)] = np.inf
    surprise, rows = np.sum(offset**2 / (variance + scatter**2), axis=1), before.row[usable]
    position_prior[np.isin(star_list.row, rows[surprise < _KEEP**2]) & np.isinf(position_prior)] = (
        scatter
    )
    if singly:
        position_prior[np.isin(star_list.row, rows[surprise > _DETECTION**2])] = np.inf
    loosened = np.count_nonzero(position_prior > 2 * star_list.position_prior) > len(
        offset
    ) // 10 * (not singly)
    xy = np.where(position_prior[:, None] == 0, star_list.catalog_xy, star_list.xy)
    return replace(star_list, position_prior=position_prior, xy=xy), bool(loosened)


def _detect(model: BandModel, tried: Array) -> tuple[Array, Array]:
    """Positions on the image and rough fluxes of the stars that the residual still holds."""
    band, live = model.band, model.weights > 0
    # Only the light that the model holds can be misfitted; the rest is what is sought.
    light = band.image - model.residual - band.sky
    doubt = min(model.tuning.misfit, _most_distortion(model)) * light
    variance = np.where(live, model.tuning.floor * band.variance + doubt**2, np.nan)
    peaks = find_peaks(np.where(live, model.residual, np.nan), variance, model.fwhm, _DETECTION)
    xy = np.c_[peaks.x, peaks.y]
    one_plane = ndimage.maximum_filter(np.nan_to_num(variance * band.plane_weights), 3)
    keep = (
        peaks.snr**2 * ndimage.map_coordinates(one_plane, xy.T[::-1], order=0, mode="nearest")
        > _MATTERS**2
    )
    if len(tried):
        keep &= KDTree(tried).query(xy)[0] > 0.1 * model.fwhm
    # Two lobes beside a star are one fault, and a bright star that the model lacks makes the
    # background ring. The fainter peaks are tried later if they remain.
    brighter, fainter = KDTree(xy).query_pairs(5 * model.fwhm, output_type="ndarray").T
    close = np.hypot(*(xy[brighter] - xy[fainter]).T) < 1.5 * model.fwhm
    keep[fainter[keep[brighter] & (close | (peaks.flux[brighter] > 5 * peaks.flux[fainter]))]] = (
        False
    )
    gaussian_peak = peaks.flux[keep] / (1.133 * model.fwhm**2)
    return xy[keep], gaussian_peak / model.psf.central(0).item()


def _admit(star_list: StarList, xy: Array, flux: Array, fwhm: float) -> StarList:
    """Add stars at `xy`, or free the unresolved catalogued star that is already there."""
    unresolved = np.flatnonzero(star_list.role == Role.UNRESOLVED)
    new = np.ones(len(xy), bool)
    if unresolved.size:
        distance, nearest = KDTree(star_list.xy[unresolved]).query(xy)
        new = distance > 0.25 * fwhm
        role, fluxes = star_list.role.copy(), star_list.flux.copy()
        role[unresolved[nearest[~new]]] = Role.FREE
        fluxes[unresolved[nearest[~new]]] += flux[~new]
        star_list = replace(star_list, role=role, flux=fluxes)
    return star_list + StarList.of(xy[new], flux[new])
