"""Channel maps: as a user describes them (`Channel`), and as the fit takes them (`Observation`)."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.model.emission import Bandpass
from skysieve.maps.pixels.geometry import Grid
from skysieve.maps.pixels.native import Native

FWHM_PER_SIGMA = float(np.sqrt(8 * np.log(2)))


@dataclass(frozen=True, eq=False)
class Channel:
    """One frequency channel for `separate_maps`. The fields are the keys of `[[channel]]`.

    A *map* is a path, an array, a Quantity, an NDData or an HDU. An array is [pixel] or
    [stokes, pixel] in HEALPix, and [y, x] or [stokes, y, x] for an image; it is never changed. A
    *quantity* is an astropy Quantity or a string such as "30 GHz". What is given here wins over a
    header.

    Parameters
    ----------
    map : map
        The sky. NaN and UNSEEN mark pixels with no data.
    frequency : quantity, optional
        The band's centre.
    unit : str or Unit, optional
        Such as "uK_CMB", "K_RJ" or "MJy/sr".
    beam : quantity, path or array, optional
        A FWHM, a file, or b(l) from l = 0.
    bandpass : path or pair of arrays, optional
        A file, or (frequencies, transmission).
    noise_rms : quantity, optional
        Of one pixel, or a depth such as "5 uK_CMB arcmin". With no noise given, it is estimated.
    noise_rms_map, noise_variance_map, noise_inverse_variance_map, hits_map : map, optional
        The noise of each pixel. Give one at most; `hits_map` needs `sigma0`.
    sigma0 : quantity, optional
        The rms of one hit.
    polarisation_noise_rms : quantity, optional
        As `noise_rms`, for Q and U where they differ from I.
    noise_beam : quantity, path or array, optional
        The smoothing that the noise went through after the level given here.
    noise_knee, noise_slope : float, optional
        The noise's power is multiplied by 1 + (l / noise_knee)^noise_slope.
    noise_spectrum : path or array, optional
        N(l) from l = 0, in the square of the map's unit. A noise map then gives only the pattern.
    filter_transfer : path or array, optional
        F(l) from l = 0: the factor by which the map-maker's filter multiplies the sky's power.
    gain_error, frequency_error : float, optional
        The 1-sigma relative errors of the calibration and of the band's centre.
    angle_error : quantity, optional
        That of the polarisation angle. Each of the three defaults to the run's; 0 means exact.
    splits : pair of maps, optional
        The same sky with independent noise, such as half missions.
    name : str, optional
        Default: the frequency.
    instrument : str, optional
        A built-in channel, such as "planck-143" or "wmap-ka", or "none" to recognise nothing.
    hdu : int or str, optional
        The HDU to read.
    columns : int, str or list, optional
        The table columns or image planes to read, one for each Stokes parameter.
    ordering : {"ring", "nested"}, optional
        Of a HEALPix map.
    frame : {"galactic", "equatorial", "ecliptic"}, optional
        Of the map's coordinates.
    polarisation_convention : {"COSMO", "IAU"}, optional
        The sign of U. Default: COSMO.
    polarisation_frame : {"meridian", "axes"}, optional
        What Q and U refer to in an image with a WCS. Default: the local meridian.
    pixel_window : bool, optional
        Whether the map includes its pixels' window.
    wcs : astropy.wcs.WCS, optional
        For an image in memory.
    pixel_size : quantity, optional
        For an image with no WCS.
    template_of : str, optional
        The name of a foreground. The map is then a template of it alone, at `frequency`.

    Examples
    --------
    >>> import numpy as np, skysieve
    >>> sky = np.zeros(12 * 16**2)
    >>> channel = skysieve.Channel(sky, "143 GHz", "uK_CMB", beam="7.3 arcmin", ordering="ring")
    >>> channel.frequency
    '143 GHz'
    """

    map: Any
    frequency: Any = None
    unit: Any = None
    beam: Any = None
    bandpass: Any = None
    noise_rms: Any = None
    noise_rms_map: Any = None
    noise_variance_map: Any = None
    noise_inverse_variance_map: Any = None
    hits_map: Any = None
    sigma0: Any = None
    polarisation_noise_rms: Any = None
    noise_beam: Any = None
    splits: Any = None
    name: str | None = None
    instrument: str | None = None
    hdu: int | str | None = None
    columns: Any = None
    ordering: str | None = None
    frame: str | None = None
    polarisation_convention: str | None = None
    pixel_window: bool | None = None
    wcs: Any = None
    pixel_size: Any = None
    noise_knee: float | None = None
    noise_slope: float | None = None
    noise_spectrum: Any = None
    filter_transfer: Any = None
    gain_error: float | None = None
    frequency_error: float | None = None
    angle_error: Any = None
    polarisation_frame: str | None = None
    template_of: str | None = None


@dataclass(frozen=True, eq=False)
class Beam:
    """A symmetric beam: a Gaussian of `fwhm` arcmin, or `table[ell]`, of about that width."""

    fwhm: float = 0.0
    table: Array | None = None

    @classmethod
    def from_table(cls, table: Array) -> Beam:
        """Its `fwhm` is that of the Gaussian which falls to a half at the same multipole."""
        level = table[min(2, len(table) - 1)]
        below = np.flatnonzero(table < level / 2)
        ell = below[0] if len(below) else len(table) - 1
        fall = max(np.log(level / max(table[ell], 1e-30)), 0.0)
        sigma = np.sqrt(2 * fall / max(ell * (ell + 1.0), 1.0))
        return cls(float(np.degrees(sigma) * 60 * FWHM_PER_SIGMA), table)

    def __call__(self, ell: Array) -> Array:
        """b(ell). A table gives 0 beyond its end."""
        ell = np.asarray(ell, float)
        if self.table is not None:
            return np.asarray(np.interp(ell, np.arange(len(self.table)), self.table, right=0.0))
        sigma = np.radians(self.fwhm / 60) / FWHM_PER_SIGMA
        return np.asarray(np.exp(-0.5 * ell * (ell + 1) * sigma**2))


@dataclass(frozen=True, eq=False)
class ChannelMap:
    """One channel, ready to fit. Its arrays may be the user's own, and are then read-only.

    values    [stokes, pixel] on `grid`: float32 uK_RJ, RING, COSMO, in the common frame. NaN
              where there are no data, in all of Q and U if in one. A channel with no polarisation
              in an IQU run has only NaN in Q and U (see `polarised`).
    variance  uK_RJ^2 of a pixel: [stokes, 1] if even, [stokes, pixel] if not (then infinite
              wherever `values` is NaN), or None if unknown.
    noise_beam  if not None, the noise was white with `variance`, and then multiplied by this.
    splits    two maps like `values`, with independent noise.
    """

    name: str
    band: Bandpass
    grid: Grid
    values: Array
    beam: Beam = field(default_factory=Beam)
    variance: Array | None = None
    noise_beam: Beam | None = None
    pixel_window: bool = False
    splits: tuple[Array, Array] | None = None
    polarised: bool = True
    source: str = "array"
    facts: dict[str, str] = field(default_factory=dict)
    """What was understood of the input, in words."""
    filter: Beam | None = None
    """The square root of the filter's transfer function. It is no part of `transfer`."""
    tolerances: dict[str, float] = field(default_factory=dict)
    """Its own "gain_error", "frequency_error" and "angle_error" (degrees), if it has them."""
    level: float = 0.0
    """The zero level, in uK_RJ, that was taken out of I to keep the digits of the rest."""
    remainder: Array | None = None
    """[stokes, sample]: what a stand-in grid does not hold of the input's own pixels."""

    def transfer(self, ell: Array) -> Array:
        """The beam, times the pixel window if the map has one."""
        return self.beam(ell) * (self.grid.pixel_window(ell) if self.pixel_window else 1.0)


@dataclass(frozen=True, eq=False)
class Observation:
    """All channels, in the order given.

    `grid` is the finest of the channels' grids; only HEALPix ones can differ, in nside. `mask` is
    [pixel] on it, true where the model is to be fitted; it does not repeat the channels' holes.
    `automatic_mask` asks the fit to leave out the brightest sky itself. `native` tells how the
    inputs' own pixels, or their Q and U, differ from those of `grid`, if they do.
    """

    grid: Grid
    channels: tuple[ChannelMap, ...]
    stokes: str = "I"
    mask: Flags | None = None
    automatic_mask: bool = False
    source: str = "channels"
    given_indices: dict[str, Array] = field(default_factory=dict)
    """By parameter, [pixel] on `grid`: the index maps that the user has."""
    native: Native | None = None
    disposable: bool = False
    """Whether nothing reads the channels' writable arrays again, so that a fit may reuse them."""

    @property
    def bands(self) -> tuple[Bandpass, ...]:
        return tuple(channel.band for channel in self.channels)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(channel.name for channel in self.channels)
