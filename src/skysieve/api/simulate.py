"""Simulated inputs for both jobs, with their truth."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from skysieve.api.keywords import options_of, public
from skysieve.api.result import Result, call
from skysieve.core.journal import Journal
from skysieve.core.summary import Summary, make_summary
from skysieve.maps.simulate.output import write_sky
from skysieve.maps.simulate.settings import SkySimulation
from skysieve.maps.simulate.sky import SimulatedSky, simulate_sky
from skysieve.report.page import Listing, Page
from skysieve.stars.simulate.field import Field, simulate_field, write_field
from skysieve.stars.simulate.settings import FieldSettings


class FieldSimulation(Field, Result):
    """Give its `cube` and `catalog` to `extract_spectra`. `stars` and `flux` are the truth."""

    def write_files(self, folder: Path) -> None:
        write_field(self, folder)

    def page(self) -> Page:
        return Page("A simulated star field", self.summary)


@dataclass(frozen=True, eq=False)
class MapSimulation(Result):
    """Write it, and give its run.toml to `separate_maps`. `sky` holds the truth."""

    sky: SimulatedSky
    summary: Summary

    def write_files(self, folder: Path) -> None:
        write_sky(self.sky, folder)

    def page(self) -> Page:
        return Page("A simulated sky", self.summary, [Listing("Truth", [self.sky.truth])])


@public(FieldSettings)
def simulate_stars(
    *,
    threads: int | None = None,
    size: int = 80,
    planes: int = 300,
    stars: int = 150,
    faint_stars: int = 0,
    seed: int = 1,
    wavelength_range: tuple[float, float] = (4750.0, 9350.0),
    psf: Literal["moffat", "halo"] = "moffat",
    fwhm: float = 0.7,
    beta: float = 2.6,
    axis_ratio: float = 1.0,
    field_variation: float = 0.0,
    drift: float = 0.06,
    offset: tuple[float, float] = (0.3, -0.2),
    rotation: float = 0.0,
    position_error: float = 0.0,
    unlisted: float = 0.0,
    emitters: float = 0.03,
    nebula: float = 0.0,
    noise: float = 1.0,
    correlated_noise: bool = False,
    variance_scale: float = 1.0,
    defects: bool = False,
) -> FieldSimulation:
    """A crowded field as MUSE would see it, with its catalogue and its truth.

    Parameters
    ----------
    threads : int, optional
        The number of cores to use. Default: all.

    Returns
    -------
    FieldSimulation
        Give its `cube` and `catalog` to `extract_spectra`. The truth is the table `stars` and
        `flux` [star, plane], in 1e-20 erg/s/cm2/Angstrom.

    Examples
    --------
    >>> field = skysieve.simulate_stars(size=40, planes=24, stars=20)
    >>> field.cube["DATA"].shape, field.flux.shape
    ((24, 40, 40), (20, 24))
    >>> folder = field.write("field", report=False)
    """
    return call(partial(run_field, FieldSettings(**options_of(FieldSettings, locals()))), threads)


@public(SkySimulation)
def simulate_maps(
    *,
    threads: int | None = None,
    preset: Literal["patch", "faint-patch", "planck", "litebird"] = "patch",
    seed: int = 0,
    nside: int = 128,
    pixels: int = 256,
    stokes: Literal["I", "QU", "IQU"] | None = None,
    beams: bool = False,
    uneven_noise: bool = False,
    noise: float = 1.0,
    foregrounds: float = 1.0,
    index_spread: float = 0.0,
    splits: bool = False,
) -> MapSimulation:
    """A sky in several frequency channels, with its truth.

    Parameters
    ----------
    threads : int, optional
        The number of cores to use. Default: all.

    Returns
    -------
    MapSimulation
        Write it, and give its run.toml to `separate_maps`. `sky.truth` has the true parameters,
        and `sky.channel(n).values` is a channel's map [stokes, pixel] in uK_RJ.

    Examples
    --------
    >>> simulation = skysieve.simulate_maps(pixels=64)
    >>> simulation.sky.truth["dust.beta"]
    1.8
    >>> folder = simulation.write("sky", report=False)
    """
    return call(partial(run_sky, SkySimulation(**options_of(SkySimulation, locals()))), threads)


def run_field(settings: FieldSettings, journal: Journal) -> FieldSimulation:
    return FieldSimulation._adopt(simulate_field(settings, journal))


def run_sky(settings: SkySimulation, journal: Journal) -> MapSimulation:
    with journal.stage("simulating"):
        sky = simulate_sky(settings)
    summary = make_summary(
        "simulated maps", journal, inputs=[], settings=settings, quality={}, truth=sky.truth
    )
    return MapSimulation(sky, summary)
