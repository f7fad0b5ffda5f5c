"""Whether an extraction can be trusted, and the figures that say how well it went."""

import numpy as np

from skysieve.core.journal import Journal
from skysieve.stars.model.flags import PlaneFlag, StarFlag
from skysieve.stars.model.scene import Scene
from skysieve.stars.nebula.peaks import FEWEST_PLANES
from skysieve.stars.noise.variance import Reader
from skysieve.stars.outputs.result import Spectra
from skysieve.stars.psf import parameters as par

_MOST_UNSOLVED = 0.01
_MOST_MISFIT = 0.25
"""If bright cores miss by more than this fraction, the sources are not the model's stars."""
_LEAST_SIGNIFICANCE = 10
_NOTABLE_SCALE_ERROR = 0.01
_LEAST_FWHM, _LEAST_AXIS_RATIO = 0.4, 0.25
"""Of a PSF that light can have; the first is in spaxels."""
_USUAL_SCALES = (0.7, 1.4)


def judge(scene: Scene, spectra: Spectra, reader: Reader, journal: Journal) -> dict[str, object]:
    """Tell the journal what was chosen and what went wrong, and return the summary's `quality`."""
    flags, model = np.asarray(spectra.stars["flags"]), _psf_model(scene)
    found, poor = (int(np.count_nonzero(flags & f)) for f in (StarFlag.FOUND, StarFlag.POOR_FIT))
    fwhm = float(np.nanmedian(spectra.psf["fwhm"]))
    journal.note(f"The PSF is {model}, with a median FWHM of {fwhm:.2f} arcsec.")
    origins = {"the catalogue's stars": len(flags) - found, "stars that the cube showed": found}
    counts = [f"{count:,} for {origin}" for origin, count in origins.items() if count]
    journal.note(f"Spectra: {', and '.join(counts)}.")

    scale = float(np.nanmedian(spectra.calibration["variance_scale"]))
    if not reader.stated:
        cause = "contradicts its" if reader.cube.has_variance else "has no"
        journal.note(f"The cube {cause} variances, so they were measured from its scatter.")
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
        journal.warn(f"The model fits {poor:,} of {len(flags):,} stars poorly; see POOR_FIT.")
    _check_psf(scene, spectra, journal)
    if not np.nanmax(spectra.stars["snr"]) * np.sqrt(len(spectra.wavelength)) > _LEAST_SIGNIFICANCE:
        journal.distrust("No star is clearly detected, so the alignment and the PSF are guesses.")
    if (scale_error := float(spectra.scale_error.max())) > _NOTABLE_SCALE_ERROR:
        journal.warn(
            f"The PSF's wings trade against the sky, so all fluxes share an error of up to "
            f"{scale_error:.0%}, smooth in wavelength. It is in SCALE_ERR, and not in ERR."
        )
    return {
        "stars": len(flags),
        "found": found,
        "skipped": len(spectra.skipped),
        "poor_fits": poor,
        "psf_model": model,
        "fwhm": fwhm,
        "psf_misfit": scene.misfit,
        "scale_error": scale_error,
        "variance_scale": scale,
        "correlation_factor": float(np.nanmedian(spectra.calibration["correlation_factor"])),
        "plane_correlation": float(np.nanmedian(spectra.calibration["plane_correlation"])),
        "nebular_planes": nebular,
        "outliers": int(np.sum(spectra.calibration["outliers"])),
        "unsolved_planes": unsolved,
    }


def _psf_model(scene: Scene) -> str:
    extras = {
        "an empirical correction": par.EMPIRICAL,
        "variation over the field": par.FIELD,
        "a shape for each pointing": par.REGIONS,
    }
    name = scene.optics.profile.name
    words = [name, *(extra for extra, group in extras.items() if scene.optics.fits(group))]
    return " and ".join(words).replace(" and ", " with ", " with " not in name)


def _check_psf(scene: Scene, spectra: Spectra, journal: Journal) -> None:
    """No error bar covers a PSF that no star can have."""
    optics = scene.optics
    widths = np.array([optics.fwhm_spaxels(each) for each in scene.wavelengths])
    faults = {
        "is far narrower than a spaxel": widths.max(axis=1).min() < _LEAST_FWHM,
        "is wider than the field": np.any(widths > optics.shape[::-1]),
        "is a streak": np.median(spectra.psf["axis_ratio"]) < _LEAST_AXIS_RATIO,
        f"misses the brightest sources by {scene.misfit:.0%}": scene.misfit > _MOST_MISFIT,
    }
    for fault in (fault for fault, found in faults.items() if found):
        journal.distrust(f"The PSF {fault}, so the sources may not be stars.")
