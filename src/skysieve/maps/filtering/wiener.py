"""The Wiener filter with each pixel's own noise, which Bedini et al. left to a Kalman filter.

    (C^-1 + A' Y' N^-1 Y A) s = A' Y' N^-1 x

C and the beams in A are diagonal in multipole, and N in pixels; Y is the synthesis. Conjugate
gradients solve it in the variables u, s = T u, that make it the identity for even noise. That is
the preconditioner, and it puts the residual in units of the posterior's own scatter.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.filtering.filters import Filters
from skysieve.maps.filtering.pixelwise import relative_weights
from skysieve.maps.pixels.linear import matrix_power, mix_modes, over_blocks, transpose
from skysieve.maps.pixels.sphere import forget_nested_order

TOLERANCE = 0.02  # rms residual, in posterior sigmas: it adds under a thousandth to the error
MOST_STEPS = 300
NSIDE_PER_ELL = 0.8
DELAY = 10  # steps whose gain, if small, shows that little error is left
# Where no map is made, the filled values count for this much. With none, the solver would spend
# hundreds of steps on extrapolating the sky.
FILLED_WEIGHT = 0.03


@dataclass(frozen=True, eq=False)
class WienerSolution:
    """coefficients [component, field, mode], at the sharpest beam."""

    coefficients: Array
    steps: int
    converged: bool


def solve_wiener(
    filters: Filters,
    values: Iterable[Array],
    coefficients: Array,
    lmax: int,
    tolerance: float = TOLERANCE,
) -> WienerSolution:
    """For values[channel][stokes, pixel], whose `coefficients` give the starting point."""
    layout, grid, modes = filters.layout, filters.layout.grid, filters.layout.grid.modes(lmax)
    rows = np.s_[: modes.lmax + 1]
    response, sources = filters.response[rows], filters.sources[:, rows]
    lost = layout.channels_present() < len(filters.components) if layout.holed else None

    def weight(channel: int) -> Array:
        own = relative_weights(layout, channel)
        if lost is not None and lost.any():
            own[:, lost] = FILLED_WEIGHT * np.mean(own, where=own > 0)
        return np.multiply(own, np.float32(1 / layout.noise[channel, 0]), out=own)

    # Only the first residual needs every pixel: the correction to it is band-limited.
    small, channels = grid.coarser(NSIDE_PER_ELL * lmax), range(len(layout.names))
    few_weights = [grid.average(weight(channel), small) for channel in channels]
    forget_nested_order()
    typical = np.array([np.mean(own, dtype=float) for own in few_weights])

    rms = np.sqrt(np.einsum("flcc->flc", sources))[..., None] + 1e-150
    root = rms * matrix_power(sources / rms / transpose(rms), 0.5)
    _, singular, right = np.linalg.svd(np.sqrt(typical)[:, None] * response @ root, False)
    remaining = 1 / (1 + singular**2)
    to_sources = root @ transpose(right) * np.sqrt(remaining)[..., None, :]
    to_channels = response @ to_sources

    # With one beam, only the components need transforms: channels are mixed in pixels.
    inner = to_channels
    outer = None
    if layout.same_beam:
        white, triangle = np.linalg.qr(np.sqrt(typical)[:, None] * filters.mixing)
        inner, outer = triangle @ to_sources, white / np.sqrt(typical)[:, None]

    def gradient(u: Array, data: Iterable[Array] | None = None) -> Array:
        """The operator on u, less the right-hand side if `data` are given."""
        on, seen = small if data is None else grid, mix_modes(inner, u, modes)
        inverse = few_weights if on == small else map(weight, channels)
        given = repeat(None, len(channels)) if data is None else data
        if outer is None:
            for own, factor, measured in zip(seen, inverse, given, strict=True):
                maps = on.synthesise(own, spin=layout.spin)
                if measured is not None:
                    maps -= measured
                maps *= factor
                own[...] = on.analyse(maps, lmax, layout.spin, adjoint=True)
        else:
            maps = on.synthesise(seen, spin=layout.spin)
            _weigh(
                maps, outer.astype(np.float32), list(inverse), None if data is None else list(data)
            )
            seen = on.analyse(maps, lmax, layout.spin, adjoint=True)
        prior = modes.scale(u, remaining.transpose(2, 0, 1))
        return np.asarray(mix_modes(transpose(inner), seen, modes) + prior)

    def dot(first: Array, second: Array) -> float:
        return float(np.sum((first * second.conj()).real * modes.count, dtype=float))

    # Only modes that the data constrain count toward the rms.
    constrained = np.einsum("flc,l->", 1 - remaining, modes.per_ell)
    start = mix_modes(transpose(to_channels) * typical, coefficients, modes)
    change, steps, converged = conjugate_gradients(
        gradient, -gradient(start, values), dot, tolerance**2 * constrained
    )
    return WienerSolution(mix_modes(to_sources, start + change, modes), steps, converged)


def conjugate_gradients(
    operator: Callable[[Array], Array],
    target: Array,
    dot: Callable[[Array, Array], float],
    enough: float,
) -> tuple[Array, int, bool]:
    """The solution, the steps taken, and whether the squared residual came down to `enough`, or
    Hestenes and Stiefel's estimate of the squared error did."""
    gains: list[float] = []
    solution, direction, miss = np.zeros_like(target), target.copy(), dot(target, target)
    for step in range(MOST_STEPS):
        if miss <= enough or (step >= DELAY and sum(gains[-DELAY:]) <= enough):
            return solution, step, True
        image = operator(direction)
        length = miss / dot(direction, image)
        gains.append(length * miss)
        solution += length * direction
        target = target - length * image
        earlier, miss = miss, dot(target, target)
        direction = target + miss / earlier * direction
    return solution, MOST_STEPS, False


def _weigh(
    maps: Array, mixing: Array, weights: Sequence[Array], data: Sequence[Array] | None
) -> None:
    """maps[component, stokes, pixel] become A' N^-1 (A maps - data)."""

    def work(block: slice) -> None:
        channels = np.tensordot(mixing, maps[..., block], 1)
        for channel, own in enumerate(channels):
            own -= 0 if data is None else data[channel][:, block]
            own *= weights[channel][:, block]
        maps[..., block] = np.tensordot(mixing.T, channels, 1)

    over_blocks(work, maps.shape[-1])
