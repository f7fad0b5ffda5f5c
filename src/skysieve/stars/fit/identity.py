"""Keeping each catalogue row on its own star while positions are being fitted."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from skysieve.core.arrays import Array
from skysieve.stars.model.star_list import Roster

_REACH = 1.5
"""In FWHM: stars further apart are never confused."""
_LEAST_SCATTER = 0.03
"""Of catalogue positions, in FWHM."""
_FLUX_SCATTER = 0.25
"""Of the logarithm of a flux about the catalogue's prediction."""
_CLEARLY_BETTER = 3.0
_IMPOSTOR_SHIFT, _IMPOSTOR_FLUX = 4.0, 2.5
"""A star this many scatters from home, and this much too bright, is another star."""


def restore_identities(roster: Roster, fwhm: float, may_add: bool = True) -> tuple[Roster, int]:
    """Undo the swaps and captures that bright neighbours cause, and count them.

    Undoing a capture adds the neighbour as a found star.
    """
    slack = roster.slack[np.isfinite(roster.slack)]
    scatter = max(slack.max(initial=0), _LEAST_SCATTER * fwhm)
    roster, swaps = _swap(roster, fwhm, scatter)
    predicted, shift = roster.predicted, np.hypot(*(roster.xy - roster.home).T)
    captured = (shift > _IMPOSTOR_SHIFT * scatter) & (roster.flux > _IMPOSTOR_FLUX * predicted)
    if not (may_add and captured.any()):
        return roster, swaps
    others = Roster.of(roster.xy[captured], (roster.flux - predicted)[captured])
    restored = replace(
        roster,
        xy=np.where(captured[:, None], roster.home, roster.xy),
        flux=np.where(captured, predicted, roster.flux),
        slack=np.where(captured, slack.max(initial=0), roster.slack),
    )
    return restored + others, swaps + len(others)


def _swap(roster: Roster, fwhm: float, scatter: float) -> tuple[Roster, int]:
    """Exchange the fits of neighbours that each suit the other's catalogue row better."""
    movers = np.flatnonzero(roster.solved & (roster.slack > 0) & (roster.flux > 0))
    one, other = movers[
        KDTree(roster.xy[movers]).query_pairs(_REACH * fwhm, output_type="ndarray").T
    ]
    predicted = roster.predicted

    def cost(row: Array, fit: Array) -> Array:
        """Minus twice the log likelihood, with heavy tails."""
        shift = np.sum((roster.xy[fit] - roster.home[row]) ** 2, axis=1) / scatter**2
        surprise = np.nan_to_num(np.log(roster.flux[fit] / predicted[row]) / _FLUX_SCATTER)
        total = 6 * np.log1p(shift / 4) + 5 * np.log1p(surprise**2 / 4)
        return np.where(roster.found[row], 0, total)

    gain = cost(one, one) + cost(other, other) - cost(one, other) - cost(other, one)
    source = np.arange(len(roster))
    for pair in np.argsort(-gain)[: np.count_nonzero(gain > _CLEARLY_BETTER)]:
        a, b = one[pair], other[pair]
        if source[a] == a and source[b] == b:
            source[a], source[b] = b, a
    fitted = {
        name: getattr(roster, name)[source] for name in ("xy", "measured", "error", "flux", "doubt")
    }
    return replace(roster, **fitted), int(np.sum(source != np.arange(len(roster)))) // 2
