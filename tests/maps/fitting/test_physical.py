"""The real sky, where the model lacks some of the emission."""

import numpy as np
import pytest
from optional import healpy

import skysieve
from skysieve.maps.inputs.load import as_run


def test_free_free_does_not_collapse_onto_synchrotron(shared):
    components = ["cmb", "synchrotron", "free_free", "dust"]
    result = skysieve.separate_maps(shared / "data/wmap/run.toml", components)
    index = result.parameters["synchrotron.beta"]
    assert (index.error, index.status) == (0.3, "prior")
    assert -3.31 < index.value < -2.69
    assert result.correlations["I"][1, 2] > -0.9
    assert any("collapsed" in warning for warning in result.summary["warnings"])


def test_the_full_model_has_no_ghost_and_its_spinning_dust_follows_the_template(shared):
    result = skysieve.separate_maps(shared / "data/wmap/run-full.toml")
    assert result.correlations["I"][1, 2] > 0.2  # a ghost of synchrotron in free-free cancels this
    template = healpy.read_map(shared / "data/templates/check3spinn_30p0_64.fits")
    kept = healpy.ud_grade(result.filters[0].layout.region * 1.0, 64) == 1
    found = healpy.ud_grade(result.wiener["spinning_dust"][0], 64)
    assert np.corrcoef(found[kept], template[kept])[0, 1] > 0.7


def test_the_papers_method_runs_on_its_own_patch(shared):
    run = shared / "data/wmap/run.toml"
    with pytest.raises(skysieve.InputError, match="masks the whole of the patch"):
        skysieve.separate_maps(run, patch_centre="40 0", patch_size="8 deg", patch_pixels=16)
    components = ["cmb", "synchrotron", skysieve.component("dust").fix(temperature=19.6)]
    channels = as_run(run).channels
    result = skysieve.separate_maps(channels, components, patch_centre="40 0", method="lagged")
    assert np.max(result.summary["quality"]["I"]["lags"]) == 4
    assert result.correlations["I"][1, 2] > 0.9
