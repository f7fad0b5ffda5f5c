"""What one step of the scene's fit hands to the next."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from skysieve.stars.model.band import Band
from skysieve.stars.model.star_list import StarList
from skysieve.stars.psf.optics import Optics
from skysieve.stars.solver.eigenmodes import Eigenmodes


@dataclass(frozen=True)
class Choices:
    """The user's."""

    psf: str = "auto"
    spacing: float | None = None
    """Of the background's knots, in spaxels."""
    find_missing: bool = True
    refine_positions: bool = True


@dataclass(frozen=True)
class BandState:
    """What has been measured of a band."""

    scale: float = 1.0
    """Fluxes in this band over those in the reference band."""
    floor: float = 1.0
    misfit: float = 0.1
    """A pixel's variance is `floor` times the stated one, plus (`misfit` times its light)^2. That
    keeps the brightest stars, which no model fits to their noise, from deciding everything."""
    level: int = 0
    """Which of the `knot_spacings` the background uses."""
    fwhm: float = 0.0
    """The one that the knots were laid out for. They stay while the PSF changes only a little."""
    modes: tuple[Eigenmodes, ...] = ()
    """Of the last few backgrounds. Finding them is most of the work of a fit with close knots."""


@dataclass(frozen=True)
class FitState:
    optics: Optics
    stars: StarList
    bands: tuple[BandState, ...]
    choices: Choices
    rejected: tuple[Optics, ...] = ()
    """The richer profiles, as they were fitted when this one was chosen."""

    def on_reference(self, index: int = 0) -> FitState:
        """For a fit of the reference band alone, which is at `index`."""
        return replace(self, bands=(replace(self.bands[index], scale=1.0),))


type Step = Callable[[Sequence[Band], FitState], FitState]
