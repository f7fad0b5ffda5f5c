"""Whether second-order statistics can determine a model at all (Bedini et al., section 4)."""

from dataclasses import dataclass

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.core.errors import InputError
from skysieve.maps.model.mixing import SkyModel
from skysieve.maps.model.source_fit import SourceFit

RANK_TOLERANCE = 1e-7
"""Well above the error of the model's finite differences, and far below any usable signal."""
TRIAL_LAGS = 12
"""The rank does not grow beyond a few lags."""


@dataclass(frozen=True)
class Count:
    equations: int
    unknowns: int


def count_unknowns(
    channels: int, parameters: int, correlated: Flags, shifts: int, *, symmetric: bool = False
) -> Count:
    """The count of section 4, for zero lag and `shifts` others.

    Matrices at other lags are `symmetric` on the sphere, and in bands of multipoles.
    """
    even = 1 + shifts * symmetric
    general = 1 + shifts - even
    return Count(
        even * channels * (channels + 1) // 2 + general * channels**2,
        parameters + int(even * np.triu(correlated).sum() + general * correlated.sum()),
    )


def check_identifiable(
    model: SkyModel,
    shifts: int = TRIAL_LAGS,
    *,
    symmetric: bool = True,
    correlated: Flags | None = None,
) -> tuple[str, ...]:
    """The parameters that no data could determine, but that have a prior to fall back on.

    A model with any other such parameter is refused. The count is only a necessary condition, so
    the test is the rank of eq. 12's Jacobian at a generic point. The defaults suit a fit to bands
    of multipoles; `correlated` defaults to the model's.
    """
    correlated = model.correlated if correlated is None else correlated
    rng = np.random.default_rng(0)
    loose = np.array([model.components[owner].kind == "free" for owner in model.owners], bool)
    theta = np.where(loose, rng.uniform(0.3, 3, loose.size), model.start)
    mixing = model.mixing(theta)
    # Scaling rows and columns leaves ranks as they are, and brings all entries near 1.
    columns = np.ones(mixing.shape[1])
    for _ in range(10):
        rows = np.linalg.norm(mixing / columns, axis=1, keepdims=True) + np.finfo(float).tiny
        columns = np.linalg.norm(mixing / rows, axis=0)
    mixing, derivatives = mixing / rows / columns, model.derivatives(theta) / rows / columns
    if repeated := _dependent(mixing.T, range(len(columns))):
        cause = f"these channels cannot tell '{model.names[repeated[0]]}' from the other components"
        raise InputError("components", cause, "Remove it, or add channels at other frequencies")
    if not model.free:
        return ()

    sources = rng.standard_normal((1 + min(shifts, TRIAL_LAGS), *correlated.shape)) * correlated
    even = slice(None if symmetric else 1)
    sources[even] += sources[even].swapaxes(1, 2)
    fit = SourceFit(mixing, mixing @ sources @ mixing.T, correlated)
    sizes = np.linalg.norm(fit.slopes(derivatives).reshape(len(theta), -1), axis=1, keepdims=True)
    jacobian = fit.jacobian(derivatives).reshape(len(theta), -1) / np.where(sizes > 0, sizes, 1)
    required = [p.status == "free" and p.prior is None for p in model.free]
    # Where only some can be fitted, those without a prior come first, and then spectral indices.
    order = sorted(
        range(len(theta)), key=lambda i: (not required[i], not model.free[i].name.endswith(".beta"))
    )
    lost = _dependent(jacobian, order)
    if refused := [index for index in lost if required[index]]:
        count = count_unknowns(len(mixing), len(theta), correlated, shifts, symmetric=symmetric)
        names = ", ".join(model.free[index].name for index in refused)
        cause = (
            f"the model cannot be identified: with {count.equations} equations for "
            f"{count.unknowns} unknowns, the data fix {len(theta) - len(lost)} of its "
            f"{len(theta)} spectral parameters, and leave {names} open"
        )
        raise InputError("components", cause, _remedy(model, correlated, refused, shifts))
    return tuple(model.free[index].name for index in sorted(lost))


def _dependent(vectors: Array, order: range | list[int]) -> list[int]:
    """The rows, of length 1 at most, that add nothing to the span of those before them."""
    kept: list[int] = []
    for index in order:
        if np.linalg.matrix_rank(vectors[[*kept, index]], RANK_TOLERANCE) > len(kept):
            kept.append(index)
    return [index for index in order if index not in kept]


def _remedy(model: SkyModel, correlated: Flags, refused: list[int], shifts: int) -> str:
    for owner in model.owners[refused]:
        if model.components[owner].kind == "free" and correlated[owner].sum() > 1:
            return f"A free column needs '{model.names[owner]}' to be uncorrelated with the others"
    more_lags = "Use lags other than zero, fix" if shifts == 0 else "Fix"
    return f"{more_lags} or give priors to those, add channels, or name uncorrelated pairs"
