"""Everything about a set of channels but their values: beams, noise, holes and the fit's region.

Intensity and polarisation are two Stokes groups, each with its own layout. Arrays over `ell` run
from 0 to `lmax`, and have one more row for whatever the pixels hold on smaller scales.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.pixels.geometry import Grid, Modes
from skysieve.maps.pixels.masks import pixel_side

NEGLIGIBLE_BEAM = 1e-6
SMALLEST_RATIO = 1e-7  # keeps the mixing matrix of full rank where beams have vanished


@dataclass(frozen=True, eq=False)
class Layout:
    """
    grid      the grid of the transforms: that of the maps, or a larger one round a patch whose
              edges do not meet. Pixel arrays here are on it.
    sky       the grid of the maps.
    fwhm      [channel], arcmin.
    transfer  [channel, ell]: beam, pixel window and filter.
    reach     [channel]: the highest multipole at which a channel on a coarser grid is whole.
    noise     [channel, ell]: the noise spectrum, for the mean variance of the pixels.
    patterns  by channel, [stokes, pixel]: variance over its mean, infinite in holes; None if even.
    holes     by channel, [pixel]: true where it has no data; None if nowhere.
    region    [pixel]: true where the model is fitted; None for everywhere.
    predictors  [channel, channel]: how each channel's holes are filled from the others.
    filter    [ell]: what the mildest of the channels' filters keeps of the sky; None for all.
    angles    [channel]: radians by which the inputs' polarisation is turned, and the stack's not.
    point_sources  [pixel]: true where `region` lacks sky only for their sake; None if nowhere.
    """

    grid: Grid
    sky: Grid
    stokes: str
    names: tuple[str, ...]
    fwhm: Array
    transfer: Array
    reach: Array
    noise: Array
    patterns: tuple[Array | None, ...]
    holes: tuple[Flags | None, ...]
    region: Flags | None
    predictors: Array
    filter: Array | None = None
    angles: Array | None = None
    point_sources: Flags | None = None

    @property
    def spin(self) -> int:
        return 2 * (self.stokes == "QU")

    @property
    def lmax(self) -> int:
        return int(self.transfer.shape[1]) - 2

    @property
    def modes(self) -> Modes:
        return self.grid.modes(self.lmax)

    @cached_property
    def envelope(self) -> Array:
        """[ell]: the sharpest transfer. Sources are solved for as it sees them."""
        return np.asarray(self.transfer.max(0))

    @cached_property
    def same_beam(self) -> bool:
        return bool(np.allclose(self.transfer, self.envelope, rtol=1e-7, atol=0))

    @cached_property
    def ratio(self) -> Array:
        """[channel, ell]: each transfer over the envelope."""
        if self.same_beam:
            return np.ones_like(self.transfer)
        return np.asarray(np.maximum(self.transfer / (self.envelope + 1e-300), SMALLEST_RATIO))

    @property
    def white(self) -> bool:
        return bool(np.all(self.noise == self.noise[:, :1]))

    @property
    def uneven(self) -> bool:
        return any(pattern is not None for pattern in self.patterns)

    @property
    def holed(self) -> bool:
        return any(hole is not None for hole in self.holes)

    @property
    def padded(self) -> bool:
        return self.grid.size != self.sky.size

    @property
    def modes_per_row(self) -> Array:
        """[ell]: degrees of freedom of one field. They add up to the number of pixels."""
        per_ell = self.modes.per_ell
        return np.append(per_ell, max(self.grid.size - per_ell.sum(), 0))

    @property
    def blur(self) -> float:
        """Radians over which filters mix pixels to match the beams."""
        return 0.0 if self.same_beam else float(np.radians(self.fwhm.max() / 60))

    def margin(self, pixels: float, beams: float) -> float:
        """Radians: this many pixels, or this many times `blur` if that is more."""
        return max(pixels * pixel_side(self.grid), beams * self.blur)

    def channels_present(self) -> Array:
        """[pixel]: how many have data."""
        present = np.full(self.grid.size, len(self.holes), np.int8)
        for hole in self.holes:
            present -= 0 if hole is None else hole
        return present

    def up_to(self, lmax: int) -> Layout:
        return replace(self, transfer=self.transfer[:, : lmax + 2], noise=self.noise[:, : lmax + 2])

    def crop(self, maps: Array) -> Array:
        """maps[..., pixel] on `grid`, as on `sky`."""
        if not self.padded:
            return maps
        images = maps.reshape(*maps.shape[:-1], *self.grid.shape)
        return images[..., : self.sky.shape[0], : self.sky.shape[-1]].reshape(*maps.shape[:-1], -1)


def pad(maps: Array, sky: Grid, grid: Grid, value: float) -> Array:
    """maps[..., pixel] on `sky`, in a corner of `grid`, with `value` elsewhere."""
    if grid.size == sky.size:
        return maps
    images = np.full((*maps.shape[:-1], *grid.shape), value, maps.dtype)
    images[..., : sky.shape[0], : sky.shape[1]] = maps.reshape(*maps.shape[:-1], *sky.shape)
    return images.reshape(*maps.shape[:-1], -1)
