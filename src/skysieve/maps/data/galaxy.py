"""The automatic mask: the brightest of the Galaxy.

A mask that followed the peaks of the noise or of the CMB would leave less of them than there is.
"""

from collections.abc import Sequence

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.data.layout import Layout
from skysieve.maps.model.emission import Bandpass
from skysieve.maps.pixels.masks import pixel_side

BRIGHT_FRACTION = 0.2  # of the sky at most, in each of the two outer channels
TRACER_BEAM = np.radians(2.0)
SIGNIFICANT = 4.5  # times the noise of a smoothed tracer


def brightest_sky(
    layout: Layout, bands: Sequence[Bandpass], values: Sequence[Array], usable: Flags
) -> Flags:
    """[pixel]: where the foregrounds of the lowest or the highest channel are brightest."""
    grid, spin = layout.grid, layout.spin
    sigma = max(TRACER_BEAM, 3 * pixel_side(grid)) / np.sqrt(8 * np.log(2))
    modes = grid.modes(min(int(5 / sigma), grid.lmax, layout.lmax))
    ell = np.arange(modes.lmax + 1)
    beam, sample = np.exp(-0.5 * (ell * sigma) ** 2), np.flatnonzero(usable)
    sample = sample[:: len(sample) // 2**18 | 1]
    share = grid.synthesise(modes.scale(grid.analyse(usable.astype(np.float32), modes.lmax), beam))

    def in_cmb_units(channel: int) -> Array:
        own = values[channel] - (0 if spin else values[channel][:, sample].mean())
        found = grid.analyse(np.where(usable, own, np.float32(0)), modes.lmax, spin)
        return np.asarray(found / max(bands[channel].rj_per_cmb, 1e-12))

    order = np.argsort([band.frequency for band in bands])
    scatter = [own[:, sample].std() / b.rj_per_cmb for own, b in zip(values, bands, strict=True)]
    bright = np.zeros(grid.size, bool)
    for outer in {order[0], order[-1]} if len(order) > 1 else ():
        # The quietest other channel takes the CMB out, once the two have one beam.
        quiet = min((each for each in order if each != outer), key=lambda each: scatter[each])
        own, other = layout.transfer[[outer, quiet], : len(ell)]
        common = np.minimum(own, other)
        tracer = modes.scale(in_cmb_units(outer), common / (own + 1e-30))
        tracer -= modes.scale(in_cmb_units(quiet), common / (other + 1e-30))
        # The finest scales bound the noise, whether or not it was smoothed with the map.
        finest = beam * (1 - beam) ** 4
        smooth, rough = (
            grid.synthesise(modes.scale(tracer, each), spin=spin) / np.maximum(share, 0.1)
            for each in (beam, finest)
        )
        powers = modes.per_ell @ np.transpose([beam * common, finest * common]) ** 2
        noise = 1.48 * np.median(np.abs(rough[:, sample])) * np.sqrt(powers[0] / powers[1])
        level = np.hypot(*smooth) if spin else smooth[0]
        faint, limit = np.quantile(level[sample], [0.1, 1 - BRIGHT_FRACTION])
        bright |= level > max(limit, (0 if spin else faint + noise) + SIGNIFICANT * noise)
    return bright
