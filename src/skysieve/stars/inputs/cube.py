"""A data cube from any instrument, read a few planes at a time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits

from skysieve.core.arrays import Array, Flags
from skysieve.core.errors import InputError, refuse_above
from skysieve.core.fitsfile import open_fits
from skysieve.stars.inputs import headers
from skysieve.stars.inputs.fsf import PsfHint, read_fsf
from skysieve.stars.inputs.layouts import find_layout
from skysieve.stars.inputs.planes import PlainFile, StoredPlanes
from skysieve.stars.inputs.voxels import Voxels
from skysieve.stars.inputs.wavelengths import in_air, read_wavelengths, spectral_cards

MAX_SPAXELS = 4096**2
"""A mosaic of 160 MUSE fields."""
MAX_PLANES = 200_000
"""Fifty times MUSE's."""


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
) -> Cube:
    """Open a path, an `HDUList` or an `NDData`.

    `extensions` is DATA[,NOISE[:variance|sigma|ivar][,FLAGS...]], by name or number.
    `wavelength_range` is a pair of quantities or of numbers in Angstrom.
    `region` is an image or its path, non-zero on the spaxels to use, or a box "x0:x1,y0:y1".
    """
    if isinstance(source, Cube):
        cube = source
    elif isinstance(source, str | PathLike):
        file = PlainFile(Path(source))
        try:
            with open_fits(file.path) as hdus:
                cube = _from_hdus(str(source), hdus, extensions, file)
        except InputError as error:
            named = source if error.source == str(file.path) else error.source
            raise InputError(named, error.cause, error.remedy) from error
    elif isinstance(source, fits.HDUList):
        cube = _from_hdus(source.filename() or "the cube", source, extensions, None)
    else:
        from skysieve.stars.inputs.nddata import hdus_from_nddata

        cube = _from_hdus("the cube", hdus_from_nddata(source), extensions, None)
    if wavelength_range is not None:
        cube = _within(cube, wavelength_range)
    if region is not None:
        cube = replace(cube, voxels=replace(cube.voxels, outside=~_region(region, cube.shape[1:])))
    return cube


def _from_hdus(
    name: str, hdus: fits.HDUList, extensions: str | Sequence[str] | None, file: PlainFile | None
) -> Cube:
    layout = find_layout(name, hdus, extensions)
    planes, ny, nx = hdus[layout.data].shape
    refuse_above(name, "spaxels", ny * nx, MAX_SPAXELS, "Cut it into smaller fields")
    refuse_above(name, "planes", planes, MAX_PLANES, "Cut it into wavelength ranges")

    def stored(index: int) -> Any:
        if len(hdus[index].shape) == 2:
            return np.broadcast_to(np.array(hdus[index].data), (planes, ny, nx))
        return hdus[index].data if file is None else StoredPlanes(file, hdus, index)

    cards = headers.merged_header(hdus[0].header, hdus[layout.data].header)
    wavelength = read_wavelengths(name, cards, hdus, planes)
    voxels = Voxels(
        data=stored(layout.data),
        noise=None if layout.noise is None else stored(layout.noise),
        noise_kind=layout.noise_kind,
        flags=tuple(stored(index) for index in layout.flags),
        fatal_bits=layout.fatal_bits,
        planes=range(planes) if wavelength[0] <= wavelength[-1] else range(planes)[::-1],
    ).inspected()
    wavelength = np.sort(wavelength)
    wcs = headers.celestial_wcs(name, cards)
    unit, factor = headers.flux_unit(name, str(cards.get("BUNIT") or ""), wcs)
    observation = headers.observation_cards(cards | headers.merged_header(hdus[0].header))
    if wcs is not None and wcs.wcs.ctype[0].startswith("RA"):
        for key, value in zip(("RA", "DEC"), wcs.wcs_pix2world(nx / 2, ny / 2, 0), strict=True):
            observation.setdefault(key, float(value))
    parts = {"data": hdus[layout.data].name}
    if layout.noise is not None:
        parts[layout.noise_kind] = hdus[layout.noise].name
    if layout.flags:
        parts["flags"] = ", ".join(hdus[index].name for index in layout.flags)
    return Cube(
        name=name,
        shape=(planes, ny, nx),
        wavelength=wavelength,
        wcs=wcs,
        pixel_scale=headers.pixel_scale(wcs),
        unit=unit,
        scale=factor / voxels.gain,
        has_variance=layout.noise is not None,
        epoch=headers.julian_year(observation),
        spectral_header=spectral_cards(wavelength, in_air(cards, axis=3)),
        observation_header=observation,
        psf_hint=read_fsf(cards, wavelength),
        parts=parts,
        voxels=voxels,
    )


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
        spectral_header=spectral_cards(cube.wavelength[kept], in_air(cube.spectral_header)),
        psf_hint=PsfHint(hint.fwhm[kept], hint.beta[kept]) if hint else None,
        voxels=replace(cube.voxels, planes=cube.voxels.planes[kept]),
    )


def _region(region: Any, shape: tuple[int, int]) -> Flags:
    """The spaxels to use, [y, x]."""
    name = str(region) if isinstance(region, str | PathLike) else "the region"
    remedy = f"Give an image of shape {shape} that is 1 on the spaxels to use, or x0:x1,y0:y1"
    if box := re.fullmatch(r"\[?(\d+):(\d+), ?(\d+):(\d+)\]?", name):
        left, right, bottom, top = map(int, box.groups())
        image = np.zeros(shape)
        image[bottom:top, left:right] = 1
    elif isinstance(region, str | PathLike):
        with open_fits(Path(region)) as hdus:
            shapes = {hdu.shape: hdu for hdu in hdus[::-1] if hdu.is_image and hdu.shape}
            if shape not in shapes:
                cause = f"it has no image of the cube's shape, only {list(shapes)}"
                raise InputError(name, cause, remedy)
            image = np.array(shapes[shape].data, float)
    else:
        image = np.asarray(region, float)
    if image.shape != shape:
        raise InputError(name, f"its shape is {image.shape}, unlike the cube's", remedy)
    if not (used := np.nan_to_num(image) != 0).any():
        raise InputError(name, "the region is empty", remedy)
    return np.asarray(used)
