"""Simulated inputs for both jobs, with their truth."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from skysieve.api.result import Result, running
from skysieve.core.journal import Journal
from skysieve.core.settings import make_settings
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


def simulate_stars(*, threads: int | None = None, **options: Any) -> FieldSimulation:
    """A crowded field. `options` are those of `skysieve simulate stars`."""
    with running(threads, False) as journal:
        return run_field(make_settings(FieldSettings, options), journal)


def simulate_maps(*, threads: int | None = None, **options: Any) -> MapSimulation:
    """A sky in several channels. `options` are those of `skysieve simulate maps`."""
    with running(threads, False) as journal:
        return run_sky(make_settings(SkySimulation, options), journal)


def run_field(settings: FieldSettings, journal: Journal) -> FieldSimulation:
    return FieldSimulation._adopt(simulate_field(settings, journal))


def run_sky(settings: SkySimulation, journal: Journal) -> MapSimulation:
    with journal.stage("simulating"):
        sky = simulate_sky(settings)
    summary = make_summary(
        "simulated maps", journal, inputs=[], settings=settings, quality={}, truth=sky.truth
    )
    return MapSimulation(sky, summary)
