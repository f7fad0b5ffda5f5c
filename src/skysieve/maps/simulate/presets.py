"""The instruments and foregrounds of the simulated skies."""

from dataclasses import dataclass, replace

from skysieve.maps.inputs.instruments import INSTRUMENTS

_PLANCK = [channel for name, channel in INSTRUMENTS.items() if name.startswith("planck")]


@dataclass(frozen=True)
class Recipe:
    """`fwhm` is in arcmin. `depth` is in uK_CMB arcmin; Q and U have twice the variance.

    `strength` is the rms of synchrotron and of dust in intensity, in uK_RJ at 100 GHz. `plane` is
    the half-width of the Galactic plane in degrees, or None for a field far from it.
    """

    ghz: tuple[float, ...]
    fwhm: tuple[float, ...]
    depth: tuple[float, ...]
    strength: tuple[float, float]
    plane: float | None
    synchrotron_beta: float = -3.1
    dust_beta: float = 1.55
    dust_temperature: float = 19.6
    full_sky: bool = True
    free_temperature: bool = False


# Bedini et al. give a noise of 30% of the CMB's rms at 100 GHz, and neither the other channels' nor
# the foregrounds' strength. These levels reproduce their eq. 22 and the size of their errors.
_PATCH = Recipe(
    ghz=(30, 44, 70, 100),
    fwhm=(33, 24, 14, 10),
    depth=(134, 139, 127, 108),
    strength=(75, 680),
    plane=2.5,
    synchrotron_beta=-2.9,
    dust_beta=1.8,
    dust_temperature=18.0,
    full_sky=False,
)
RECIPES = {
    "patch": _PATCH,
    "faint-patch": replace(_PATCH, strength=(3, 18), plane=None),
    "planck": Recipe(
        ghz=tuple(channel.frequency for channel in _PLANCK),
        fwhm=tuple(channel.fwhm for channel in _PLANCK),
        depth=(150, 162, 210, 77, 33, 47, 154, 820, 3.0e4),
        strength=(5, 50),
        plane=6.0,
        free_temperature=True,
    ),
    # Frequencies and depths follow the LiteBIRD Collaboration's 2022 baseline.
    "litebird": Recipe(
        ghz=(40, 50, 60, 68, 78, 89, 100, 119, 140, 166, 195, 235, 280, 337, 402),
        fwhm=(70, 58, 51, 44, 39, 35, 33, 29, 27, 29, 28, 25, 22, 21, 18),
        depth=(26.5, 23.7, 15.1, 11.9, 8.5, 8, 4.6, 3.2, 3.4, 3.9, 4.1, 7.6, 9.8, 15.5, 33.6),
        strength=(5, 50),
        plane=6.0,
    ),
}
