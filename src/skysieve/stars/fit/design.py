"""The stars of one band as the model expects them: their light, and their columns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.stars.model.band import Band
from skysieve.stars.model.star_list import CONSTRAINT, Role, StarList
from skysieve.stars.psf.drawing import Psf
from skysieve.stars.psf.optics import Optics
from skysieve.stars.solver.stamps import Stamps, join
from skysieve.stars.solver.system import Stars

STRIDE = 0.25
"""The farthest that a star moves in one step, in FWHM."""
_HASTY_CHANGE = 0.1
"""Of a flux, in one step."""
_EXACT_UNRESOLVED = 10_000
_COLOUR_SCATTER = 0.1
"""How well a catalogue's magnitude predicts a flux in the cube."""


@dataclass(frozen=True)
class Design:
    """Arrays [star] count the solved stars."""

    band: Band
    optics: Optics
    stars: StarList
    scale: float
    """Of the band's fluxes."""
    hasty: bool = False
    """Whether the columns may be cut short. They carry only the changes in the stars' light."""

    @cached_property
    def psf(self) -> Psf:
        return self.optics.psf(self.band.wavelength)

    @cached_property
    def fwhm(self) -> float:
        return self.optics.fwhm(self.band.wavelength)

    @cached_property
    def solved(self) -> StarList:
        return self.stars[self.stars.solved]

    @cached_property
    def xy(self) -> Array:
        """[star, 2], in spaxels."""
        return self.optics.positions(self.solved.xy, self.band.wavelength)

    @cached_property
    def expected(self) -> Array:
        return np.asarray(self.scale * self.solved.flux)

    @cached_property
    def unresolved(self) -> Array:
        """[y, x], as is `merged`."""
        return self._light_of(Role.UNRESOLVED)

    @cached_property
    def merged(self) -> Array:
        return self._light_of(Role.MERGED)

    @cached_property
    def stamps(self) -> Stamps:
        share = _HASTY_CHANGE if self.hasty else 1
        boxes = self.optics.boxes(self.solved.xy, share * self.expected / self.band.plane_noise)
        return Stamps(boxes, self.psf.stamps(self.xy, boxes)[None])

    @cached_property
    def slopes(self) -> list[Stamps]:
        """The stars' derivatives by x and by y."""
        return self._slopes(self.xy)

    def less_stars(self, flux: Array) -> Array:
        known = self.psf.image(self.xy, flux) + self.unresolved + self.merged + self.band.sky
        return np.asarray(self.band.image - known)

    def columns(self, weights: Array, loose: Flags) -> tuple[Stars, Array]:
        """The unknowns, and how far each now is from its prior's mean.

        They are changes of flux, then flux times the `loose` stars' shifts along x, then along y.
        """
        solved, expected = self.solved, self.expected
        leeway = CONSTRAINT * np.maximum(expected, 1e-3 * self.band.plane_noise)
        prior = np.where(solved.role == Role.CONSTRAINED, leeway**-2, 0)
        if not loose.any():
            return Stars(self.stamps, weights, prior, expected), np.zeros(len(expected))
        # A star with no catalogue position is tied to where it stands, which damps its steps.
        unanchored = np.isinf(solved.position_prior)
        spread = (np.where(unanchored, STRIDE * self.fwhm, solved.position_prior) * expected)[loose]
        strayed = ((solved.xy - solved.catalog_xy) * (expected * ~unanchored)[:, None])[loose]
        # The light of a close blend can be shared out in many ways, so the magnitudes get a say.
        surprise = expected - self.scale * self.stars.predicted[self.stars.solved]
        known = np.isfinite(surprise) & (expected > 0)
        leeway = np.hypot(_COLOUR_SCATTER * expected[known], surprise[known] / 2)
        prior[known] = np.maximum(prior[known], leeway**-2)
        stamps = join(self.stamps, *self._slopes(self.xy[loose]))
        brightness = np.r_[expected, expected[loose], expected[loose]]
        stars = Stars(stamps, weights, np.r_[prior, spread**-2, spread**-2], brightness)
        return stars, np.r_[np.where(known, surprise, 0), strayed.T.ravel()]

    def _light_of(self, role: Role) -> Array:
        chosen = self.stars.role == role
        seen = self.optics.positions(self.stars.xy[chosen], self.band.wavelength)
        flux = self.scale * self.stars.flux[chosen]
        return self.psf.kept_image(role.name, seen, flux, _EXACT_UNRESOLVED)

    def _slopes(self, xy: Array) -> list[Stamps]:
        radius = min(self.optics.grid.core, self.optics.spaxel.max() + 1.7 * self.fwhm)
        boxes = self.optics.boxes_around(xy, radius)
        return [Stamps(boxes, self.psf.slopes(xy, boxes, along)[None]) for along in (0, 1)]
