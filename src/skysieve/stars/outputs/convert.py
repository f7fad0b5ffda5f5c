"""Spectra as the objects of other packages."""

from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.nddata import NDData, StdDevUncertainty
from astropy.table import QTable
from astropy.wcs import WCS

from skysieve.core.arrays import Array
from skysieve.core.errors import SkysieveError
from skysieve.stars.inputs.headers import celestial_wcs
from skysieve.stars.inputs.units import parse_unit
from skysieve.stars.inputs.wavelengths import wavelength_table
from skysieve.stars.outputs.result import Spectra, star_rows


def to_spectrum(spectra: Spectra, id: object = None) -> Any:
    """A `specutils.Spectrum` of the star with this id, or of all, [star, plane]."""
    try:
        from specutils import Spectrum
    except ImportError as error:
        raise SkysieveError("specutils is not installed: pip install specutils") from error
    flux, parts = _parts(spectra, id)
    return Spectrum(
        flux=flux,
        spectral_axis=spectra.wavelength * u.AA,
        spectral_axis_index=flux.ndim - 1,
        **parts,
    )


def to_nddata(spectra: Spectra, id: object = None) -> NDData:
    """An `NDData` of the star with this id, or of all, whose WCS gives the wavelengths."""
    flux, parts = _parts(spectra, id)
    axes = fits.Header({"WCSAXES": flux.ndim}) + spectra.spectral_header
    hdus = fits.HDUList([fits.PrimaryHDU(), wavelength_table(spectra.wavelength)])
    return NDData(flux, wcs=WCS(axes, hdus, fix=False), **parts)


def to_table(spectra: Spectra, id: object) -> QTable:
    """A `QTable` of this star's wavelength, flux, uncertainty, dq and shared errors."""
    flux, parts = _parts(spectra, id)
    dq = spectra.dq[star_rows(spectra, [id])[0]]
    columns = [spectra.wavelength * u.AA, flux, parts["uncertainty"].quantity, dq]
    shared = {name: parts["meta"].pop(name) for name in shared_errors(spectra)}
    names = ("wavelength", "flux", "uncertainty", "dq", *shared)
    return QTable([*columns, *shared.values()], names=names, meta=parts["meta"])


def sky_wcs(spectra: Spectra) -> WCS | None:
    """The sky coordinates of the white-light images, and of the stars' x and y."""
    return celestial_wcs("the result", dict(spectra.sky_header))


def shared_errors(spectra: Spectra) -> dict[str, Array]:
    """[plane]: what `error` does not say, as far as the result knows it. `scale_error` is relative,
    and `plane_correlation` is that of the noise with the next plane's."""
    shared = {"scale_error": spectra.scale_error}
    if "plane_correlation" in spectra.calibration.colnames:
        shared["plane_correlation"] = np.asarray(spectra.calibration["plane_correlation"])
    return shared


def edge_distances(spectra: Spectra) -> Array:
    """[star]: spaxels from each centre to the field's edge, negative outside it; NaN if unknown."""
    from scipy import ndimage

    if "data" not in spectra.images:
        return np.asarray(
            spectra.stars.columns.get("edge_distance", np.full(len(spectra.stars), np.nan))
        )
    places = np.array([spectra.stars["y"], spectra.stars["x"]], float)
    image = spectra.images["data"]
    margin = 2 + int(max(-places.min(), (places.T - image.shape).max(), 0))
    field = np.pad(ndimage.binary_fill_holes(np.nan_to_num(image) != 0), margin)
    inward, outward = (ndimage.distance_transform_edt(side) - 0.5 for side in (field, ~field))
    return np.asarray(
        ndimage.map_coordinates(np.where(field, inward, -outward), places + margin, order=1)
    )


def _parts(spectra: Spectra, id: object) -> tuple[Any, dict[str, Any]]:
    rows = slice(None) if id is None else star_rows(spectra, [id])[0]
    unit = parse_unit(spectra.unit)
    unit = u.one if unit is None else unit
    meta = {"header": spectra.header.copy(), "stars": spectra.stars[rows]} | shared_errors(spectra)
    uncertainty = StdDevUncertainty(spectra.error[rows], unit=unit)
    mask = ~np.isfinite(spectra.flux[rows])
    return spectra.flux[rows] * unit, {"uncertainty": uncertainty, "mask": mask, "meta": meta}
