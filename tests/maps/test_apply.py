"""Stored filters on simulations."""

import numpy as np
import pytest

import skysieve


@pytest.mark.parametrize(
    "options", [{"pixels": 32}, {"preset": "planck", "nside": 8, "stokes": "IQU"}]
)
def test_bare_arrays_give_the_maps_and_their_spectra_with_the_noise_left_in(options, tmp_path):
    simulation = skysieve.simulate_maps(**options)
    result = skysieve.separate_maps(simulation.write(tmp_path / "sky", report=False) / "run.toml")
    shape = (-1, *result.grid.shape)
    arrays = [
        c.values.reshape(shape) / c.band.rj_per_cmb for c in simulation.sky.observe().channels
    ]
    applied = skysieve.apply_filters(result, np.array(arrays), unit="uK_CMB")
    np.testing.assert_allclose(applied.maps["cmb"], result.maps["cmb"], atol=0.05)
    stored = skysieve.read_result(applied.write(tmp_path / "applied", report=False))
    table = result.power.table
    np.testing.assert_allclose(
        stored.power.table["dust"], table["dust"] + table["dust_noise"], rtol=0.02
    )
    with pytest.raises(skysieve.InputError, match="in this order"):
        skysieve.apply_filters(result, arrays[1:], unit="uK_RJ")
    with pytest.raises(skysieve.InputError, match="only for bare arrays"):
        skysieve.apply_filters(result, tmp_path / "sky/run.toml", unit="uK_RJ")


def test_a_component_that_is_left_out_is_named(tmp_path):
    sky = skysieve.simulate_maps(preset="litebird", nside=8).write(tmp_path / "sky", report=False)
    result = skysieve.separate_maps(sky / "run.toml", ["cmb", "synchrotron", "dust", "free_free"])
    assert any(note.endswith("left out of Q and U: free_free.") for note in result.summary["notes"])
