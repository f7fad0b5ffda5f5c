"""The solved planes, gathered into the spectra and tables that the user gets."""

from dataclasses import replace
from operator import itemgetter

import numpy as np
from astropy.table import Column, Table

from skysieve.core.arrays import Array
from skysieve.core.threads import share_out, thread_map
from skysieve.stars.alignment.search import apply_affine
from skysieve.stars.inputs.cube import Cube
from skysieve.stars.inputs.headers import sky_cards
from skysieve.stars.model.flags import StarFlag
from skysieve.stars.model.scene import Scene, Solution
from skysieve.stars.model.star_list import Role
from skysieve.stars.outputs.psf_images import tabulate_psf
from skysieve.stars.outputs.result import Spectra
from skysieve.stars.outputs.star_table import StarTable
from skysieve.stars.psf import parameters as par
from skysieve.stars.solver.lanes import fill
from skysieve.stars.solver.stamps import Stamps

_BLENDED = 0.5
_POOR_FIT = 3.0
"""Chi-square a voxel, under the star."""
_PROFILE_STARS = 30
_SNR_PLANES, _STARS_A_THREAD = 400, 500


def gather(cube: Cube, scene: Scene, solution: Solution, star_table: StarTable) -> Spectra:
    chi2 = solution.chi2 + scene.misfit_image**2 * scene.reference.plane_weights
    solution = replace(solution, residual=solution.residual + scene.misfit_image, chi2=chi2)
    stars = star_table.reported
    rows = (np.cumsum(scene.star_list.solved) - 1)[stars]
    flux, error, dq = thread_map(itemgetter(rows), (solution.flux, solution.error, solution.dq))
    members = np.flatnonzero(star_table.host >= 0)
    merged = np.bincount(
        star_table.host[members], scene.star_list.flux[members], len(scene.star_list)
    )
    hosts = np.flatnonzero(merged[stars])
    colour = scene.scales @ scene.blend(cube.wavelength)
    flux[hosts] += np.outer(merged[stars[hosts]], colour)
    common, colour = scene.star_list.blend_error[stars].astype(np.float32), colour.astype("f4")

    def add_common(start: int, stop: int) -> None:
        own = error[start:stop]
        np.hypot(own, np.outer(common[start:stop], colour), out=own)

    share_out(add_common, len(error), _STARS_A_THREAD)
    table = _star_table(cube, scene, solution, star_table, rows)
    table.add_column(_median_snr(flux, error), name="snr", index=table.colnames.index("flags"))
    table["flags"][scene.star_list.found[stars] & (table["snr"] < 1)] |= StarFlag.LINES_ONLY.value
    flux *= cube.scale
    error *= cube.scale
    images = {"data": solution.data, "model": solution.data - solution.residual}
    images["residual"] = solution.residual
    calibration = {
        "wavelength": Column(cube.wavelength, unit="Angstrom"),
        "variance_scale": solution.variance_scale,
        "correlation_factor": solution.correlation_factor,
        "plane_correlation": solution.plane_correlation,
        "outliers": solution.outliers,
        "nebular": solution.nebular,
    }
    return Spectra(
        wavelength=cube.wavelength,
        flux=flux,
        error=error,
        dq=dq,
        scale_error=(scene.scale_errors @ scene.blend(cube.wavelength)).astype(np.float32),
        stars=table,
        skipped=star_table.skipped(cube, scene),
        psf=_psf_table(cube, scene, solution),
        profile=_profile(scene, solution),
        calibration=Table(calibration),
        images={name: (cube.scale * image).astype(np.float32) for name, image in images.items()},
        psf_images=tabulate_psf(scene.optics),
        pointings=np.array(
            [] if scene.optics.pointings is None else scene.optics.pointings, np.uint8
        ),
        unit=cube.unit,
        header=cube.observation_header,
        spectral_header=cube.spectral_header,
        sky_header=sky_cards(cube.wcs),
    )


def _star_table(
    cube: Cube, scene: Scene, solution: Solution, star_table: StarTable, rows: Array
) -> Table:
    star_list, stars = scene.star_list, star_table.reported
    table = star_table.table(stars, cube, scene)
    correlation, neighbour = solution.correlation[rows], solution.neighbour[rows]
    chi2 = _under_stars(scene, solution.chi2, star_table.xy[stars])
    flags = star_table.flags[stars]
    flags[np.abs(correlation) > _BLENDED] |= StarFlag.BLENDED.value
    flags[chi2 > _POOR_FIT] |= StarFlag.POOR_FIT.value
    table["flags"] = flags
    table["blend_id"] = np.where(
        neighbour >= 0, star_table.ids[star_list.solved][neighbour].astype(str), ""
    )
    table["blend_correlation"] = correlation
    table["members"] = 1 + np.bincount(star_table.host + 1, minlength=len(star_list) + 1)[1:][stars]
    shift = np.hypot(*(star_list.xy - star_list.catalog_xy)[stars].T)
    table["shift"] = np.where(star_list.found[stars], np.nan, shift)
    table["chi2"] = chi2
    level = np.abs(np.mean(scene.flux[:, rows] / scene.scales[:, None], axis=0))
    table["continuum_error"] = star_list.continuum_error[stars] / np.where(level > 0, level, np.nan)
    return table


