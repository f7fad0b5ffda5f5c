"""Stored results, whichever command wrote them."""

from __future__ import annotations  # or `inspect.signature` would need the names put off below

from pathlib import Path
from typing import TYPE_CHECKING

from skysieve.api.keywords import public
from skysieve.api.result import remembering
from skysieve.core.summary import read_summary

if TYPE_CHECKING:
    from skysieve.api.maps import AppliedMaps
    from skysieve.api.stars import StarResult


@public()
def read_result(path: str | Path) -> StarResult | AppliedMaps:
    """A stored result, whole, whichever release wrote it.

    Parameters
    ----------
    path : path
        A folder that `stars`, `combine`, `maps` or `apply` wrote, or a file in it.

    Returns
    -------
    StarResult, MapResult or AppliedMaps
        As it was when it was written.

    Raises
    ------
    InputError
        If the folder holds no such result, or is damaged.

    Examples
    --------
    >>> type(skysieve.read_result("stars/spectra.fits")).__name__
    'StarResult'
    """
    return remembering(lambda: _read(Path(path).parent if Path(path).is_file() else Path(path)))


def _read(folder: Path) -> StarResult | AppliedMaps:
    kind = read_summary(folder, "stars", "combined", "maps", "applied")["kind"]
    if kind in ("stars", "combined"):
        from skysieve.api.stars import StarResult
        from skysieve.stars.outputs.result import read_spectra

        return StarResult._adopt(read_spectra(folder))
    from skysieve.api.maps import AppliedMaps, MapResult
    from skysieve.maps.outputs.result import read_component_maps, read_separation

    if kind == "maps":
        return MapResult._adopt(read_separation(folder))
    return AppliedMaps._adopt(read_component_maps(folder))
