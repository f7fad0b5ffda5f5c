"""Emission laws, and the bands through which a channel sees them.

A law is a function of frequency in GHz and of keyword parameters. It returns Rayleigh-Jeans
(antenna) temperature up to a constant factor, and broadcasts over its arguments. Equation numbers
are those of Bedini et al. (2005).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skysieve.core.arrays import Array

H_OVER_K = 0.04799243  # K / GHz
CMB_KELVIN = 2.7255
UK_RJ_GHZ2_PER_MJY_SR = 3.2548286e7  # c^2 / 2k
CURVATURE_PIVOT = 23.0  # GHz: a curved synchrotron law has the slope beta here
CO_LINES = (115.271, 230.538, 345.796)  # GHz: J = 1-0, 2-1, 3-2
NOMINAL_WIDTH = 1 / 3  # of its centre: what a band with no bandpass is taken to span, for lines
NODE_SPACING = 0.04  # in ln(frequency): integrates the steepest law to a part in 10^4
NEGLIGIBLE_WEIGHT = 1e-9


def cmb(ghz: Array) -> Array:
    """Eq. 7: uK_RJ for each uK_CMB."""
    x = H_OVER_K * ghz / CMB_KELVIN
    return np.asarray(x**2 * np.exp(-x) / np.expm1(-x) ** 2)


def synchrotron(ghz: Array, beta: Array | float, curvature: Array | float = 0.0) -> Array:
    """Eq. 8, with beta = -n_s. The exponent is beta + curvature ln(frequency / 23 GHz)."""
    log = np.log(ghz / CURVATURE_PIVOT)
    return np.asarray(np.exp((beta + curvature * log) * log))


def dust(ghz: Array, beta: Array | float, temperature: Array | float) -> Array:
    """Eq. 9, a grey body, with beta = m."""
    x = H_OVER_K * ghz / temperature
    return np.asarray(np.exp((beta + 1) * np.log(ghz) - x) / -np.expm1(-x))


def free_free(ghz: Array, temperature: Array | float) -> Array:
    """Optically thin bremsstrahlung, with Draine's (2011) fit to the Gaunt factor."""
    exponent = 5.960 - np.sqrt(3) / np.pi * np.log(ghz * (temperature / 1e4) ** -1.5)
    return np.asarray(np.logaddexp(exponent, 1.0) / ghz**2)


def spinning_dust(ghz: Array, peak: Array | float, width: Array | float) -> Array:
    """A log-normal bump in flux density, `width` wide in ln(frequency), highest at `peak` GHz."""
    return np.asarray(np.exp(-0.5 * (np.log(ghz / peak) / width) ** 2) / ghz**2)


def sz(ghz: Array) -> Array:
    """The non-relativistic thermal Sunyaev-Zeldovich effect."""
    x = H_OVER_K * ghz / CMB_KELVIN
    return np.asarray(cmb(ghz) * (x / np.tanh(x / 2) - 4))


@dataclass(frozen=True, eq=False)
class Bandpass:
    """A centre frequency in GHz and, optionally, a bandpass.

    `transmission` is the response to intensity at each of the rising frequencies `ghz`. A channel
    in uK_RJ holds the mean of the sky's antenna temperature, weighted by transmission times
    frequency squared. The band of a template sees only the component named by `template_of`.
    """

    frequency: float
    ghz: Array | None = None
    transmission: Array | None = None
    template_of: str | None = None

    @classmethod
    def from_bandpass(
        cls, ghz: Array, transmission: Array, frequency: float | None = None
    ) -> Bandpass:
        """`frequency` is the nominal one, to which MJy/sr refer. It defaults to the centroid."""
        order = np.argsort(ghz)
        order = order[ghz[order] > 0]
        ghz, response = ghz[order].astype(float), np.maximum(transmission[order], 0).astype(float)
        centroid = np.trapezoid(ghz * response, ghz) / np.trapezoid(response, ghz)
        return cls(frequency or float(centroid), ghz, response)

    @cached_property
    def quadrature(self) -> tuple[Array, Array]:
        """Nodes in GHz and weights that sum to 1: a few dozen stand for thousands of samples."""
        if self.ghz is None or self.transmission is None:
            return np.array([float(self.frequency)]), np.ones(1)
        steps = np.diff(self.ghz)
        weight = self.transmission * self.ghz**2 * (np.r_[0, steps] + np.r_[steps, 0])
        weight /= weight.sum()
        # Two nodes keep the weight, mean and variance of each short stretch of the band.
        stretch = (np.log(self.ghz / self.ghz[0]) / NODE_SPACING).astype(int)
        total, first, second = (np.bincount(stretch, weight * self.ghz**k) for k in range(3))
        kept = total > NEGLIGIBLE_WEIGHT
        mean = first[kept] / total[kept]
        spread = np.sqrt(np.maximum(second[kept] / total[kept] - mean**2, 0))
        return np.r_[mean - spread, mean + spread], np.tile(total[kept], 2) / total[kept].sum() / 2

    @property
    def rj_per_cmb(self) -> float:
        """uK_RJ for each uK_CMB."""
        nodes, weights = self.quadrature
        return float(weights @ cmb(nodes))

    @property
    def rj_per_mjy(self) -> float:
        """uK_RJ for each MJy/sr, quoted as Planck and IRAS do: for constant nu I(nu)."""
        nodes, weights = self.quadrature
        return float(UK_RJ_GHZ2_PER_MJY_SR * self.frequency * (weights @ nodes**-3.0))

    def line_response(self, line: float) -> float:
        """The channel's response to a line at `line` GHz, of unit integral over ln(frequency)."""
        if self.ghz is None or self.transmission is None:
            width = NOMINAL_WIDTH * self.frequency
            return line / width if abs(line - self.frequency) < width / 2 else 0.0
        density = self.transmission * self.ghz**2
        found = np.interp(line, self.ghz, density, left=0, right=0)
        return float(line * found / np.trapezoid(density, self.ghz))


def co(bands: tuple[Bandpass, ...], ratio_21: Array | float, ratio_32: Array | float) -> Array:
    """CO lines in each band, relative to J = 1-0 in a nominal 100 GHz band.

    The ratios are those of velocity-integrated brightness to that of J = 1-0.
    """
    first, second, third = (np.array([b.line_response(line) for b in bands]) for line in CO_LINES)
    lines = first + ratio_21 * second + ratio_32 * third
    return np.asarray(lines / Bandpass(100.0).line_response(CO_LINES[0]))
