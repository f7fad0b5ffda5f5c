"""First guesses for wholly free columns of the mixing matrix, for either estimator."""

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.data.covariance import Binned
from skysieve.maps.model.mixing import SkyModel


def blind_starts(model: SkyModel, covariances: Array) -> Array:
    """[start, parameter]: first guesses for a model with free columns, one for each later matrix.

    The columns of uncorrelated sources diagonalise any two of the matrices at once (Tong et al.'s
    AMUSE). The first matrix must hold all the sources, as that of zero lag does.
    """
    loose = [index for index, entry in enumerate(model.components) if entry.kind == "free"]
    if not loose or len(covariances) < 2:
        return model.start[None]
    loose.sort(key=lambda index: model.components[index].reference or 0)
    even = (covariances + covariances.swapaxes(1, 2)) / 2
    rms = np.sqrt(np.abs(np.diag(even[0])))[:, None]
    values, vectors = (v[..., -len(model.names) :] for v in np.linalg.eigh(even[0] / rms / rms.T))
    root = np.sqrt(np.maximum(values, 1e-12 * values[-1]))
    whiten = (vectors / root / rms).T
    known = np.delete(model.mixing(model.start), loose, axis=1) / rms
    starts = []
    for matrix in even[1:]:
        columns = vectors * root @ np.linalg.eigh(whiten @ matrix @ whiten.T)[1]
        columns /= np.linalg.norm(columns, axis=0)
        for column in known.T:  # each known component takes the column most like it
            columns = np.delete(columns, np.argmax(np.abs(column @ columns)), axis=1)
        # Falling spectra go to the lowest reference frequencies, whatever the lag.
        columns = rms * columns[:, np.argsort(np.log(model.frequencies) @ columns**2)]
        theta = model.start
        for owner, column in zip(loose, columns.T, strict=True):
            fitted = np.array([p.status != "fixed" for p in model.components[owner].parameters])
            anchor = np.argmin(np.abs(model.frequencies - model.components[owner].reference))
            theta[model.owners == owner] = (column / column[anchor])[fitted]
        starts.append(np.clip(theta, *model.bounds.T))
    return np.array(starts)


def binned_starts(model: SkyModel, binned: Binned) -> Array:
    """As `blind_starts`, from the covariance of all scales and those of ever fewer large ones."""
    seen = binned.select(np.flatnonzero(binned.live.all(axis=1)))
    signal = seen.covariance - seen.noise[:, None] * np.eye(len(model.bands))
    return blind_starts(model, np.cumsum(signal * seen.count[:, None, None], axis=0)[::-1])
