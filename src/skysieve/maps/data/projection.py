"""Least squares at each multipole: the components, and what they leave of the channels."""

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.data.layout import Layout
from skysieve.maps.pixels.linear import unmix


def least_squares(
    layout: Layout, mixing: Array, live: Flags | None = None, *, alike: bool = False
) -> Array:
    """[ell, component, channel], from the `live` channels, weighted by their noise or `alike`."""
    noise = live_noise(layout, live)
    if alike:
        noise = np.where(np.isfinite(noise), 1, noise)
    if layout.same_beam and layout.white:
        return np.repeat(unmix(mixing, noise[0])[None], len(noise), axis=0)
    return unmix(layout.ratio.T[..., None] * mixing, noise)


def unexplained(layout: Layout, mixing: Array) -> Array:
    """[ell, channel, channel]: gives what the components leave, without offsets and dipoles."""
    explained = layout.ratio.T[..., None] * mixing @ least_squares(layout, mixing)
    projector = np.eye(len(mixing)) - explained
    projector[:2] = 0
    return np.asarray(projector)


def live_noise(layout: Layout, live: Flags | None) -> Array:
    """[ell, channel]."""
    return layout.noise.T if live is None else np.where(live, layout.noise.T, np.inf)
