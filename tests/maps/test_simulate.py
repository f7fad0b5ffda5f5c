import json

import numpy as np
import pytest

from skysieve.core.errors import InputError
from skysieve.maps.inputs.load import load_inputs
from skysieve.maps.power.theory import cmb_spectra
from skysieve.maps.simulate.output import write_sky
from skysieve.maps.simulate.settings import SkySimulation
from skysieve.maps.simulate.sky import simulate_sky


@pytest.mark.parametrize("preset", ["patch", "faint-patch", "planck"])
def test_foregrounds_correlate_as_in_the_paper(preset):
    sky = simulate_sky(SkySimulation(preset, seed=2, pixels=64, nside=16))
    assert np.corrcoef(sky.sources[0])[1, 2] == pytest.approx(0.65, abs=0.005)


def test_patch_noise_is_30_percent_of_the_cmb():
    sky = simulate_sky(SkySimulation())
    cmb = sky.sources[0, 0].std() * sky.model.mixing(sky.theta)[3, 0]
    assert sky.rms[3, 0] / cmb == pytest.approx(0.3, rel=0.15)
    np.testing.assert_allclose(sky.rms[:, 0] / sky.rms[3, 0], [1.55, 1.57, 1.33, 1], rtol=0.01)


@pytest.mark.parametrize("preset", ["patch", "planck"])
def test_cmb_has_its_spectra(preset):
    sky = simulate_sky(SkySimulation(preset, stokes="IQU", pixels=128, nside=64))
    modes, cmb = sky.grid.modes(), sky.sources[:, 0]
    t, (e, b) = sky.grid.analyse(cmb[0]), sky.grid.analyse(cmb[1:], spin=2)
    spectra, kept = cmb_spectra(modes.ell), modes.ell >= 2
    for found, expected in zip((t, e, b), spectra, strict=False):
        assert np.mean(abs(found[kept]) ** 2 / expected[kept]) == pytest.approx(1, abs=0.05)
    weight = spectra[3, kept] / (spectra[0, kept] * spectra[1, kept])
    te = weight @ (t * e.conj()).real[kept] / (weight @ spectra[3, kept])
    assert te == pytest.approx(1, abs=0.1)


def test_noise_is_drawn_again_on_the_same_sky():
    sky = simulate_sky(SkySimulation(pixels=64, uneven_noise=True, splits=True))
    first, second = sky.channel(1, 0), sky.channel(1, 1)
    for pair in ((first.values, second.values), first.splits):
        pull = (pair[0] - pair[1]) / np.sqrt(first.variance)
        assert pull.var() == pytest.approx(4 if pair is first.splits else 2, rel=0.1)
    np.testing.assert_array_equal(first.values, sky.observe().channels[1].values)


@pytest.mark.parametrize(
    "options",
    [
        {"preset": "patch", "uneven_noise": True, "beams": True},
        {"preset": "patch", "stokes": "QU", "index_spread": 0.1, "uneven_noise": True},
        {"preset": "planck", "stokes": "IQU", "splits": True},
        {"preset": "litebird", "uneven_noise": True, "index_spread": 0.1},
    ],
)
def test_files_hold_the_same_observation(tmp_path, options):
    sky = simulate_sky(SkySimulation(pixels=16, nside=8, **options))
    observation, model, _ = load_inputs(write_sky(sky, tmp_path))
    assert [(p.name, p.patch_nside) for p in model.free] == [
        (p.name, p.patch_nside) for p in sky.model.free
    ]
    np.testing.assert_allclose(model.mixing(sky.theta), sky.model.mixing(sky.theta))
    for read, made in zip(observation.channels, sky.observe().channels, strict=True):
        np.testing.assert_array_equal(read.values, made.values)
        np.testing.assert_allclose(read.variance, made.variance, rtol=1e-5)
        np.testing.assert_array_equal(read.splits, made.splits)
        assert read.beam.fwhm == made.beam.fwhm
    assert json.loads((tmp_path / "truth/parameters.json").read_text()) == sky.truth


@pytest.mark.parametrize("options", [{"preset": "plank"}, {"nside": 100}, {"nside": 2**20}])
def test_bad_settings_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        SkySimulation(**options)
