"""The choices that a user can make about an extraction. The defaults need no tuning."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from skysieve.core.errors import InputError
from skysieve.core.settings import Custom, Number, check

type Method = Literal["joint", "lsq-grd", "lsq-grd-fast", "nmf"]
type PsfChoice = Literal["auto", "moffat", "halo", "adaptive", "empirical"]


def _path_or_data(value: Any) -> Any:
    """From Python, an image or a table may stand in for its file."""
    return Path(value) if isinstance(value, str) else value


@dataclass(frozen=True)
class StarSettings:
    """Options of `skysieve stars`."""

    method: Method = "joint"
    """How spectra are solved for: `joint`, or one of the chapter's methods."""

    nonnegative: bool = False
    """Constrain every flux to be at least zero. This biases faint spectra upwards."""

    weighted: bool = True
    """Weight each voxel by its inverse variance. Without it, errors are larger, and say so."""

    psf: PsfChoice = "auto"
    """The PSF model: an elliptical Moffat, a core with a halo, that of adaptive optics, or the
    best of them with an empirical correction. `auto` takes the simplest that fits."""

    psf_file: Annotated[Path | None, Custom(_path_or_data)] = None
    """A PSF to use instead, on the cube's spaxels: an image, or a cube with the same planes."""

    exposure_map: Annotated[Path | None, Custom(_path_or_data)] = None
    """An image whose steps divide a mosaic into pointings. By default the noise shows them."""

    background_spacing: Annotated[float | None, Number(above=0, unit="arcsec")] = None
    """Distance between the background's knots, in arcsec. By default the data choose it."""

    mag_limit: float | None = None
    """Stars fainter than this get no spectrum. Their light is still modelled."""

    include: tuple[str, ...] = ()
    """Ids of stars that get a spectrum however faint or crowded they are."""

    exclude: tuple[str, ...] = ()
    """Ids of stars that get no spectrum. Their light is still modelled."""

    find_missing: bool = True
    """Look in the residuals for stars that the catalogue lacks, and add them."""

    refine_positions: bool = True
    """Move stars whose catalogue positions the cube contradicts."""

    mag_column: str | None = None
    """The catalogue's column of magnitudes. By default, the one that best suits the cube."""

    epoch: float | None = None
    """The Julian year of the catalogue's positions, for proper motions."""

    wavelength_range: Annotated[tuple[float, float] | None, Number(unit="Angstrom")] = None
    """Use only the planes between these wavelengths, in Angstrom."""

    region: Annotated[Path | None, Custom(_path_or_data)] = None
    """A FITS image on the cube's grid. Only spaxels where it is not zero are used."""

    extensions: tuple[str, ...] = ()
    """The cube's extensions by name: data, then noise, then mask. Known instruments need none."""

    wavelength_unit: str | None = None
    """The unit of the cube's wavelengths, such as Angstrom, nm or um, in place of the header's."""

    spaxel_size: Annotated[tuple[float, ...], Number(above=0, unit="arcsec")] = ()
    """Arcsec, for a cube without sky coordinates: one number, or two for x and y."""

    medium: Literal["air", "vacuum"] | None = None
    """Whether the wavelengths are in air or in vacuum, in place of what the header says."""

    filter: Annotated[Path | None, Custom(_path_or_data)] = None
    """A passband's curve, for synthetic magnitudes to compare with the catalogue's."""

    def __post_init__(self) -> None:
        check(self)
        if self.psf_file is not None and self.psf not in ("auto", "empirical"):
            raise InputError("--psf-file", f"--psf {self.psf} is given too", "Leave one out")
        if both := sorted(set(self.include) & set(self.exclude)):
            cause = f"star {both[0]} is also given to --exclude"
            raise InputError("--include", cause, "Name it in only one of them")
