"""The components, and the parameters, that a set of frequencies can tell apart."""

from collections.abc import Sequence

import numpy as np

from skysieve.maps.model.components import BUILT_IN

FOREGROUND_MINIMUM = 80.0  # GHz: synchrotron outshines dust below it
DUST_TURNS = 300.0  # GHz: below it, dust is close to a power law
SPINNING_DUST_RANGE = (10.0, 45.0)  # GHz


def choose_components(frequencies: Sequence[float], stokes: str) -> list[str]:
    """The components that these frequencies in GHz can tell apart, with room to fit the indices."""
    ghz = np.unique(frequencies)
    low = int((ghz <= FOREGROUND_MINIMUM).sum())
    near_peak = ((ghz >= SPINNING_DUST_RANGE[0]) & (ghz <= SPINNING_DUST_RANGE[1])).sum()
    chosen = ["cmb", *["synchrotron"] * (low > 0), *["dust"] * (low < len(ghz))]
    # Each low-frequency component takes a channel, and the synchrotron index takes two more.
    if stokes != "QU" and low >= 4 and len(ghz) >= len(chosen) + 3:
        chosen.append("free_free")
        if low >= 5 and near_peak >= 3 and len(ghz) >= len(chosen) + 3:
            chosen.append("spinning_dust")
    return chosen[: max(len(ghz), 2)]


def fixed_dust(frequencies: Sequence[float]) -> dict[str, float]:
    """The dust's parameters that these frequencies in GHz say nothing of, at their usual values.
    If they were free, a real sky would use them to mimic the emission that the model lacks."""
    high = np.unique([ghz for ghz in frequencies if ghz > FOREGROUND_MINIMUM])
    known = {"beta": len(high) > 1, "temperature": len(high) > 2 and high[-1] > DUST_TURNS}
    return {p.name: p.start for p in BUILT_IN["dust"].parameters if not known[p.name]}
