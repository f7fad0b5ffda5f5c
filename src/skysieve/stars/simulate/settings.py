"""What a simulated star field looks like."""

from dataclasses import dataclass
from typing import Annotated, Literal

from skysieve.core.errors import InputError, refuse_above
from skysieve.core.settings import Number, check

MAX_VOXELS = 500_000_000
"""The cube is built in memory. A whole MUSE cube has 377 million."""


@dataclass(frozen=True)
class FieldSettings:
    """Options of `skysieve simulate stars`."""

    size: Annotated[int, Number(8, 2048)] = 80
    """Spaxels along each side. Each is 0.2 arcsec wide."""

    planes: Annotated[int, Number(1, 20_000)] = 300
    """The number of wavelengths."""

    stars: Annotated[int, Number(1, 50_000)] = 150
    """Stars from magnitude 14 to 21, most of which can be resolved."""

    faint_stars: Annotated[int, Number(0, 50_000)] = 0
    """Further stars, too faint for spectra, which are in the catalogue too."""

    seed: Annotated[int, Number(low=0)] = 1
    """The same seed gives the same files."""

    wavelength_range: Annotated[tuple[float, float], Number(1000, 50_000)] = (4750.0, 9350.0)
    """The first and last wavelength, in Angstrom."""

    psf: Literal["moffat", "halo"] = "moffat"
    """A Moffat profile, or a Moffat core in a wide halo, as adaptive optics gives."""

    fwhm: Annotated[float, Number(0.2, 5)] = 0.7
    """The FWHM of the core at 7000 Angstrom, in arcsec. It narrows to the red."""

    beta: Annotated[float, Number(1.5, 20)] = 2.6
    """The Moffat exponent at 7000 Angstrom."""

    axis_ratio: Annotated[float, Number(0.3, 1)] = 1.0
    """The PSF's short axis over its long one."""

    field_variation: Annotated[float, Number(0, 0.5)] = 0.0
    """The fraction by which the FWHM changes across the field."""

    drift: Annotated[float, Number(0, 1)] = 0.06
    """How far the stars move from 4750 to 9350 Angstrom, in arcsec."""

    offset: Annotated[tuple[float, float], Number(-3600, 3600)] = (0.3, -0.2)
    """The error of the header's pointing along x and y, in arcsec."""

    rotation: Annotated[float, Number(-360, 360)] = 0.0
    """The error of the header's position angle, in degrees."""

    position_error: Annotated[float, Number(0, 10)] = 0.0
    """The scatter of the catalogue's positions, in arcsec."""

    unlisted: Annotated[float, Number(0, 1)] = 0.0
    """The fraction of the stars that the catalogue lacks."""

    emitters: Annotated[float, Number(0, 1)] = 0.03
    """The fraction of the stars with H-alpha in emission."""

    nebula: Annotated[float, Number(0, 1e6)] = 0.0
    """The peak brightness of a patchy nebula in H-alpha, in units of the sky's noise."""

    noise: Annotated[float, Number(0, 1e6)] = 1.0
    """A factor on the noise. With 0 there is none, and the stated variances are those for 1."""

    correlated_noise: bool = False
    """Correlate neighbouring voxels, as resampling does in a real cube."""

    variance_scale: Annotated[float, Number(1e-6, 1e6)] = 1.0
    """The variance that the cube states, over the true one."""

    defects: bool = False
    """Add a ragged edge, dead voxels, unflagged cosmic rays and the sodium gap."""

    def __post_init__(self) -> None:
        check(self)
        if self.wavelength_range[0] >= self.wavelength_range[1]:
            raise InputError("--wavelength-range", "it is empty", "Give the blue end first")
        voxels = max(self.size**2, 4 * (self.stars + self.faint_stars)) * self.planes
        refuse_above("the simulation", "values", voxels, MAX_VOXELS, "Lower --size or --planes")
