"""The quadrupole that the Sun's motion adds to the CMB, and that WMAP's maps keep.

To second order in the speed, a linear detector sees T beta^2 q cos^2 beside the dipole, where
q = (x / 2) coth(x / 2) and x = h nu / k T (Notari & Quartin 2015). Its spectrum is so like the
CMB's that no separation can take it out.
"""

from dataclasses import replace

import numpy as np

from skysieve.maps.data.channels import ChannelMap
from skysieve.maps.model.emission import CMB_KELVIN, H_OVER_K, cmb
from skysieve.maps.pixels.frames import frame_change
from skysieve.maps.pixels.modes import slices

SPEED = 369.82 / 299_792.458  # of light; this and the apex are Planck's values of 2018
APEX = np.radians([264.021, 48.253])  # galactic longitude and latitude


def without_doppler_quadrupole(channel: ChannelMap) -> ChannelMap:
    """Of a HEALPix channel whose first row is intensity."""
    grid, (ghz, weights), (longitude, latitude) = channel.grid, channel.band.quadrature, APEX
    half = H_OVER_K * ghz / CMB_KELVIN / 2
    amplitude = 1e6 * CMB_KELVIN * SPEED**2 * (weights @ (cmb(ghz) * half / np.tanh(half)))
    apex = np.cos(latitude) * np.array([np.cos(longitude), np.sin(longitude), np.tan(latitude)])
    apex = frame_change("G", grid.frame) @ apex
    change = np.zeros_like(channel.values)
    for part in slices(grid.size):
        cosine = grid.positions(np.arange(part.start, part.stop)) @ apex
        change[0, part] = amplitude * (cosine**2 - 1 / 3)
    splits = channel.splits and (channel.splits[0] - change, channel.splits[1] - change)
    return replace(channel, values=channel.values - change, splits=splits)
