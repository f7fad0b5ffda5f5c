"""No exposure may count twice, as itself, as another extraction of it, or inside a combination."""

import hashlib
from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError
from skysieve.stars.outputs.result import Spectra

_SAME_START = 1 / 86400
"""Days."""
_STARS = 30
_SHARED_NOISE = 0.55
"""Two spectra of independent noise differ by this many times the expected scatter, or more."""
_REMEDY = "Give each exposure once"


def digests(result: Spectra) -> list[str]:
    """What identifies a result's spectra, and those of each exposure that was combined in it."""
    own = hashlib.sha256(result.flux[:20].astype(np.float32).tobytes()).hexdigest()[:16]
    return [own, *" ".join(result.exposures.columns.get("digests", ())).split()]


def refuse_copies(names: Sequence[str], results: Sequence[Spectra]) -> None:
    seen: dict[str, str] = {}
    for name, result in zip(names, results, strict=True):
        for digest in digests(result):
            if digest in seen:
                cause = f"it holds the same spectra as {seen[digest]}, which would count twice"
                raise InputError(name, cause, _REMEDY)
            seen[digest] = name


def refuse_shared_noise(
    names: Sequence[str],
    results: Sequence[Spectra],
    rows: Array,
    read: Callable[[int, Array], tuple[Array, Array]],
) -> None:
    """Two extractions of one cube share its noise. Only results that may be of one date are tried.

    `rows` [exposure, star] are -1 where an exposure lacks a star, and `read(exposure, stars)` gives
    their flux and variance on the common grid.
    """
    dates = [result.header.get("MJD-OBS", np.nan) for result in results]
    starts = [
        set(result.exposures.columns.get("date", [result.header.get("DATE-OBS", "")])) - {""}
        for result in results
    ]
    for first, second in combinations(range(len(results)), 2):
        nested = starts[first] & starts[second]
        if abs(dates[first] - dates[second]) > _SAME_START and not nested:
            continue
        shared = np.flatnonzero((rows[first] >= 0) & (rows[second] >= 0))
        # Within a combination the noise is diluted, so its exposures' own dates must tell.
        if shared.size and nested and any(len(starts[n]) > 1 for n in (first, second)):
            cause = f"both it and {names[first]} hold the exposure of {min(nested)}"
            raise InputError(names[second], cause, _REMEDY)
        faintest = shared[np.argsort(results[first].stars["snr"][rows[first, shared]])[:_STARS]]
        one, other = (_roughness(*read(exposure, faintest)) for exposure in (first, second))
        if count := (both := np.isfinite(one + other)).sum():
            sizes = [np.abs(each[both]).mean() for each in (one - other, one, other)]
            # Lines make spectra rougher than their noise, and errors may be wider than it.
            expected = np.sqrt(2) * min(np.sqrt(2 / np.pi), *sizes[1:])
            if sizes[0] < expected * min(_SHARED_NOISE, np.exp(-4 / np.sqrt(count))):
                cause = f"it has the noise of {names[first]}, so both are from the same exposure"
                raise InputError(names[second], cause, _REMEDY)


def _roughness(flux: Array, variance: Array) -> Array:
    """[star, plane]: a unit Gaussian, if spectra are smooth and planes independent."""
    spread = variance[:, :-2] + 4 * variance[:, 1:-1] + variance[:, 2:]
    return np.asarray(np.diff(flux, 2) / np.sqrt(spread))
