from dataclasses import replace

import numpy as np
import pytest
from map_scenes import changed, run, sky

from skysieve.maps.model.components import component
from skysieve.maps.model.mixing import make_model
from skysieve.maps.pipeline import separate
from skysieve.maps.power.theory import cmb_spectra
from skysieve.maps.settings import MapSettings
from skysieve.maps.simulate.settings import SkySimulation
from skysieve.maps.simulate.sky import simulate_sky

ROWS = {"cmb": 0, "cmb_ee": 1, "cmb_bb": 2, "cmb_te": 3, "cmb_tb": None, "cmb_eb": None}
POLARISED = SkySimulation("litebird", nside=32, stokes="IQU")


def masked(observation):
    height = observation.grid.positions(np.arange(observation.grid.size))[:, 2]
    return replace(observation, mask=np.abs(height) > 0.2)


def with_wrong_noise(observation):
    channels = tuple(replace(c, variance=c.variance * 0.9) for c in observation.channels)
    return replace(observation, channels=channels)


def pulls(power, name, lmax):
    ell = np.arange(power.windows[name].shape[1])
    theory = cmb_spectra(ell)[ROWS[name]] * (ell <= lmax) if ROWS[name] is not None else 0 * ell
    return np.asarray(
        (power.table[name] - power.windows[name] @ theory) / power.table[f"{name}_error"]
    )


@pytest.mark.parametrize(
    ("simulation", "change", "settings", "skies"),
    [
        (SkySimulation(pixels=96, uneven_noise=True, noise=8), None, MapSettings(), 6),
        (SkySimulation(pixels=96, beams=True), None, MapSettings(bins=80), 6),
        (SkySimulation(pixels=96, noise=15, splits=True), with_wrong_noise, MapSettings(), 6),
        (replace(POLARISED, beams=True, uneven_noise=True), masked, MapSettings(), 4),
    ],
    ids=["uneven", "beams", "splits", "all six"],
)
def test_the_cmb_spectra_match_theory_within_their_errors(simulation, change, settings, skies):
    found = {}
    for seed in range(skies):
        sky = simulate_sky(replace(simulation, seed=seed))
        observation = change(sky.observe()) if change else sky.observe()
        power = separate(observation, sky.model, settings).power
        for name in set(ROWS) & set(power.windows):
            found.setdefault(name, []).extend(pulls(power, name, sky.grid.lmax))
    assert len(found) == (6 if sky.stokes == "IQU" else 1)
    for own in found.values():
        # Errors follow the measured power, so a band that comes out low has a larger pull.
        assert -0.6 < np.nanmean(own) < 0.4
        assert 0.65 < np.nanstd(own) < 1.35


def test_options_choose_the_bands_and_the_taper():
    sky = simulate_sky(replace(POLARISED, nside=16))
    settings = MapSettings(bins=(5, 12, 20, 40), lmax=30, apodisation=15, purify=False)
    table = separate(masked(sky.observe()), sky.model, settings).power.table
    assert (list(table["ell_min"]), list(table["ell_max"])) == ([5, 12, 20], [11, 19, 30])
    assert (table.meta["apodisation_degrees"], table.meta["pure_b"]) == (15, False)


def test_an_unpolarised_component_has_only_its_intensity_spectrum():
    sky = simulate_sky(replace(POLARISED, nside=16))
    model = make_model(["cmb", "free_free", *sky.model.components[1:]], sky.model.bands)
    power = separate(sky.observe(), model).power
    own = [name for name in power.table.colnames if name.startswith("free_free")]
    assert own == ["free_free", "free_free_error", "free_free_noise"]
    plain = separate(sky.observe(), sky.model).power
    np.testing.assert_allclose(power.table["dust_bb"], plain.table["dust_bb"], rtol=1e-5)


def test_errors_grow_where_the_model_does_not_fit():
    sky = simulate_sky(SkySimulation("planck", nside=16))
    wrong = component("dust").fix(beta=1.45, temperature=19.6)
    models = (sky.model, make_model(["cmb", "synchrotron", wrong], sky.model.bands))
    good, bad = (
        separate(sky.observe(), own, MapSettings(cmb_filter="model")).power for own in models
    )
    bias = np.abs(bad.table["cmb"] - good.table["cmb"])
    assert np.all((good.table["cmb_error"] < bias / 2.5) & (bias / 2.5 < bad.table["cmb_error"]))


def test_a_band_of_the_cmb_that_is_low_by_chance_keeps_its_sample_variance():
    simulated = sky("planck")
    cmb, modes = simulated.sources[:, 0], simulated.grid.modes()
    large = simulated.grid.synthesise(simulated.grid.analyse(cmb) * (modes.ell < 9))
    column = simulated.model.mixing(simulated.theta)[:, 0]
    low = changed(simulated.observe(), values=lambda i, c: c.values - 0.35 * column[i] * large)
    usual, fainter = (run(simulated, own).power.table[0] for own in (simulated.observe(), low))
    assert fainter["cmb"] < 0.5 * usual["cmb"]
    assert fainter["cmb_error"] / fainter["cmb"] > 1.3 * usual["cmb_error"] / usual["cmb"]
