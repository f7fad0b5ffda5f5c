"""Which spectra of different exposures are of the same star."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from astropy.table import Table
from scipy.spatial import KDTree

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError
from skysieve.stars.combine.stack import median
from skysieve.stars.inputs.headers import NOMINAL_PIXEL
from skysieve.stars.model.flags import StarFlag
from skysieve.stars.outputs.result import Spectra

SAME_STAR = 0.2
"""Arcsec: how close a star that was found in a cube must be to another to be the same."""
OTHER_STAR = 2.0
"""Arcsec: beyond this, one id in two exposures cannot be one star."""

_HIDDEN_WITHIN, _HIDDEN_SHARE = 0.7, 0.05
"""A star that an exposure lacks counts as part of a neighbour within this many FWHM, if it has at
least this share of the neighbour's flux."""
_USUAL_FWHM = 0.7
_VOTERS = 150
_MAX_POINTING_ERROR = 10.0


@dataclass
class Star:
    id: object
    """None for a star that is in no catalogue."""
    companions: frozenset[str]
    """The ids of the stars whose light is merged into it."""
    place: Array
    """Arcsec, in the frame of the first exposure."""
    rows: dict[int, int] = field(default_factory=dict)
    """Its row in each exposure that has it."""
    parts: list[int] = field(default_factory=list)
    """For a blend of found stars that other exposures split: the indices of those stars."""


def identify(names: Sequence[str], results: Sequence[Spectra]) -> list[Star]:
    """Catalogue stars match by id and by what is merged into them; found stars, by position."""
    stars, skipped = [each.stars for each in results], [each.skipped for each in results]
    known: dict[tuple[str, frozenset[str]], Star] = {}
    strays: list[tuple[int, int, Array]] = []
    for exposure, (table, places) in enumerate(zip(stars, _places(stars), strict=True)):
        companions = _companions(skipped[exposure])
        found = np.asarray(table["flags"]) & StarFlag.FOUND > 0
        ids = table["id"].tolist()
        keys = {
            row: (str(ids[row]), companions[str(ids[row])])
            for row in np.flatnonzero(~found).tolist()
        }
        shared = {row: known[key].place for row, key in keys.items() if key in known}
        if shared:
            gaps = np.array(list(shared.values())) - places[list(shared)]
            shift = np.median(gaps, axis=0)
            if max(np.median(np.hypot(*(gaps - shift).T)), np.hypot(*shift) / 10) > OTHER_STAR:
                cause = "its ids belong to other stars than in the exposures before it"
                raise InputError(names[exposure], cause, "Extract them all with one catalogue")
        else:
            earlier = [star.place for star in known.values()] + [stray[2] for stray in strays]
            shift = _voted_shift(np.reshape(earlier, (-1, 2)), places[np.argsort(-table["snr"])])
        places = places + shift
        for row, key in keys.items():
            known.setdefault(key, Star(ids[row], key[1], places[row])).rows[exposure] = row
        strays += [(exposure, row, places[row]) for row in np.flatnonzero(found).tolist()]

    result = list(known.values())
    for exposure in range(len(stars)):
        _attach(result, [stray for stray in strays if stray[0] == exposure])
    return result + _hidden_blends(result, results)


