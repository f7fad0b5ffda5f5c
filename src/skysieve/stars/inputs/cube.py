"""A data cube from any instrument, read a few planes at a time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits

from skysieve.core.arrays import Array, Flags
from skysieve.core.errors import InputError, refuse_above
from skysieve.core.fits import open_fits
from skysieve.core.journal import Journal
from skysieve.core.reads import report_read
from skysieve.stars.inputs import headers
from skysieve.stars.inputs.extensions import find_extensions, image_shape, label
from skysieve.stars.inputs.fsf import PsfHint, read_fsf
from skysieve.stars.inputs.images import name_of, read_on_grid
from skysieve.stars.inputs.instruments import Medium, recognise
from skysieve.stars.inputs.planes import PlainFile, StoredPlanes
from skysieve.stars.inputs.units import flux_unit
from skysieve.stars.inputs.voxels import Voxels
from skysieve.stars.inputs.wavelengths import read_wavelengths, spectral_cards, stated_medium

MAX_SPAXELS = 4096**2
"""A mosaic of 160 MUSE fields."""
MAX_PLANES = 200_000
"""Fifty times MUSE's."""
BOX = re.compile(r"\[?(\d+):(\d+), ?(\d+):(\d+)\]?")
"""A region as x0:x1,y0:y1."""


@dataclass(frozen=True, eq=False)
class Cube:
    """A cube's description, and access to its voxels. Make one with `open_cube`."""

    name: str
    shape: tuple[int, int, int]
    """Planes, rows, columns."""
    wavelength: Array
    """[plane], in Angstrom, increasing."""
    wcs: Any
    """The two sky axes, or None."""
    pixel_scale: tuple[float, float]
    """Arcsec along x and y."""
    unit: str
    """Of flux a spaxel."""
    scale: float
    """What `read` returns, times this, is in `unit`. It brings the noise to about 6."""
    has_variance: bool
    epoch: float | None
    """Julian year of the observation."""
    spectral_header: fits.Header
    """The wavelengths as FITS axis 1."""
    observation_header: fits.Header
    psf_hint: PsfHint | None
    parts: dict[str, str]
    """The extension that was read for each role."""
    voxels: Voxels = field(repr=False)

    @property
    def pixel_size(self) -> float:
        """The side, in arcsec, of a square with a spaxel's area."""
        return float(np.sqrt(np.prod(self.pixel_scale)))

    def read(self, start: int, stop: int, room: Sequence[Array] = ()) -> tuple[Array, Array | None]:
        """Data and variance, float32 [plane, y, x]. Data are NaN at every bad voxel, whose variance
        means nothing; elsewhere the variance is finite and positive. Threads may call this.

        `room` is two float32 arrays, at least as large, whose memory the results may take.
        """
        return self.voxels.read(start, min(stop, self.shape[0]), room)


def open_cube(
    source: Any,
    *,
    extensions: str | Sequence[str] | None = None,
    wavelength_range: Any = None,
    region: Any = None,
    wavelength_unit: str | None = None,
    spaxel_size: Any = None,
    medium: Medium | None = None,
    journal: Journal | None = None,
) -> Cube:
    """Open a path, an `HDUList` or an `NDData`.

    `extensions` is DATA[,NOISE[:variance|sigma|ivar][,FLAGS...]], by name or number.
    `wavelength_range` is a pair of quantities or of numbers in Angstrom.
    `region` is an image or its path, non-zero on the spaxels to use, or a box "x0:x1,y0:y1".
    `wavelength_unit`, `spaxel_size` (arcsec) and `medium` supply what the header lacks.
    """
    supplied = _Supplied(extensions, wavelength_unit, spaxel_size, medium)
    from_hdus = partial(_from_hdus, supplied=supplied, journal=journal or Journal())
    if isinstance(source, Cube):
        cube = source
    elif isinstance(source, str | PathLike):
        file = PlainFile(Path(source))
        try:
            with open_fits(file.path) as hdus:
                cube = from_hdus(str(source), hdus, file)
        except InputError as error:
            named = source if error.source == str(file.path) else error.source
            raise InputError(named, error.cause, error.remedy, error.key) from error
    elif isinstance(source, fits.HDUList):
        if name := source.filename():
            report_read(Path(name))
        cube = from_hdus(name or "the cube", source, None)
    else:
        from skysieve.stars.inputs.nddata import hdus_from_nddata

        cube = from_hdus("the cube", hdus_from_nddata(source), None)
    if wavelength_range is not None:
        cube = _within(cube, wavelength_range)
    if region is not None:
        cube = replace(cube, voxels=replace(cube.voxels, outside=~_region(region, cube.shape[1:])))
    return cube


@dataclass(frozen=True)
class _Supplied:
    extensions: str | Sequence[str] | None
    wavelength_unit: str | None
    spaxel_size: Any
    medium: Medium | None


