"""Whether an extraction can be trusted, and the figures that say how well it went."""

import numpy as np

from skysieve.core.journal import Journal
from skysieve.stars.model.flags import PlaneFlag, StarFlag
from skysieve.stars.model.scene import Scene
from skysieve.stars.nebula.peaks import FEWEST_PLANES
from skysieve.stars.outputs.result import Spectra
from skysieve.stars.psf import parameters as par
from skysieve.stars.psf.tables import profile

_MOST_UNSOLVED = 0.01
_MOST_POOR, _MOST_MISFIT = 0.25, 0.05
"""A PSF has failed if this share of stars fit poorly, and bright cores miss by this fraction."""
_LEAST_SIGNIFICANCE = 10
_NOTABLE_SCALE_ERROR, _MOST_SCALE_ERROR = 0.01, 0.03
_MOST_UNSEEN = 0.2
_USUAL_SCALES = (0.7, 1.4)


def judge(
    scene: Scene, spectra: Spectra, has_variance: bool, journal: Journal
) -> dict[str, object]:
    """Tell the journal what was chosen and what went wrong, and return the summary's `quality`."""
    flags, model = np.asarray(spectra.stars["flags"]), _psf_model(scene)
    found, poor = (int(np.count_nonzero(flags & f)) for f in (StarFlag.FOUND, StarFlag.POOR_FIT))
    fwhm = float(np.nanmedian(spectra.psf["fwhm"]))
    journal.note(f"The PSF is {model}, with a median FWHM of {fwhm:.2f} arcsec.")
    journal.note(
        f"{len(flags):,} stars have a spectrum, of which {found:,} were found in the cube."
    )

    scale = float(np.nanmedian(spectra.calibration["variance_scale"]))
    if not has_variance:
        journal.note("The cube has no variances, so they were measured from its scatter.")
    elif not _USUAL_SCALES[0] < scale < _USUAL_SCALES[1]:
        journal.note(f"The noise's variance is {scale:.2g} times the stated one; errors follow it.")
    if nebular := int(np.sum(spectra.calibration["nebular"])):
        journal.note(f"{nebular:,} planes show a nebula. ERR allows for the gas under each star.")
        if np.isfinite(spectra.calibration["variance_scale"]).sum() - nebular < FEWEST_PLANES:
            journal.distrust(
                "The nebula's lines leave too few planes of continuum to tell the stars from the "
                "gas. Use a wider range of wavelengths."
            )
    unsolved = int(np.any(spectra.dq & PlaneFlag.NOT_CONVERGED.value, axis=0).sum())
    if unsolved:
        tell = journal.distrust if unsolved > _MOST_UNSOLVED * spectra.dq.shape[1] else journal.warn
        tell(f"The solver did not converge on {unsolved:,} planes, which DQ marks.")
    if poor:
        wrong = poor > _MOST_POOR * len(flags) and scene.misfit > _MOST_MISFIT
        tell = journal.distrust if wrong else journal.warn
        tell(f"The model fits {poor:,} of {len(flags):,} stars poorly; they are flagged POOR_FIT.")
    _check_bounds(scene, journal)
    if not np.nanmax(spectra.stars["snr"]) * np.sqrt(len(spectra.wavelength)) > _LEAST_SIGNIFICANCE:
        journal.distrust("No star is clearly detected, so the alignment and the PSF are guesses.")
    if scene.scale_error > _NOTABLE_SCALE_ERROR:
        tell = journal.distrust if scene.scale_error > _MOST_SCALE_ERROR else journal.warn
        tell(
            "The stars are too few or too faint to tell the PSF's wings from the sky: all fluxes "
            f"share an error of at least {scene.scale_error:.0%}, smooth in wavelength, which ERR "
            "leaves out. If the PSF is known to have no halo, --psf moffat may lessen it."
        )
    if (unseen := _light_beyond_field(scene)) > _MOST_UNSEEN:
        journal.distrust(
            f"The PSF puts {unseen:.0%} of a star's light beyond the field, so all fluxes may be "
            "wrong by a common factor. Try --psf moffat."
        )
    return {
        "stars": len(flags),
        "found": found,
        "skipped": len(spectra.skipped),
        "poor_fits": poor,
        "psf_model": model,
        "fwhm": fwhm,
        "psf_misfit": scene.misfit,
        "scale_error": scene.scale_error,
        "variance_scale": scale,
        "correlation_factor": float(np.nanmedian(spectra.calibration["correlation_factor"])),
        "plane_correlation": float(np.nanmedian(spectra.calibration["plane_correlation"])),
        "nebular_planes": nebular,
        "outliers": int(np.sum(spectra.calibration["outliers"])),
        "unsolved_planes": unsolved,
    }


def _psf_model(scene: Scene) -> str:
    extras = {
        "a halo": par.HALO,
        "an empirical correction": par.EMPIRICAL,
        "variation over the field": par.FIELD,
    }
    used = [name for name, group in extras.items() if scene.optics.fits(group)]
    return " with ".join(["an elliptical Moffat", " and ".join(used)][: 1 + bool(used)])


def _light_beyond_field(scene: Scene) -> float:
    """The share of a central star's light that lies further out than the corners."""
    radius = np.linspace(0, np.linalg.norm(scene.optics.shape) / 2, 5000)
    parameters = scene.optics.at(scene.reference.wavelength)
    parameters[[par.STRETCH, par.SHEAR]] = 0
    return float(
        1 - np.trapezoid(2 * np.pi * radius * profile(parameters, radius, 0 * radius), radius)
    )


def _check_bounds(scene: Scene, journal: Journal) -> None:
    """A Gaussian and a vanishing halo are fine PSFs, so those bounds do not count."""
    values = scene.optics.at(scene.wavelengths)
    margin = 0.02 * par.STRIDE
    low, high = values < par.LOWER + margin, values > par.UPPER - margin
    faults = {
        "width": (low | high)[:, par.WIDTH],
        "wings": high[:, par.WING],
        "elongation": (low | high)[:, [par.STRETCH, par.SHEAR]],
        "halo": high[:, par.HALO_SHARE],
    }
    for name, hit in faults.items():
        if hit.any():
            journal.distrust(f"The fit of the PSF's {name} ended on a bound.")
