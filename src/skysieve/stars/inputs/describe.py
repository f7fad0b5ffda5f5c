"""What skysieve makes of a cube or a catalogue, for a user to check before a run."""

from typing import Any

import numpy as np

from skysieve.core.journal import Journal
from skysieve.stars.inputs import columns
from skysieve.stars.inputs.catalog import catalog_sheet, read_catalog
from skysieve.stars.inputs.coordinates import sky_positions, stated_epoch
from skysieve.stars.inputs.cube import Cube, open_cube
from skysieve.stars.inputs.ids import star_ids
from skysieve.stars.inputs.wavelengths import even_step, stated_medium

_SAMPLED_PLANES = 25


def describe_cube(source: Any, **options: Any) -> dict[str, str]:
    """Lines of text by topic. `options` are those of `open_cube`."""
    journal = Journal()
    cube = open_cube(source, journal=journal, **options)
    (planes, ny, nx), wavelength = cube.shape, cube.wavelength
    step, medium = even_step(wavelength), stated_medium(cube.spectral_header) or "air or vacuum"
    grid = "uneven steps" if step is None else f"steps of {step:.4g}"
    lines = {
        "kind": "cube",
        "size": f"{nx} x {ny} spaxels, {planes:,} planes",
        "extensions": "; ".join(f"{role}: {name}" for role, name in cube.parts.items()),
        "unit": cube.unit or "none",
        "wavelengths": f"{wavelength[0]:.2f} to {wavelength[-1]:.2f} Angstrom in {medium}, {grid}",
        "field": "no sky coordinates: the catalogue must give x and y",
    }
    if cube.wcs is not None:
        centre = cube.wcs.wcs_pix2world((nx - 1) / 2, (ny - 1) / 2, 0)
        lines["field"] = "centre {:.5f} {:+.5f} deg, spaxels of {:.4g} x {:.4g} arcsec".format(
            *centre, *cube.pixel_scale
        )
    lines |= _sampled(cube)
    if said := journal.warnings + journal.notes:
        lines["notes"] = " ".join(said)
    if cube.psf_hint is not None:
        blue, red = cube.psf_hint.fwhm[[0, -1]]
        lines["stated PSF"] = f"FWHM {blue:.2f} to {red:.2f} arcsec"
    return lines | {key: str(value) for key, value in cube.observation_header.items()}


def _sampled(cube: Cube) -> dict[str, str]:
    live, noise = [], []
    for plane in np.unique(np.linspace(0, cube.shape[0] - 1, _SAMPLED_PLANES).astype(int)):
        data, variance = cube.read(plane, plane + 1)
        good = np.isfinite(data)
        live.append(good.mean())
        if variance is not None and good.any():
            noise.append(cube.scale * float(np.median(variance[good])) ** 0.5)
    return {
        "good voxels": f"{np.mean(live):.1%}, in {len(live)} sampled planes",
        "noise": f"{np.median(noise):.3g} a voxel" if noise else "not stated: it will be measured",
    }


def describe_catalog(source: Any, cube: Any = None) -> dict[str, str]:
    """Lines of text by topic. With a `cube`, they say which stars and magnitudes would be used."""
    sheet = catalog_sheet(source)
    first, second = columns.position_columns(sheet.columns) or ("", "")
    ids = star_ids(sheet)
    sky = first == columns.find(sheet.columns, "ra")
    along, across = (
        sky_positions(sheet, first, second) if sky else map(sheet.numbers, (first, second))
    )
    known = np.isfinite(along + across)
    motions = [columns.find(sheet.columns, role) for role in ("pmra", "pmdec")]
    lines = {
        "kind": "catalogue",
        "rows": f"{len(ids):,}, of which {known.sum():,} have a position",
        "ids": f"{columns.find(sheet.columns, 'id') or 'row numbers'}: {ids[0]} to {ids[-1]}",
        "positions": f"{first}, {second}, in {'degrees' if sky else 'pixels'}",
        "magnitudes": ", ".join(filter(columns.is_magnitude, sheet.columns)) or "none",
        "proper motions": "{}, {}".format(*motions) if all(motions) else "none",
    }
    if known.any():
        spans = (f"{axis[known].min():.5f} to {axis[known].max():.5f}" for axis in (along, across))
        lines["extent"] = ", ".join(spans)
    if (epoch := stated_epoch(sheet, first)) is not None:
        lines["epoch"] = f"{np.nanmedian(epoch):.1f}"
    if cube is not None:
        journal = Journal()
        read_catalog(source, open_cube(cube), journal=journal)
        lines["with the cube"] = " ".join(journal.notes + journal.warnings)
    return lines
