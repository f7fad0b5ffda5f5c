"""A simulated observation: the cube, its catalogue, and the truth behind them."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.table import Table
from scipy import ndimage

from skysieve.core.arrays import Array
from skysieve.core.fits import write_fits
from skysieve.core.journal import Journal
from skysieve.core.summary import Summary, make_summary
from skysieve.stars.inputs.headers import celestial_wcs
from skysieve.stars.simulate.optics import PIXEL, TrueOptics, spaxels
from skysieve.stars.simulate.population import (
    H_ALPHA,
    draw_stars,
    gaussian,
    line_width,
    star_spectra,
)
from skysieve.stars.simulate.settings import FieldSettings

UNIT = "10**(-20)*erg/s/cm**2/Angstrom"
SKY_NOISE = 5.0
"""The noise of a voxel between the sky lines."""

_VARIANCE_PER_FLUX = 0.3
_SKY_LINES = {5577.3: 25, 6300.3: 12, 6363.8: 4, 7750.7: 8, 8399.2: 14, 8885.8: 14}
_NEBULA_LINES = {4861.3: 0.3, 5006.8: 0.8, H_ALPHA: 1.0, 6583.5: 0.3}
_SODIUM_GAP = (5805, 5966)
_SPILL = np.array([0.12, 1, 0.12]) / np.hypot(1, 0.12 * np.sqrt(2))
"""Shares noise with the next spaxels so that 5x5 sums are 1.35 times noisier, as MUSE's are."""


@dataclass(frozen=True, eq=False)
class Field:
    """Give `cube` and `catalog` to the extraction; the rest is the truth."""

    settings: FieldSettings
    cube: fits.HDUList
    catalog: Table
    stars: Table
    """See `population.draw_stars`."""
    wavelength: Array
    flux: Array
    """[star, plane]."""
    nebula: tuple[Array, Array]
    """Its spectrum [plane] and its image [y, x]."""
    summary: Summary

    @property
    def optics(self) -> TrueOptics:
        return TrueOptics(self.settings)

    @property
    def positions(self) -> Array:
        return np.column_stack([self.stars["x"], self.stars["y"]]).astype(float)

    def starlight(self) -> Array:
        """[plane, y, x]: the data less the true sky and nebula."""
        sky = np.multiply.outer(_sky(self.wavelength), _tilt(self.settings.size))
        return np.asarray(self.cube["DATA"].data - sky - np.multiply.outer(*self.nebula))

    def oracle(self, planes: Array) -> tuple[Array, Array]:
        """Flux and error [star, plane] by dense weighted least squares, with a tilted sky.

        It is told the PSF, the positions, the true variances, the cosmic rays, the nebula and the
        light of the faint stars, whose own rows are NaN. It suits fields of up to 1,000 stars.
        """
        size, bright = self.settings.size, ~np.asarray(self.stars["faint"])
        pixels, sky = spaxels((size, size)), _sky(self.wavelength)
        flux, error = np.full((2, len(self.stars), len(planes)), np.nan)
        for column, plane in enumerate(planes):
            images = self.optics.images(self.wavelength[plane], self.positions, pixels)
            nebula = self.nebula[0][plane] * self.nebula[1].ravel()
            light = images @ self.flux[:, plane] + nebula
            sigma = np.sqrt(_variance(light, sky[plane])) * (self.settings.noise or 1)
            data = self.cube["DATA"].data[plane].ravel()
            good = np.abs(data - light - sky[plane] * _tilt(size).ravel()) < 6 * sigma
            if not good.any():
                continue
            data = data - nebula - images[:, ~bright] @ self.flux[~bright, plane]
            design = np.c_[images[:, bright], np.ones(size**2), pixels / size] / sigma[:, None]
            covariance = np.linalg.inv(design[good].T @ design[good])
            flux[bright, column] = (covariance @ (design[good].T @ (data / sigma)[good]))[:-3]
            error[bright, column] = np.sqrt(np.diag(covariance))[:-3]
        return flux, error


def simulate_field(
    settings: FieldSettings | None = None,
    journal: Journal | None = None,
    *,
    stars: Table | None = None,
) -> Field:
    """Observe a cluster. `stars` may fix any columns of `draw_stars`, such as x, y and mag."""
    settings, journal = settings or FieldSettings(), journal or Journal()
    for_stars, for_nebula, for_noise, for_catalog = np.random.default_rng(settings.seed).spawn(4)
    wavelength = np.linspace(*settings.wavelength_range, settings.planes)
    with journal.stage("simulate"):
        stars = draw_stars(settings, stars, for_stars)
        positions = np.column_stack([stars["x"], stars["y"]]).astype(float)
        flux = star_spectra(stars, wavelength)
        floor = 0.002 * SKY_NOISE * settings.noise
        data = TrueOptics(settings).render(positions, flux, wavelength, floor)
        nebula = _nebula(settings, wavelength, for_nebula)
        variance = _observe(settings, data, wavelength, nebula, for_noise)
    header = _header(settings, wavelength)
    primary = fits.Header({"OBJECT": "simulated cluster", "EXPTIME": 600.0, "SPECSYS": "BARYCENT"})
    primary.update({"DATE-OBS": "2024-06-01T03:00:00", "MJD-OBS": 60462.125})
    squared = header.copy()
    squared["BUNIT"] = "10**(-40)*erg**2/s**2/cm**4/Angstrom**2"
    images = [fits.ImageHDU(data, header, "DATA"), fits.ImageHDU(variance, squared, "STAT")]
    return Field(
        settings=settings,
        cube=fits.HDUList([fits.PrimaryHDU(header=primary), *images]),
        catalog=_catalog(settings, stars, header, for_catalog),
        stars=stars,
        wavelength=wavelength,
        flux=flux,
        nebula=nebula,
        summary=make_summary(
            "star-field", journal, inputs=[], settings=asdict(settings), quality={}
        ),
    )


