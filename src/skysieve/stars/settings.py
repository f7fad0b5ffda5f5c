"""The choices that a user can make about an extraction. The defaults need no tuning."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from skysieve.core.errors import InputError, suggest

type Method = Literal["joint", "lsq-grd", "lsq-grd-fast", "nmf"]
type PsfChoice = Literal["auto", "moffat", "halo", "empirical"]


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
    """The PSF model: an elliptical Moffat, a core with a halo, or those with an empirical
    correction. `auto` takes the simplest that fits."""

    background_spacing: float | None = None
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

    wavelength_range: tuple[float, float] | None = None
    """Use only the planes between these wavelengths, in Angstrom."""

    region: Path | None = None
    """A FITS image on the cube's grid. Only spaxels where it is not zero are used."""

    extensions: tuple[str, ...] = ()
    """The cube's extensions by name: data, then noise, then mask. Known instruments need none."""

    wavelength_unit: str | None = None
    """The unit of the cube's wavelengths, such as Angstrom, nm or um, in place of the header's."""

    spaxel_size: tuple[float, ...] = ()
    """Arcsec, for a cube without sky coordinates: one number, or two for x and y."""

    medium: Literal["air", "vacuum"] | None = None
    """Whether the wavelengths are in air or in vacuum, in place of what the header says."""

    filter: Path | None = None
    """A passband's curve, for synthetic magnitudes to compare with the catalogue's."""

    def __post_init__(self) -> None:
        for name in ("include", "exclude"):
            ids = getattr(self, name)
            several = isinstance(ids, Iterable) and not isinstance(ids, str)
            object.__setattr__(self, name, tuple(map(str, ids if several else [ids])))
        if convert := getattr(self.background_spacing, "to_value", None):
            object.__setattr__(self, "background_spacing", float(convert("arcsec")))
        for name, choices in (
            ("method", get_args(Method.__value__)),
            ("psf", get_args(PsfChoice.__value__)),
        ):
            value = getattr(self, name)
            if value not in choices:
                raise InputError(f"--{name}", f"'{value}' is unknown", suggest(value, choices))
        if self.background_spacing is not None and not 0 < self.background_spacing < math.inf:
            raise InputError("--background-spacing", "it is not positive", "Give it in arcsec")
        if self.mag_limit is not None and math.isnan(self.mag_limit):
            raise InputError("--mag-limit", "it is not a number", "Give a magnitude")
        if both := sorted(set(self.include) & set(self.exclude)):
            cause = f"star {both[0]} is also given to --exclude"
            raise InputError("--include", cause, "Name it in only one of them")
