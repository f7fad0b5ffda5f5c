"""The options of `skysieve maps`. Each field is a command-line option and a Python keyword."""

from dataclasses import dataclass
from operator import index
from pathlib import Path
from typing import Annotated, Any, Literal

from skysieve.core.settings import Custom, Number, check, convert

Fraction = Annotated[float, Number(low=0, high=0.3)]
Degrees = Annotated[float, Number(low=0, high=10, unit="deg")]


def _lags(lags: Any) -> tuple[Any, ...]:
    """Each is a number, or on a patch a pair of shifts (dy, dx)."""
    number = Annotated[float, Number(unit="deg")]
    return tuple(
        tuple(map(index, lag)) if isinstance(lag, list | tuple) else convert("lags", lag, number)
        for lag in lags
    )


def _as_given(centre: Any) -> Any:
    """From Python it may be a pair or a SkyCoord, which the patch's own check understands."""
    return centre


@dataclass(frozen=True)
class MapSettings:
    """How to separate maps. The defaults need no tuning."""

    method: Literal["likelihood", "lagged"] = "likelihood"
    """The estimator of the spectral parameters: weighted by scale, or Bedini et al.'s."""
    stokes: Literal["I", "QU", "IQU"] | None = None
    """Which Stokes parameters to separate. Default: I."""
    mask: Path | None = None
    """A map that is 1 where the model is to be fitted. Maps are made wherever there are data."""
    output_beam: str | float | None = None
    """FWHM of the output maps, such as "60 arcmin"; a bare number is in arcmin. Default: for each
    component, the finest that its channels support."""
    pixel_window: bool | None = None
    """Whether the maps include a pixel window. Default: only recognised archive maps do."""
    patch_nside: int | None = None
    """Let the indices vary over the sky, on the scale of a pixel of this nside."""
    patch_centre: Annotated[str | None, Custom(_as_given)] = None
    """Cut a flat patch from all-sky maps at this galactic position, such as "40 0" (degrees)."""
    patch_size: str | None = None
    """The side of that patch, such as "15 deg"."""
    patch_pixels: Annotated[int | None, Number(low=8)] = None
    """The number of pixels along that side."""
    point_sources: bool = True
    """Find bright point sources, and keep them out of the fit and the power spectra."""
    cmb_filter: Literal["auto", "model", "measured"] = "auto"
    """Weight the CMB map by the model, or by the measured covariance of the channels. Default: the
    measured one where the model does not fit."""
    reconstruction: Literal["optimal", "pseudoinverse"] = "optimal"
    """`pseudoinverse` is Bedini et al.'s: all channels weighted alike, and then a Wiener filter for
    each source alone."""
    wiener: Literal["auto", "exact", "harmonic"] = "auto"
    """Solve for the Wiener maps with each pixel's own noise, or filter with the mean noise.
    Default: exact when a noise map is given."""
    lmax: Annotated[int | None, Number(low=2)] = None
    """The highest multipole of the power spectra."""
    bins: int | tuple[int, ...] | None = None
    """The bands of the power spectra: one width, or their edges."""
    apodisation: Annotated[float | None, Number(low=0, unit="deg")] = None
    """The width of the mask's taper for the power spectra, in degrees. Default: from the mask."""
    purify: bool = True
    """Keep E modes out of BB on a cut sky."""
    lags: Annotated[tuple[float, ...] | None, Custom(_lags)] = None
    """The shifts for `--method lagged`: pixels on a patch, degrees on the sphere."""
    minimiser: Literal["fast", "alternating"] = "fast"
    """For `--method lagged`: `alternating` is the paper's, and reaches the same minimum."""
    posterior_mean: bool = False
    """Also give each pixel's posterior mean under the sources' estimated densities."""
    gain_error: Fraction = 0.01
    """The 1-sigma relative error of each channel's calibration. 0 means that it is exact."""
    frequency_error: Fraction = 0.01
    """The same, of the centre of each channel's band."""
    angle_error: Degrees = 0.5
    """The same, of each channel's polarisation angle, in degrees."""

    def __post_init__(self) -> None:
        check(self)
