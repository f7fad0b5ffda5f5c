"""Which found stars are believed, and the errors that are common to all of a star's planes."""

from dataclasses import replace

import numpy as np

from skysieve.stars.fit.band_model import fit_band
from skysieve.stars.fit.blends import artefact_error, neighbours_light
from skysieve.stars.fit.descent import Descent
from skysieve.stars.fit.misfit import LEAST_MISFIT
from skysieve.stars.fit.revision import KEEP
from skysieve.stars.model.band import Band
from skysieve.stars.model.star_list import Role, StarList


def final_stars(band: Band, descent: Descent, index: int, misfit: float) -> StarList:
    """`band` is the reference band, which is at `index`."""
    stars, fit = descent.state.stars, descent.fits[index]
    model, solved = fit_band(band, descent.state, index), np.flatnonzero(stars.solved)
    role, blend_error = stars.role.copy(), stars.blend_error.copy()

    # Light that may be an artefact stays in the model, but gets no spectrum.
    brightest = np.max([each.flux / each.state.scale for each in descent.fits], axis=0)
    doubtful = stars.found[solved] & (brightest < KEEP * artefact_error(model))
    doubtful[np.argmax(np.where(role[solved] == Role.FREE, model.flux, -np.inf))] = False
    role[solved[doubtful]] = Role.CONSTRAINED

    from_parameters = descent.posterior.errors(fit.wavelength, fit.flux_slopes)
    from_misfit = np.sqrt(misfit**2 - LEAST_MISFIT**2) * neighbours_light(model)
    blend_error[solved] = np.linalg.norm(
        [blend_error[solved], from_parameters, from_misfit], axis=0
    )
    return replace(stars, role=role, blend_error=blend_error)
