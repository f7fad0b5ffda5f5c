"""Spectra as the objects of other packages."""

from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.nddata import NDData, StdDevUncertainty
from astropy.table import QTable
from astropy.wcs import WCS

from skysieve.core.errors import SkysieveError
from skysieve.stars.inputs.headers import celestial_wcs
from skysieve.stars.inputs.units import parse_unit
from skysieve.stars.inputs.wavelengths import wavelength_table
from skysieve.stars.outputs.result import Spectra, star_rows


def to_spectrum(spectra: Spectra, star: object = None) -> Any:
    """A `specutils.Spectrum` of the star with this id, or of all, [star, plane]."""
    try:
        from specutils import Spectrum
    except ImportError as error:
        raise SkysieveError("specutils is not installed: pip install specutils") from error
    flux, parts = _parts(spectra, star)
    return Spectrum(
        flux=flux,
        spectral_axis=spectra.wavelength * u.AA,
        spectral_axis_index=flux.ndim - 1,
        **parts,
    )


def to_nddata(spectra: Spectra, star: object = None) -> NDData:
    """An `NDData` of the star with this id, or of all, whose WCS gives the wavelengths."""
    flux, parts = _parts(spectra, star)
    axes = fits.Header({"WCSAXES": flux.ndim}) + spectra.spectral_header
    hdus = fits.HDUList([fits.PrimaryHDU(), wavelength_table(spectra.wavelength)])
    return NDData(flux, wcs=WCS(axes, hdus, fix=False), **parts)


def to_table(spectra: Spectra, star: object) -> QTable:
    """The columns wavelength, flux, uncertainty and dq of the star with this id."""
    flux, parts = _parts(spectra, star)
    dq = spectra.dq[star_rows(spectra, [star])[0]]
    columns = [spectra.wavelength * u.AA, flux, parts["uncertainty"].quantity, dq]
    return QTable(columns, names=("wavelength", "flux", "uncertainty", "dq"), meta=parts["meta"])


def sky_wcs(spectra: Spectra) -> WCS | None:
    """The sky coordinates of the white-light images, and of the stars' x and y."""
    return celestial_wcs("the result", dict(spectra.sky_header))


def _parts(spectra: Spectra, star: object) -> tuple[Any, dict[str, Any]]:
    rows = slice(None) if star is None else star_rows(spectra, [star])[0]
    unit = parse_unit(spectra.unit)
    unit = u.one if unit is None else unit
    meta = {"header": spectra.header.copy(), "stars": spectra.stars[rows]}
    uncertainty = StdDevUncertainty(spectra.error[rows], unit=unit)
    mask = ~np.isfinite(spectra.flux[rows])
    return spectra.flux[rows] * unit, {"uncertainty": uncertainty, "mask": mask, "meta": meta}
