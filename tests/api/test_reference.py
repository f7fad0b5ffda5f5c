"""The public names explain themselves, and those that the first release showed still work."""

import doctest
import inspect
import pkgutil
import runpy
import sys
from dataclasses import fields
from pathlib import Path

import pytest

import skysieve
from skysieve.api.keywords import field_docs
from skysieve.maps.settings import MapSettings
from skysieve.maps.simulate.settings import SkySimulation
from skysieve.stars.settings import StarSettings
from skysieve.stars.simulate.settings import FieldSettings

ROOT = Path(__file__).parents[2]
MAKER = runpy.run_path(str(ROOT / "docs/make_reference.py"))
SETTINGS = {
    "extract_spectra": StarSettings,
    "separate_maps": MapSettings,
    "simulate_stars": FieldSettings,
    "simulate_maps": SkySimulation,
}
RELEASED = {
    "": "AppliedMaps Channel FitError InputError MapResult SkysieveError StarResult "
    "UntrustedWarning apply_filters combine_spectra component extract_spectra read_result "
    "reproduce run_batch separate_maps simulate_maps simulate_stars",
    ".maps.analysis": "fit_indices",
    ".maps.densities": "source_density posterior_mean",
    ".maps.emission": "Bandpass",
    ".maps.experiment.cases": "noise_free",
    ".maps.experiment.monte_carlo": "monte_carlo",
    ".maps.filtering.wiener": "solve_wiener",
    ".maps.identifiability": "count_unknowns check_identifiable",
    ".maps.lagged.algebra": "source_covariances correlation_coefficients quality_matrix "
    "covariance_errors",
    ".maps.lagged.covariances": "lagged_covariances",
    ".maps.lagged.estimator": "Noise fit_covariances mean_noise_variance",
    ".maps.lagged.minimise": "minimise_alternating minimise_fast",
    ".maps.lagged.separation": "pseudoinverse separate_pseudoinverse spectra_from_covariances",
    ".maps.model": "make_model",
    ".maps.power.spectra": "power_spectra",
    ".maps.power.window": "make_window",
    ".maps.simulate.settings": "SkySimulation",
    ".maps.simulate.sky": "simulate_sky",
    ".stars.chapter.equations": "entry entry_by_alpha entry_by_beta",
    ".stars.chapter.fluxes": "nonnegative_fluxes",
    ".stars.chapter.lsq_grd": "lsq_grd lsq_grd_fast",
    ".stars.chapter.mixing": "Mixing.matrix Mixing.derivatives Mixing.around to_sparse "
    "gradient_by_entries gradient_by_psf",
    ".stars.chapter.nmf": "nmf",
}
"""By module, the names that the manual of release 0.1.0 showed."""


def parameters(name):
    return inspect.signature(getattr(skysieve, name)).parameters


@pytest.mark.parametrize("module", RELEASED)
def test_the_released_names_keep_their_paths(module):
    for name in RELEASED[module].split():
        assert pkgutil.resolve_name(f"skysieve{module}.{name}")


@pytest.mark.parametrize("name", SETTINGS)
def test_a_signature_shows_every_setting(name):
    """If this fails, add the new field to the function's keywords."""
    shown, kind = parameters(name), SETTINGS[name]
    for entry in fields(kind):
        assert shown[entry.name].default == (None if kind is MapSettings else entry.default)
        assert field_docs(kind)[entry.name].split()[0] in getattr(skysieve, name).__doc__
    own = {"cube", "catalog", "channels", "components", "threads", "progress", "out", "overwrite"}
    assert set(shown) - own - {"cubes"} == {entry.name for entry in fields(kind)}


def test_the_reference_is_current():
    """If this fails, run `python docs/make_reference.py`."""
    assert set(MAKER["NAMES"]) == set(skysieve.__all__) - {"__version__"}
    assert (ROOT / "docs/api.md").read_text(encoding="utf-8") == MAKER["reference"]()


@pytest.mark.usefixtures("brisk")
def test_every_public_name_has_an_example_that_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in MAKER["NAMES"]:
        text = inspect.getdoc(getattr(skysieve, name))
        example = doctest.DocTestParser().get_doctest(text, {"skysieve": skysieve}, name, name, 0)
        outcome = doctest.DocTestRunner(verbose=False).run(example)
        assert outcome.attempted and not outcome.failed, name


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: skysieve.extract_spectra("cube.fits", mag_limit="faint"),
        lambda: skysieve.extract_spectra("cube.fits", threads=1.5),
        lambda: skysieve.extract_spectra(7),
        lambda: skysieve.separate_maps(7),
        lambda: skysieve.apply_filters(7, "run.toml"),
        lambda: skysieve.combine_spectra([7, 8]),
        lambda: skysieve.combine_spectra(["a", "b"], thread=1),
        lambda: skysieve.read_result(7),
        lambda: skysieve.run_batch(7, "out"),
        lambda: skysieve.run_batch("cube.fits", "out", stars={"maglimit": 20}),
        lambda: skysieve.reproduce("stars", draws=5),
        lambda: skysieve.simulate_stars(size="large"),
        lambda: skysieve.simulate_maps(nsides=8),
    ],
)
def test_a_wrong_keyword_or_type_is_bad_input(attempt):
    with pytest.raises(skysieve.InputError) as refusal:
        attempt()
    assert "no such file" not in refusal.value.cause


@pytest.mark.parametrize(
    ("script", "made"),
    [
        ("crowded_field", "spectra/index.ecsv"),
        ("cmb_and_foregrounds", "applied/cmb.fits"),
        ("several_exposures", "combined/spectra.fits"),
    ],
)
@pytest.mark.usefixtures("brisk")
def test_the_example_scripts(tmp_path, monkeypatch, script, made):
    inputs = []
    if script == "several_exposures":
        for name, blue in (("first", 4750), ("second", 5350)):
            options = {
                "size": 40,
                "planes": 24,
                "stars": 20,
                "wavelength_range": (blue, blue + 4600),
            }
            inputs.append(skysieve.simulate_stars(**options).write(tmp_path / name) / "cube.fits")
        inputs.insert(0, tmp_path / "first/catalog.csv")
    monkeypatch.setattr(sys, "argv", [script, *map(str, (tmp_path / "out", *inputs))])
    runpy.run_path(str(ROOT / "examples" / f"{script}.py"), run_name="__main__")
    assert (tmp_path / "out" / made).exists()
