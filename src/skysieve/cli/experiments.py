"""The commands that need no input: `skysieve simulate` and `skysieve reproduce`."""

from typing import Annotated

from cyclopts import App

from skysieve.cli.options import FLAT, Output, Workers
from skysieve.maps.simulate.settings import SkySimulation
from skysieve.stars.simulate.settings import FieldSettings

simulate = App(name="simulate", help="Make inputs for either job, with their truth.")
reproduce = App(name="reproduce", help="Run the experiment of either paper.")


@simulate.command(name="stars")
def simulate_stars(
    *, output: Output, settings: Annotated[FieldSettings, FLAT] = FieldSettings()
) -> None:
    """Simulate a crowded field: cube.fits, catalog.csv and truth.fits."""
    from skysieve.api.simulate import run_field

    output.run(lambda journal, _: run_field(settings, journal))


@simulate.command(name="maps")
def simulate_maps(
    *, output: Output, settings: Annotated[SkySimulation, FLAT] = SkySimulation()
) -> None:
    """Simulate a sky: a map for each channel, run.toml and truth/."""
    from skysieve.api.simulate import run_sky

    output.run(lambda journal, _: run_sky(settings, journal))


@reproduce.command(name="maps")
def reproduce_maps(
    *,
    output: Output,
    seed: int | None = None,
    draws: int | None = None,
    workers: Workers = Workers(),
) -> None:
    """Repeat Bedini et al.'s experiment, with their figures and numbers beside ours.

    Parameters
    ----------
    seed
        Chooses the sky and its noise.
    draws
        The number of noise draws. Default: the paper's 500.
    """
    _run("maps", output, seed=seed, draws=draws, **vars(workers))


@reproduce.command(name="stars")
def reproduce_stars(
    *,
    output: Output,
    seed: int | None = None,
    size: int | None = None,
    workers: Workers = Workers(),
) -> None:
    """Compare the four methods, without noise and at several noise levels and crowdings.

    Parameters
    ----------
    seed
        Chooses the fields and their noise.
    size
        Spaxels along each side of a field.
    """
    _run("stars", output, seed=seed, size=size, **vars(workers))


def _run(paper: str, output: Output, **options: object) -> None:
    from skysieve.api.reproduce import run_reproduction

    output.run(lambda journal, _: run_reproduction(paper, journal, **options))