def _median_snr(flux: Array, error: Array) -> Array:
    step = 1 + flux.shape[1] // _SNR_PLANES
    ratios = np.sort(flux[:, ::step] / error[:, ::step], axis=1)
    return np.asarray(ratios[np.arange(len(flux)), (np.isfinite(ratios).sum(axis=1) - 1) // 2])


def _under_stars(scene: Scene, image: Array, xy: Array) -> Array:
    """The mean of `image` under each star's core, weighted by the PSF."""
    optics, wavelength = scene.optics, scene.reference.wavelength
    boxes = optics.boxes_around(xy, max(2, optics.fwhm(wavelength)))
    stamps = Stamps(boxes, optics.psf(wavelength).stamps(xy, boxes)[None])
    total, weight = stamps.collect(fill(np.dstack([np.nan_to_num(image), image >= 0]))).T[:2]
    return np.asarray(total / np.where(weight > 0, weight, np.nan), float)


def _psf_table(cube: Cube, scene: Scene, solution: Solution) -> Table:
    optics = scene.optics
    values = optics.at(cube.wavelength).T
    # The header's place for the field's centre, and one pixel to the right of it and above it.
    points = (np.array(optics.shape[::-1]) - 1) / 2 + np.eye(3, 2, -1) / optics.spaxel
    aligned = apply_affine(scene.alignment, points)
    terms = par.field_terms(aligned / optics.spaxel, optics.shape)[:, :3]
    seen = aligned + terms @ values[par.ASTROMETRY].T.reshape(-1, 2, 3).transpose(0, 2, 1)
    (xx, xy), (yx, yy) = (seen[:, 1:] - seen[:, :1]).transpose(1, 2, 0)
    dx, dy = (seen[:, 0] / optics.spaxel - points[0]).T
    none = np.full(len(dx), np.nan)
    columns = {
        "wavelength": cube.wavelength,
        "fwhm": optics.pixel * solution.fwhm,
        "beta": solution.beta,
        "axis_ratio": np.exp(-np.hypot(values[par.STRETCH], values[par.SHEAR])),
        "angle": np.degrees(np.arctan2(values[par.SHEAR], values[par.STRETCH]) / 2),
        "halo_fraction": np.zeros(len(dx)),
        "halo_fwhm": none,
        "halo_beta": none,
        "dx": dx,
        "dy": dy,
        "rotation": np.degrees(np.arctan2(xy - yx, xx + yy)),
        "scale": np.sqrt(xx * yy - xy * yx),
    }
    described = optics.columns(cube.wavelength)
    columns |= {key: described[key] for key in described if key not in ("fwhm", "beta")}
    units = {key: "arcsec" for key in columns if key.endswith(("fwhm", "radius"))}
    return Table(
        columns, units=units | {"wavelength": "Angstrom", "angle": "deg", "rotation": "deg"}
    )


def _profile(scene: Scene, solution: Solution) -> Table:
    """The model in rings about the brightest stars, and the same plus the white-light residual."""
    optics, wavelength = scene.optics, scene.reference.wavelength
    solved = scene.star_list[scene.star_list.solved]
    flux = np.where(solved.role == Role.FREE, scene.flux.mean(axis=0), 0)
    best = np.argsort(-flux)[:_PROFILE_STARS]
    xy, reach = (
        scene.positions(wavelength)[best],
        int(min(3 * optics.grid.core, (optics.grid.reach - 1) * optics.spaxel.min())),
    )
    psf, sums = optics.psf(wavelength), np.zeros((5, reach + 1))
    for place, box, light in zip(xy, optics.boxes_around(xy, reach), flux[best], strict=True):
        y, x = np.mgrid[box[2] : box[3], box[0] : box[1]]
        radius = np.hypot(*((np.dstack([x, y]) - place) * optics.spaxel).reshape(-1, 2).T)
        residual = solution.residual[y, x].ravel()
        used = np.isfinite(residual) & (radius < reach)
        model, miss = psf.stamps(place[None], box[None])[used], light * residual[used]
        weight = np.full(len(miss), light**2)
        terms = weight, weight * radius[used], weight * model, miss, miss**2
        sums += [np.bincount(np.rint(radius[used]).astype(int), t, reach + 1) for t in terms]
    weight, radius, model, miss, scatter = sums[:, sums[0] > 0]
    return Table(
        {
            "radius": radius / weight,
            "model": model / weight,
            "data": (model + miss) / weight,
            "error": np.sqrt(scatter) / weight,
        }
    )
