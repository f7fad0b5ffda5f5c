"""Keeping each catalogue row on its own star while positions are being fitted."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from skysieve.core.arrays import Array
from skysieve.stars.model.star_list import StarList

_REACH = 1.5
"""In FWHM: stars further apart are never confused."""
_LEAST_SCATTER = 0.03
"""Of catalogue positions, in FWHM."""
_FLUX_SCATTER = 0.25
"""Of the logarithm of a flux about the catalogue's prediction."""
_CLEARLY_BETTER = 3.0
_IMPOSTOR_SHIFT, _IMPOSTOR_FLUX = 4.0, 2.5
"""This many scatters from its catalogue position, and this much too bright, it is another star."""


def restore_identities(
    star_list: StarList, fwhm: float, may_add: bool = True
) -> tuple[StarList, int]:
    """Undo the swaps and captures that bright neighbours cause, and count them.

    Undoing a capture adds the neighbour as a found star.
    """
    position_prior = star_list.position_prior[np.isfinite(star_list.position_prior)]
    scatter = max(position_prior.max(initial=0), _LEAST_SCATTER * fwhm)
    star_list, swaps = _swap(star_list, fwhm, scatter)
    predicted, shift = star_list.predicted, np.hypot(*(star_list.xy - star_list.catalog_xy).T)
    captured = (shift > _IMPOSTOR_SHIFT * scatter) & (star_list.flux > _IMPOSTOR_FLUX * predicted)
    if not (may_add and captured.any()):
        return star_list, swaps
    others = StarList.of(star_list.xy[captured], (star_list.flux - predicted)[captured])
    restored = replace(
        star_list,
        xy=np.where(captured[:, None], star_list.catalog_xy, star_list.xy),
        flux=np.where(captured, predicted, star_list.flux),
        position_prior=np.where(captured, position_prior.max(initial=0), star_list.position_prior),
    )
    return restored + others, swaps + len(others)


def _swap(star_list: StarList, fwhm: float, scatter: float) -> tuple[StarList, int]:
    """Exchange the fits of neighbours that each suit the other's catalogue row better."""
    movers = np.flatnonzero(
        star_list.solved & (star_list.position_prior > 0) & (star_list.flux > 0)
    )
    one, other = movers[
        KDTree(star_list.xy[movers]).query_pairs(_REACH * fwhm, output_type="ndarray").T
    ]
    predicted = star_list.predicted

    def cost(row: Array, fit: Array) -> Array:
        """Minus twice the log likelihood, with heavy tails."""
        shift = np.sum((star_list.xy[fit] - star_list.catalog_xy[row]) ** 2, axis=1) / scatter**2
        surprise = np.nan_to_num(np.log(star_list.flux[fit] / predicted[row]) / _FLUX_SCATTER)
        total = 6 * np.log1p(shift / 4) + 5 * np.log1p(surprise**2 / 4)
        return np.where(star_list.found[row], 0, total)

    gain = cost(one, one) + cost(other, other) - cost(one, other) - cost(other, one)
    source = np.arange(len(star_list))
    for pair in np.argsort(-gain)[: np.count_nonzero(gain > _CLEARLY_BETTER)]:
        a, b = one[pair], other[pair]
        if source[a] == a and source[b] == b:
            source[a], source[b] = b, a
    fitted = {
        name: getattr(star_list, name)[source]
        for name in ("xy", "measured", "error", "flux", "blend_error")
    }
    return replace(star_list, **fitted), int(np.sum(source != np.arange(len(star_list)))) // 2
