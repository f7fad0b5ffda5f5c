"""The CMB map's weights, from the foregrounds and moments that the cross-spectra show."""

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.data.layout import Layout
from skysieve.maps.moments.fit import CrossFit
from skysieve.maps.pixels.linear import transpose

FOREGROUND_COST = 10.0
"""How much more a foreground's power counts than that of noise, which can be simulated."""


def cmb_weights(fit: CrossFit, layout: Layout) -> tuple[Array, Array]:
    """weights[field, ell, channel] for the channels at their own beams, and the power [field, ell]
    of the foregrounds that they leave, at the sharpest beam."""
    terms, point, ell = fit.terms, fit.point, np.arange(layout.lmax + 2)
    amplitudes = np.array([terms.amplitudes(point, np.full(len(ell), f), ell) for f in (0, 1)])
    whitening = layout.noise.T**-0.5
    root = terms.columns(point) @ terms.links(point) * amplitudes[:, :, None]
    root *= (layout.transfer.T * whitening)[..., None]
    cmb = terms.cmb_column(point) * layout.ratio.T * whitening
    basis, singular, _ = np.linalg.svd(root, full_matrices=False)
    removed = 1 - 1 / (1 + FOREGROUND_COST * singular**2)
    weights = cmb - np.matvec(basis, removed * np.matvec(transpose(basis), cmb))
    weights /= np.vecdot(weights, cmb)[..., None] + 1e-300
    return weights * whitening, np.sum(np.vecmat(weights, root) ** 2, axis=-1)