def _hidden_blends(stars: list[Star], results: Sequence[Spectra]) -> list[Star]:
    """Take from `stars` the spectra that also hold a found star, which worse seeing has hidden."""
    light = [median(each.flux[:, :: 1 + each.flux.shape[1] // 50], 1) for each in results]
    tree = KDTree([star.place for star in stars])
    blends: dict[tuple[int, ...], Star] = {}
    for exposure, result in enumerate(results):
        fwhm = np.nanmedian(result.psf["fwhm"]) if len(result.psf) else _USUAL_FWHM
        hidden = defaultdict(list)
        for n, star in enumerate(stars):
            if star.id is not None or exposure in star.rows:
                continue
            _, near = tree.query(star.place, 6, distance_upper_bound=_HIDDEN_WITHIN * fwhm)
            host = next((k for k in near if k < len(stars) and exposure in stars[k].rows), None)
            if host is not None and any(
                light[split][row] > _HIDDEN_SHARE * light[split][stars[host].rows[split]]
                for split, row in star.rows.items()
                if split in stars[host].rows
            ):
                hidden[host].append(n)
        for host, others in hidden.items():
            parts = [int(host), *others]
            blend = Star(stars[host].id, frozenset(), stars[host].place, parts=parts)
            blends.setdefault(tuple(parts), blend).rows[exposure] = stars[host].rows.pop(exposure)
    return list(blends.values())


def _attach(stars: list[Star], strays: list[tuple[int, int, Array]]) -> None:
    """Give each found star of one exposure to the nearest single star, or append it as new."""
    single = [star for star in stars if not star.companions]
    tree = KDTree(np.reshape([star.place for star in single], (-1, 2)))
    nearest = [tree.query(place, distance_upper_bound=SAME_STAR) for _, _, place in strays]
    new = set(range(len(strays)))
    for n in np.argsort([distance for distance, _ in nearest], kind="stable"):
        (exposure, row, _), (distance, index) = strays[n], nearest[n]
        if np.isfinite(distance) and exposure not in single[index].rows:
            single[index].rows[exposure] = row
            new.remove(n)
    stars += [
        Star(None, frozenset(), strays[n][2], {strays[n][0]: strays[n][1]}) for n in sorted(new)
    ]


def _companions(skipped: Table) -> dict[str, frozenset[str]]:
    merged: dict[str, frozenset[str]] = defaultdict(frozenset)
    if len(skipped):
        for star, host in zip(skipped["id"].tolist(), skipped["merged_into"].tolist(), strict=True):
            if host:
                merged[str(host)] |= {str(star)}
    return merged


def _places(stars: Sequence[Table]) -> list[Array]:
    """[star, 2] in arcsec on a plane that touches the sky at the first star."""
    if not all("ra" in table.colnames for table in stars):
        return [NOMINAL_PIXEL * np.column_stack([table["x"], table["y"]]) for table in stars]
    ra, dec = stars[0]["ra"][0], stars[0]["dec"][0]
    places = []
    for table in stars:
        east = (np.asarray(table["ra"]) - ra + 180) % 360 - 180
        places.append(3600 * np.c_[east * np.cos(np.radians(table["dec"])), table["dec"] - dec])
    return places


def _voted_shift(earlier: Array, places: Array) -> Array:
    """The pointing error between exposures with no id in common: the gap that most pairs share.
    `places` are in order of brightness. Fields that do not overlap are left where they are."""
    gaps = (earlier[:, None] - places[:_VOTERS]).reshape(-1, 2)
    gaps = gaps[np.hypot(*gaps.T) < _MAX_POINTING_ERROR]
    if len(gaps):
        votes = KDTree(gaps).query_ball_point(gaps, SAME_STAR / 2, return_length=True)
        apart = np.hypot(*(gaps - gaps[np.argmax(votes)]).T)
        if votes.max() > 1.5 * np.max(votes[apart > 2 * SAME_STAR], initial=0):
            return np.asarray(np.median(gaps[apart < SAME_STAR], axis=0))
    return np.zeros(2)


def star_names(stars: Sequence[Star]) -> Array:
    """Distinct ids. Where a star is split in one exposure and merged in another, the merged one
    is called after all its members, as in "12+15". Found stars are numbered -1, -2 and so on."""
    fewest: dict[str, Star] = {}
    for star in sorted(stars, key=lambda star: len(star.companions)):
        fewest.setdefault(str(star.id), star)
    free = (-n for n in range(1, 2 * len(stars) + 1) if str(-n) not in fewest)
    names: list[object] = []
    for star in stars:
        if star.parts:
            names.append("+".join(str(names[part]) for part in star.parts))
        elif star.id is None:
            names.append(next(free))
        elif fewest[str(star.id)] is star:
            names.append(star.id)
        else:
            names.append("+".join([str(star.id), *sorted(star.companions)]))
    return np.array(names, np.int64 if all(isinstance(name, int) for name in names) else str)
