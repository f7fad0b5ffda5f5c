from dataclasses import dataclass
from pathlib import Path

import pytest

import skysieve
from skysieve.cli.main import run

SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and the referee, which users do not have."""
    if not (SHARED / "referee").is_dir():
        pytest.skip("needs ../shared, with its real data and referee")
    return SHARED


@dataclass
class Ended:
    status: int
    out: str
    err: str


@pytest.fixture
def command(capsys):
    """Run a command line in this process."""

    def call(*words):
        status = run(list(map(str, words)))
        return Ended(status, *capsys.readouterr())

    return call


@pytest.fixture
def brisk(monkeypatch):
    """No reports and no worker processes for batches: both are slow, and have their own tests."""
    monkeypatch.setattr("skysieve.api.result.write_report", lambda *_: None)
    monkeypatch.setattr(
        "skysieve.api.batch.finish_tasks", lambda work, items, **_: enumerate(map(work, items))
    )


@pytest.fixture(scope="session")
def field_files(tmp_path_factory):
    """A small simulated field: cube.fits, catalog.csv and truth.fits."""
    simulation = skysieve.simulate_stars(size=40, planes=48, stars=24, seed=5)
    return simulation.write(tmp_path_factory.mktemp("inputs") / "field")


@pytest.fixture(scope="session")
def patch_files(tmp_path_factory):
    """A small simulated patch: run.toml, its maps and truth/."""
    simulation = skysieve.simulate_maps(pixels=64, seed=5)
    return simulation.write(tmp_path_factory.mktemp("inputs") / "patch")


@pytest.fixture(scope="session")
def star_result(field_files):
    return skysieve.extract_spectra(field_files / "cube.fits", field_files / "catalog.csv")


@pytest.fixture(scope="session")
def map_result(patch_files):
    return skysieve.separate_maps(patch_files / "run.toml")
