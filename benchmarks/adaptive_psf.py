"""The PSF of adaptive optics against the `maoppy` package, for the same physical parameters."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.measure import Rows, Unavailable
from skysieve.stars.psf import parameters as par
from skysieve.stars.psf.adaptive import AdaptiveOptics
from skysieve.stars.psf.drawing import Psf
from skysieve.stars.psf.form import Form
from skysieve.stars.psf.tables import Grid

ATMOSPHERES = {
    "good": (0.18, 0.01, 1.5, 0.05, 1.8),
    "usual": (0.13, 0.02, 4.5, 0.08, 1.6),
    "poor": (0.1, 0.04, 8.0, 0.12, 1.4),
}
"""At 5000 Angstrom: Fried's parameter, the floor, and the peak's variance, width and beta."""
SAMPLING = 8.0
"""Pixels to a wavelength over the diameter. With fewer, `maoppy` misses the phase's peak."""
RADIUS, RINGS = 150, (0, 8, 40, 136)
"""In pixels. The correction reaches to the last."""
SIDE = 2048


def tables(work: Path, seed: int) -> Iterator[Rows]:
    try:
        from maoppy.instrument import muse_nfm
        from maoppy.psfmodel import Psfao
    except ImportError as error:
        raise Unavailable("it needs maoppy") from error
    cutoff, rows = muse_nfm.nact / (2 * muse_nfm.D), []
    distance = np.hypot(*np.indices((2 * RADIUS + 1,) * 2) - RADIUS)
    middle = slice(SIDE // 2 - RADIUS, SIDE // 2 + RADIUS + 1)
    for name, (fried, floor, peak, width, beta) in ATMOSPHERES.items():
        for metres in (5e-7, 9e-7):
            scale = (5e-7 / metres) ** 2
            given = fried * scale**-0.6, scale * floor, scale * peak, width, 1, 0, beta
            theirs = Psfao((SIDE, SIDE), system=muse_nfm, samp=SAMPLING)(given)
            theirs = theirs[middle, middle]
            uncorrected = 0.0229 * 1.2 * np.pi * (fried * cutoff) ** (-5 / 3)
            cycles = cutoff * muse_nfm.D
            own = [SAMPLING * cycles, scale * peak, width / cutoff, beta]
            own += [scale * floor * np.pi * cutoff**2, scale * uncorrected, 1e-9, cycles]
            grid = Grid.suiting(1, distance.shape)
            form = Form(AdaptiveOptics(), np.r_[np.zeros(par.WIDTH), np.log(own)], grid)
            ours = Psf.of(form, distance.shape).central(RADIUS)
            ratios = {
                f"within {ring}": float(
                    ours[distance <= ring].sum() / theirs[distance <= ring].sum()
                )
                for ring in RINGS
            }
            rows.append({"atmosphere": name, "Angstrom": 1e10 * metres} | ratios)
    yield rows