def _from_hdus(
    name: str, hdus: fits.HDUList, file: PlainFile | None, supplied: _Supplied, journal: Journal
) -> Cube:
    found = find_extensions(name, hdus, supplied.extensions)
    cards, axis = headers.spectral_axis_last(
        headers.cube_cards(hdus[0].header, hdus[found.data].header)
    )
    sizes = list(image_shape(hdus[found.data]))
    planes, ny, nx = shape = sizes.pop(3 - axis), sizes[0], sizes[1]
    refuse_above(name, "spaxels", ny * nx, MAX_SPAXELS, "Cut it into smaller fields")
    refuse_above(name, "planes", planes, MAX_PLANES, "Cut it into wavelength ranges")
    instrument = recognise(cards)
    wavelength = read_wavelengths(name, cards, hdus, shape, instrument, supplied.wavelength_unit)
    wcs = headers.celestial_wcs(name, cards)
    sides = headers.spaxel_sides(name, cards, wcs, supplied.spaxel_size)
    area = None if sides is None else float(np.prod(sides))
    if wcs is not None:
        area = abs(np.linalg.det(3600 * wcs.pixel_scale_matrix))
    unit, factor = flux_unit(name, cards, instrument, area)
    if sides is None:
        sides = np.full(2, headers.NOMINAL_PIXEL)
        journal.note(f"With no WCS or --spaxel-size, spaxels are taken to be {sides[0]} arcsec.")

    def stored(index: int) -> Any:
        hdu = hdus[index]
        if len(hdu.shape) == 2:
            return np.broadcast_to(np.array(hdu.data), shape)
        if file is not None and axis == 3 and len(hdu.shape) == 3:
            return StoredPlanes(file, hdus, index)
        return np.moveaxis(hdu.data.reshape(image_shape(hdu)), 3 - axis, 0)

    parts = {"data": label(hdus, found.data)}
    if found.noise is not None:
        parts[found.noise_kind] = label(hdus, found.noise)
    if found.flags:
        parts["flags"] = ", ".join(label(hdus, index) for index in found.flags)
    voxels = Voxels(
        data=stored(found.data),
        noise=None if found.noise is None else stored(found.noise),
        noise_kind=found.noise_kind,
        flags=tuple(stored(index) for index in found.flags),
        fatal_bits=instrument.fatal_bits,
        planes=range(planes) if wavelength[0] <= wavelength[-1] else range(planes)[::-1],
    )
    voxels = _usable(name, voxels, parts, journal)
    if found.unused:
        tell = journal.note if supplied.extensions or voxels.noise is not None else journal.warn
        unused = ", ".join(label(hdus, index) for index in found.unused)
        tell(f"Not read from the cube's file: {unused}. --extensions can name noise and masks.")
    wavelength = np.sort(wavelength)
    observation = headers.observation_cards(
        cards | headers.merged_header(hdus[0].header), instrument
    )
    if wcs is not None and wcs.wcs.ctype[0].startswith("RA"):
        for key, value in zip(("RA", "DEC"), wcs.wcs_pix2world(nx / 2, ny / 2, 0), strict=True):
            observation.setdefault(key, float(value))
    medium = _medium(stated_medium(cards, 3) or instrument.medium, supplied.medium, journal)
    return Cube(
        name=name,
        shape=shape,
        wavelength=wavelength,
        wcs=wcs,
        pixel_scale=(float(sides[0]), float(sides[1])),
        unit=unit,
        scale=factor / voxels.gain,
        has_variance=voxels.noise is not None,
        epoch=headers.julian_year(observation),
        spectral_header=spectral_cards(wavelength, medium),
        observation_header=observation,
        psf_hint=read_fsf(cards, wavelength),
        parts=parts,
        voxels=voxels,
    )


def _usable(name: str, voxels: Voxels, parts: dict[str, str], journal: Journal) -> Voxels:
    """If no voxel is good, the extension at fault is named. Empty noise is left out of `parts`."""
    if (whole := voxels.inspected()).any_good():
        return whole
    if voxels.noise is not None and (bare := replace(voxels, noise=None).inspected()).any_good():
        noise = parts.pop(voxels.noise_kind)
        journal.warn(f"Extension {noise} holds no positive noise, so the variance is measured.")
        return bare
    if voxels.flags and replace(voxels, noise=None, flags=()).inspected().any_good():
        cause = f"every voxel is flagged as bad by {parts['flags']}"
        remedy = "A mask is 0 where the data are good. Invert it, or leave it out with --extensions"
        raise InputError(name, cause, remedy)
    cause = f"it has no usable voxels: every value of {parts['data']} is NaN or zero"
    raise InputError(name, cause, "Check the reduction")


def _medium(stated: Medium | None, given: Medium | None, journal: Journal) -> Medium | None:
    if stated and given and stated != given:
        journal.note(
            f"The wavelengths are taken to be in {given}, though the header says {stated}."
        )
    if not stated and not given:
        journal.note("The header does not say air or vacuum, so nor will the result: see --medium.")
    return given or stated


def _within(cube: Cube, limits: Any) -> Cube:
    remedy = f"Give two wavelengths from {cube.wavelength[0]:g} to {cube.wavelength[-1]:g} Angstrom"
    try:
        low, high = sorted(u.Quantity(limit, u.AA).value for limit in limits)
    except (TypeError, ValueError) as error:
        raise InputError("--wavelength-range", f"{limits} is not a range", remedy) from error
    inside = np.flatnonzero((cube.wavelength >= low) & (cube.wavelength <= high))
    if not inside.size:
        raise InputError(cube.name, f"it has no plane from {low:g} to {high:g} Angstrom", remedy)
    kept, hint = slice(inside[0], inside[-1] + 1), cube.psf_hint
    return replace(
        cube,
        shape=(inside.size, *cube.shape[1:]),
        wavelength=cube.wavelength[kept],
        spectral_header=spectral_cards(cube.wavelength[kept], stated_medium(cube.spectral_header)),
        psf_hint=PsfHint(hint.fwhm[kept], hint.beta[kept]) if hint else None,
        voxels=replace(cube.voxels, planes=cube.voxels.planes[kept]),
    )


def _region(region: Any, shape: tuple[int, int]) -> Flags:
    """The spaxels to use, [y, x]."""
    remedy = f"Give an image of shape {shape} that is 1 on the spaxels to use, or x0:x1,y0:y1"
    if box := BOX.fullmatch(name_of(region, "region")):
        left, right, bottom, top = map(int, box.groups())
        region = np.zeros(shape)
        region[bottom:top, left:right] = 1
    return np.asarray(read_on_grid(region, "region", shape, remedy) != 0)
