"""A seam between pointings of one depth, which only the widths of the stars show."""

import numpy as np

from skysieve.core.arrays import Array
from skysieve.stars.fit.band_model import BandModel
from skysieve.stars.model.scene import Scene
from skysieve.stars.psf import parameters as par
from skysieve.stars.psf.drawing import Psf
from skysieve.stars.solver.lanes import alone

_DIRECTIONS = np.exp(1j * np.linspace(0, np.pi, 36, endpoint=False))
_LEAST_SHARE = 0.02
"""Of what a pointing says about its width. A side with less could be one star's wing."""
_SLANTED = 0.9
"""What is believed of the gain at a line that follows neither axis, since most seams follow one."""
_PLACED = 0.01
"""A misfit. With more, some stars may lie on the wrong side of the seam."""
_MOST_BY_OPTICS = 0.3
"""The range of ln(FWHM) over a field that one pointing can have."""


def seam_in_doubt(scene: Scene) -> bool:
    """Whether the stars show a seam that they cannot place."""
    optics, stars = scene.optics, scene.star_list
    if optics.pointings is not None and optics.seams:
        return stars.few or scene.misfit > _PLACED
    slopes = optics.at(scene.reference.wavelength)[par.FIELD[: par.FIELD_TERMS]]
    terms = par.field_terms(stars.xy[stars.solved] / optics.spaxel, optics.shape)[:, 1:]
    return bool(stars.few and np.ptp(terms @ slopes) > _MOST_BY_OPTICS)


def split_at_seam(model: BandModel) -> Array | None:
    """[y, x]: the pointings, with one more beyond the straight line across which the width of the
    stars steps most clearly. None if there is no room for one."""
    design, optics = model.design, model.design.optics
    regions = np.zeros(optics.shape, int) if optics.pointings is None else optics.pointings
    if (count := regions.max() + 1) == par.MOST_REGIONS:
        return None
    form = optics.form(design.band.wavelength)
    wider = Psf.uniform(form.derivative(par.WIDTH), form.grid, optics.shape)
    change = model.project(alone(wider.image(design.xy, model.flux)))[0]
    weighted = model.weights * change[..., 0]
    terms = weighted * model.residual, weighted * change[..., 0]
    y, x = np.indices(optics.shape)
    best, split = 0.0, None
    for direction in _DIRECTIONS:
        steps = np.rint(x * direction.real + y * direction.imag).astype(int)
        steps -= steps.min()
        cells, size = (count * steps + regions).ravel(), count * (steps.max() + 1)
        score, information = (
            np.bincount(cells, each.ravel(), size).reshape(-1, count).cumsum(0) for each in terms
        )
        share = information / np.maximum(information[-1], 1e-30)
        balance = share * (1 - share)
        gain = (score - share * score[-1]) ** 2 / np.maximum(balance * information[-1], 1e-30)
        gain *= 1 if min(abs(direction.real), direction.imag) < 1e-9 else _SLANTED
        gain[balance < _LEAST_SHARE] = 0
        if gain.max() > best:
            step, region = np.unravel_index(np.argmax(gain), gain.shape)
            best, split = gain.max(), np.where((regions == region) & (steps > step), count, regions)
    return split
