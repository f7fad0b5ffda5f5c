"""Properties of the HEALPix grid that healpy reads from tables, computed here instead."""

from functools import cache

import ducc0
import numpy as np

from skysieve.core.arrays import Array

POLAR_RINGS = 8
WEIGHT_STEPS = 40  # of conjugate gradients; about 20 reach rounding error at any nside


@cache
def rings(nside: int) -> dict[str, Array]:
    """theta, nphi, phi0 and ringstart, each [ring], as ducc0's transforms take them."""
    return dict(ducc0.healpix.Healpix_Base(nside, "RING").sht_info())


@cache
def paired_rings(nside: int) -> tuple[Array, dict[str, Array]]:
    """An order in which each ring is followed by its mirror image, and `rings` in that order.

    ducc0 plans an FFT whenever the length of the ring changes, and so then plans half as many.
    """
    index = np.arange(4 * nside - 1)
    order = np.argsort(np.minimum(index, index[::-1]), kind="stable")
    return order, {name: values[order] for name, values in rings(nside).items()}


@cache
def ring_weights(nside: int) -> Array:
    """[ring]: the weights nearest to 1 that integrate every Y_l0 exactly, up to l = 3 nside."""
    theta, area = rings(nside)["theta"], rings(nside)["nphi"] * np.pi / (3 * nside**2)
    zonal = np.zeros(1, np.uintp)
    job = {"lmax": 3 * nside, "theta": theta, "mval": zonal, "mstart": zonal}

    def integrals(weights: Array) -> Array:
        leg = (weights * area).astype(complex).reshape(1, -1, 1)
        return np.asarray(ducc0.sht.leg2alm(leg=leg, **job)[0].real)

    weights = np.ones(len(theta))
    miss = -integrals(weights)
    miss[0] += np.sqrt(4 * np.pi)
    direction = miss
    for _ in range(WEIGHT_STEPS):
        if miss @ miss < 1e-26:
            break
        change = ducc0.sht.alm2leg(alm=direction.astype(complex)[None], **job).real.ravel()
        step = (miss @ miss) / (area @ change**2)
        weights += step * change
        earlier, miss = miss, miss - step * integrals(change)
        direction = miss + direction * (miss @ miss) / (earlier @ earlier)
    return weights


@cache
def low_order_leaks(nside: int, lmax: int) -> Array:
    """[2, mode], in healpy's order up to a small m: what the few pixels of the polar rings make of
    Y_00 and of Y_10 at m > 0. It would lift a large offset or dipole above the noise."""
    count = min(POLAR_RINGS, nside)
    polar = np.r_[:count, -count:0]
    job = {name: values[polar] for name, values in rings(nside).items()}
    sizes = job["nphi"].astype(int)
    job["ringstart"] = (np.cumsum(sizes) - sizes).astype(job["ringstart"].dtype)
    weights = ring_weights(nside)[polar] * np.sqrt(4 * np.pi) / (12 * nside**2)
    leaks = np.concatenate(
        [
            ducc0.sht.adjoint_synthesis(
                map=np.repeat(values, sizes)[None],
                lmax=lmax,
                mmax=min(4 * count, lmax),
                spin=0,
                **job,
            )
            for values in (weights, weights * np.sqrt(3) * np.cos(job["theta"]))
        ]
    )
    leaks[:, : lmax + 1] = 0
    return leaks


def pixel_window(ell_over_nside: Array) -> Array:
    """The rms Fourier transform of the pixels, each taken as a parallelogram."""
    return np.asarray(np.interp(ell_over_nside, *_window_table()))


@cache
def _window_table() -> tuple[Array, Array]:
    nside, split = 1024, 16  # the shapes of pixels do not depend on nside
    fine = ducc0.healpix.Healpix_Base(nside, "NEST")
    x, y, face = np.meshgrid(*[(np.arange(split) * 2 + 1) * nside // (2 * split)] * 2, [0, 0, 4])
    corner, along_x, along_y = (
        fine.pix2vec(fine.xyf2pix(np.stack([x + dx, y + dy, face], -1).reshape(-1, 3)))
        for dx, dy in ((0, 0), (1, 0), (0, 1))
    )
    sides = (np.stack([along_x, along_y]) - corner) * nside
    lengths = np.linalg.norm(sides, axis=-1)
    between = np.arccos(np.sum(sides[0] * sides[1], -1) / lengths.prod(0))
    angle = np.arange(6)[:, None] * np.pi / 6
    projected = np.stack([lengths[0] * np.cos(angle), lengths[1] * np.cos(angle - between)])
    coarse = np.linspace(0, 5, 21)
    transform = np.sinc(coarse[:, None, None, None] * projected / (2 * np.pi)).prod(1)
    # The logarithm is nearly linear in ell squared, so few evaluations give a fine table.
    ratio = np.linspace(0, 5, 1001)
    logarithm = np.interp(ratio**2, coarse**2, np.log(np.mean(transform**2, axis=(1, 2))))
    return ratio, np.exp(logarithm / 2)
