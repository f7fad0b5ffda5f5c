"""`skysieve simulate`."""

from typing import Annotated

from cyclopts import App, Parameter

from skysieve.cli.options import Output
from skysieve.maps.simulate.settings import SkySimulation
from skysieve.stars.simulate.settings import FieldSettings

app = App(name="simulate", help="Make inputs for either job, with their truth.")
_FLAT = Parameter(name="*", group="Settings")


@app.command
def stars(*, output: Output, settings: Annotated[FieldSettings, _FLAT] = FieldSettings()) -> None:
    """Simulate a crowded field: cube.fits, catalog.csv and truth.fits."""
    from skysieve.api.simulate import run_field

    output.run(lambda journal, _: run_field(settings, journal))


@app.command
def maps(*, output: Output, settings: Annotated[SkySimulation, _FLAT] = SkySimulation()) -> None:
    """Simulate a sky: a map for each channel, run.toml and truth/."""
    from skysieve.api.simulate import run_sky

    output.run(lambda journal, _: run_sky(settings, journal))
