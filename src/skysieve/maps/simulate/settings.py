"""The options of `skysieve simulate maps`."""

from dataclasses import dataclass
from typing import Annotated, Literal

from skysieve.core.errors import InputError
from skysieve.core.settings import Number, check

Preset = Literal["patch", "faint-patch", "planck", "litebird"]
Stokes = Literal["I", "QU", "IQU"]


@dataclass(frozen=True)
class SkySimulation:
    """What sky to simulate, and through what instrument."""

    preset: Preset = "patch"
    """`patch` is Bedini et al.'s 15 degrees of the Galactic plane in four channels, and
    `faint-patch` the same far from the plane. `planck` and `litebird` are full skies."""
    seed: Annotated[int, Number(low=0)] = 0
    """Chooses the sky and its noise."""
    nside: Annotated[int, Number(8, 2048)] = 128
    """The resolution of a full sky."""
    pixels: Annotated[int, Number(16, 4096)] = 256
    """The side of a patch."""
    stokes: Stokes | None = None
    """Default: QU for `litebird`, otherwise I."""
    beams: bool = False
    """Give each channel its instrument's beam, widened if the pixels are too coarse for it."""
    uneven_noise: bool = False
    """Let the noise vary over the sky."""
    noise: Annotated[float, Number(1e-4, 1e4)] = 1.0
    """A factor on the noise of every channel."""
    foregrounds: Annotated[float, Number(0, 1e4)] = 1.0
    """A factor on the foregrounds."""
    index_spread: Annotated[float, Number(0, 0.5)] = 0.0
    """The rms over the sky of the synchrotron and dust indices."""
    splits: bool = False
    """Also make two half-mission maps for each channel."""

    def __post_init__(self) -> None:
        check(self)
        if self.nside & (self.nside - 1):
            raise InputError("nside", f"{self.nside} is not a power of two", "Give 64, 128, ...")