def write_field(field: Field, folder: Path) -> None:
    """Write cube.fits, catalog.csv and truth.fits (STARS, FLUX, PSF) in a folder that exists."""
    write_fits(folder / "cube.fits", field.cube)
    field.catalog.write(folder / "catalog.csv", format="ascii.csv")
    optics = field.optics
    psf = Table(
        rows=[
            (
                at,
                PIXEL * optics.fwhm(at),
                optics.beta(at),
                optics.halo_fraction(at),
                *optics.shift(at),
            )
            for at in field.wavelength
        ],
        names=("wavelength", "fwhm", "beta", "halo_fraction", "dx", "dy"),
        units={"wavelength": "Angstrom", "fwhm": "arcsec"},
    )
    tables = [fits.BinTableHDU(field.stars, name="STARS"), fits.BinTableHDU(psf, name="PSF")]
    spectra = fits.ImageHDU(field.flux, fits.Header({"BUNIT": UNIT}), "FLUX")
    write_fits(folder / "truth.fits", [fits.PrimaryHDU(), spectra, *tables])


def _lines(wavelength: Array, heights: dict[float, float]) -> Array:
    width = line_width(wavelength)
    return np.asarray(sum(tall * gaussian(wavelength, at, width) for at, tall in heights.items()))


def _sky(wavelength: Array) -> Array:
    """[plane]: the sky's brightness, which is 1 between its lines."""
    return 1 + _lines(wavelength, {at: float(tall) for at, tall in _SKY_LINES.items()})


def _tilt(size: int) -> Array:
    """[y, x]: what the sky's subtraction leaves of it."""
    return np.asarray(3 + spaxels((size, size)) @ [0.4, -0.6] / size).reshape(size, size)


def _variance(light: Array, sky: float) -> Array:
    return SKY_NOISE**2 * sky + _VARIANCE_PER_FLUX * np.maximum(light, 0)


def _nebula(
    settings: FieldSettings, wavelength: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    clouds = ndimage.gaussian_filter(
        rng.normal(size=(settings.size,) * 2), 2.5 / PIXEL, mode="wrap"
    )
    image = np.exp(0.7 * (clouds - clouds.max()) / clouds.std())
    return settings.nebula * SKY_NOISE * _lines(wavelength, _NEBULA_LINES), image


def _observe(
    settings: FieldSettings,
    data: Array,
    wavelength: Array,
    nebula: tuple[Array, Array],
    rng: np.random.Generator,
) -> Array:
    """Add the sky, the noise and the defects to `data`. Returns the variance that is stated."""
    stated, sky, tilt = np.empty_like(data), _sky(wavelength), _tilt(settings.size)
    y, x = np.indices(tilt.shape)
    ragged = (y < 2 + 1.5 * np.sin(x / 5)) | (x > settings.size - 2 - 0.04 * y)
    for index, plane in enumerate(data):
        plane += nebula[0][index] * nebula[1]
        variance = _variance(plane, sky[index])
        noise = rng.standard_normal(plane.shape)
        if settings.correlated_noise:
            noise = ndimage.correlate(noise, np.outer(_SPILL, _SPILL), mode="wrap")
        noise *= settings.noise * np.sqrt(variance)
        plane += noise + sky[index] * tilt
        # A pipeline estimates the variance from the noisy counts.
        counted = np.maximum(variance + _VARIANCE_PER_FLUX * noise, variance / 4)
        stated[index] = counted * (settings.noise or 1) ** 2 * settings.variance_scale
        if settings.defects:
            luck = rng.random(plane.shape)
            plane[luck < 2e-4] += rng.uniform(60, 1000) * SKY_NOISE
            dead = ragged | (luck > 0.999) | (_SODIUM_GAP[0] < wavelength[index] < _SODIUM_GAP[1])
            plane[dead] = stated[index, dead] = np.nan
    return stated


def _header(settings: FieldSettings, wavelength: Array) -> fits.Header:
    step = wavelength[1] - wavelength[0] if len(wavelength) > 1 else 1.25
    middle = (settings.size + 1) / 2
    axes = [
        ("RA---TAN", "deg", middle, 265.1754, -PIXEL / 3600),
        ("DEC--TAN", "deg", middle, -53.6743, PIXEL / 3600),
        ("AWAV", "Angstrom", 1.0, wavelength[0], step),
    ]
    header = fits.Header({"BUNIT": UNIT})
    for n, axis in enumerate(axes, start=1):
        keys = (f"CTYPE{n}", f"CUNIT{n}", f"CRPIX{n}", f"CRVAL{n}", f"CD{n}_{n}")
        header.update(zip(keys, axis, strict=True))
    return header


def _catalog(
    settings: FieldSettings, stars: Table, header: fits.Header, rng: np.random.Generator
) -> Table:
    listed, middle = stars[stars["listed"]], (settings.size - 1) / 2 * (1 + 1j)
    place = np.asarray(listed["x"] + 1j * listed["y"]) - middle
    errors = settings.offset + settings.position_error * rng.standard_normal((len(listed), 2))
    place = place * np.exp(1j * np.radians(settings.rotation)) + middle + errors @ [1, 1j] / PIXEL
    ra, dec = celestial_wcs("", dict(header)).wcs_pix2world(place.real, place.imag, 0)
    mag = np.round(listed["mag"] + rng.normal(0, 0.03, len(listed)), 3)
    return Table({"id": listed["id"], "ra": ra, "dec": dec, "mag": mag})
