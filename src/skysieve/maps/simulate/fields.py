"""Random skies: a Gaussian CMB, and two skewed foregrounds that correlate."""

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.pixels.geometry import Grid
from skysieve.maps.power.theory import cmb_spectra

CORRELATION = 0.65  # of synchrotron and dust: eq. 20 of Bedini et al.
CONTRAST = (0.45, 0.65)  # the rms of the logarithm of each foreground
POLARISED_FRACTION = (0.15, 0.08)
FOREGROUND_SLOPE = -2.9  # of C_l
LARGE_SCALE_SLOPE = -4.8  # of C_l, for indices and noise levels


def white_modes(grid: Grid, rng: np.random.Generator, count: int = 1) -> Array:
    """[count, mode], with C_l = 1."""
    if grid.has_border:
        return grid.analyse(rng.standard_normal((count, grid.size)) / np.sqrt(grid.pixel_area))
    weight = grid.modes().count
    real, imaginary = rng.standard_normal((2, count, len(weight)))
    return np.asarray((real + 1j * imaginary * (weight - 1)) / np.sqrt(weight, dtype=float))


def power_law_field(grid: Grid, slope: float, rng: np.random.Generator) -> Array:
    """[pixel]: Gaussian, with zero mean and unit variance."""
    ell = grid.modes().ell
    turnover = 1.5 * ell[ell > 0][0]  # so that no single mode rules the field
    field = grid.synthesise(white_modes(grid, rng)[0] * (ell > 0) * (ell + turnover) ** (slope / 2))
    return np.asarray((field - field.mean()) / field.std())


def draw_cmb(grid: Grid, stokes: str, rng: np.random.Generator) -> Array:
    """[stokes, pixel] in uK_CMB."""
    tt, ee, bb, te = cmb_spectra(grid.modes().ell)
    first, second, third = white_modes(grid, rng, 3)
    shared = te / np.sqrt(np.where(tt > 0, tt, 1))
    maps = [grid.synthesise(first * np.sqrt(tt))] if "I" in stokes else []
    if "Q" in stokes:
        e = first * shared + second * np.sqrt(np.maximum(ee - shared**2, 0))
        maps += list(grid.synthesise(np.array([e, third * np.sqrt(bb)]), spin=2))
    return np.array(maps)


def draw_foregrounds(
    grid: Grid, stokes: str, plane: float | None, rng: np.random.Generator
) -> Array:
    """[stokes, 2, pixel]: synchrotron and dust, with an rms of 1 in intensity.

    They are log-normal, and brighter within `plane` degrees of the equator.
    """
    first, second = (power_law_field(grid, FOREGROUND_SLOPE, rng) for _ in range(2))
    disc = 1.0 if plane is None else 1 / np.hypot(1, _latitude(grid) / plane) ** 1.5
    synchrotron = np.exp(CONTRAST[0] * first) * (disc + 0.35)

    def dust(angle: float) -> Array:
        mixed = np.cos(angle) * first + np.sin(angle) * second
        return np.asarray(np.exp(CONTRAST[1] * mixed) * disc)

    low, high = 0.0, np.pi
    for _ in range(12):
        angle = (low + high) / 2
        too_close = np.corrcoef(synchrotron, dust(angle))[0, 1] > CORRELATION
        low, high = (angle, high) if too_close else (low, angle)
    intensity = np.array([synchrotron, dust(angle)])
    intensity /= intensity.std(axis=1, keepdims=True)
    maps = [intensity] if "I" in stokes else []
    if "Q" in stokes:
        # One magnetic field orients both, and each strays a little from it.
        field = 1.5 * power_law_field(grid, -3.6, rng)
        turn = field + 0.3 * np.array([power_law_field(grid, -3.0, rng) for _ in range(2)])
        amplitude = intensity * np.array(POLARISED_FRACTION)[:, None]
        maps += [amplitude * np.cos(turn), amplitude * np.sin(turn)]
    return np.array(maps)


def _latitude(grid: Grid) -> Array:
    places = grid.positions(np.arange(grid.size))
    if not grid.has_border:
        return np.asarray(np.degrees(np.arcsin(places[:, 2])))
    return np.asarray(np.degrees(places[:, 0] - places[:, 0].mean()))
