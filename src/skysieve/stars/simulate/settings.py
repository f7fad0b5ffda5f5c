"""What a simulated star field looks like."""

import math
from dataclasses import dataclass
from typing import Literal

from skysieve.core.errors import InputError, refuse_above, suggest

MAX_VOXELS = 500_000_000
"""The cube is built in memory. A whole MUSE cube has 377 million."""

_RANGES = {
    "size": (8, 2048),
    "planes": (1, 20_000),
    "stars": (1, 50_000),
    "faint_stars": (0, 50_000),
    "seed": (0, math.inf),
    "fwhm": (0.2, 5),
    "beta": (1.5, 20),
    "axis_ratio": (0.3, 1),
    "field_variation": (0, 0.5),
    "drift": (0, 1),
    "offset": (-3600, 3600),
    "rotation": (-360, 360),
    "position_error": (0, 10),
    "unlisted": (0, 1),
    "emitters": (0, 1),
    "nebula": (0, 1e6),
    "noise": (0, 1e6),
    "variance_scale": (1e-6, 1e6),
    "wavelength_range": (1000, 50_000),
}


@dataclass(frozen=True)
class FieldSettings:
    """Options of `skysieve simulate stars`."""

    size: int = 80
    """Spaxels along each side. Each is 0.2 arcsec wide."""

    planes: int = 300
    """The number of wavelengths."""

    stars: int = 150
    """Stars from magnitude 14 to 21, most of which can be resolved."""

    faint_stars: int = 0
    """Further stars, too faint for spectra, which are in the catalogue too."""

    seed: int = 1
    """The same seed gives the same files."""

    wavelength_range: tuple[float, float] = (4750.0, 9350.0)
    """The first and last wavelength, in Angstrom."""

    psf: Literal["moffat", "halo"] = "moffat"
    """A Moffat profile, or a Moffat core in a wide halo, as adaptive optics gives."""

    fwhm: float = 0.7
    """The FWHM of the core at 7000 Angstrom, in arcsec. It narrows to the red."""

    beta: float = 2.6
    """The Moffat exponent at 7000 Angstrom."""

    axis_ratio: float = 1.0
    """The PSF's short axis over its long one."""

    field_variation: float = 0.0
    """The fraction by which the FWHM changes across the field."""

    drift: float = 0.06
    """How far the stars move from 4750 to 9350 Angstrom, in arcsec."""

    offset: tuple[float, float] = (0.3, -0.2)
    """The error of the header's pointing along x and y, in arcsec."""

    rotation: float = 0.0
    """The error of the header's position angle, in degrees."""

    position_error: float = 0.0
    """The scatter of the catalogue's positions, in arcsec."""

    unlisted: float = 0.0
    """The fraction of the stars that the catalogue lacks."""

    emitters: float = 0.03
    """The fraction of the stars with H-alpha in emission."""

    nebula: float = 0.0
    """The peak brightness of a patchy nebula in H-alpha, in units of the sky's noise."""

    noise: float = 1.0
    """A factor on the noise. With 0 there is none, and the stated variances are those for 1."""

    correlated_noise: bool = False
    """Correlate neighbouring voxels, as resampling does in a real cube."""

    variance_scale: float = 1.0
    """The variance that the cube states, over the true one."""

    defects: bool = False
    """Add a ragged edge, dead voxels, unflagged cosmic rays and the sodium gap."""

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            for number in value if isinstance(value, tuple | list) else [value]:
                if not low <= number <= high:
                    option, remedy = name.replace("_", "-"), f"Give {low:g} to {high:g}"
                    raise InputError(f"--{option}", f"{number} is out of range", remedy)
        if self.psf not in ("moffat", "halo"):
            cause = f"'{self.psf}' is unknown"
            raise InputError("--psf", cause, suggest(self.psf, ("moffat", "halo")))
        if self.wavelength_range[0] >= self.wavelength_range[1]:
            raise InputError("--wavelength-range", "it is empty", "Give the blue end first")
        voxels = max(self.size**2, 4 * (self.stars + self.faint_stars)) * self.planes
        refuse_above("the simulation", "values", voxels, MAX_VOXELS, "Lower --size or --planes")
