"""Index maps that the user has."""

import numpy as np
import pytest

import skysieve


@pytest.mark.filterwarnings("ignore::skysieve.UntrustedWarning")
@pytest.mark.parametrize(
    "options", [{"preset": "planck", "nside": 16, "noise": 10}, {"pixels": 64}]
)
def test_the_true_index_maps_make_the_model_fit(options, tmp_path):
    simulation = skysieve.simulate_maps(index_spread=0.1, **options)
    sky, folder = simulation.sky, simulation.write(tmp_path / "sky", report=False)
    run = folder / "run.toml"
    run.write_text("".join(s for s in run.read_text().splitlines(True) if "patch_nside" not in s))
    maps = [own.reshape(sky.grid.shape) for own in sky.indices.T]
    names = ("synchrotron", "dust")
    given = [
        skysieve.component(n).vary("beta", map=own) for n, own in zip(names, maps, strict=True)
    ]
    plain, result = (skysieve.separate_maps(run, ["cmb", *each]) for each in (names, given))
    before, after = (np.std(each.maps["cmb"] - sky.sources[:, 0]) for each in (plain, result))
    assert after < before
    assert result.trusted
    assert result.summary["quality"]["I"]["reduced_chi2"] == pytest.approx(1, abs=0.15)
    assert plain.summary["quality"]["I"]["reduced_chi2"] > 1.5
    assert result.parameters["dust.beta"].value == pytest.approx(maps[1].mean(), abs=1e-4)
    applied = skysieve.apply_filters(result, run)
    np.testing.assert_allclose(applied.maps["cmb"], result.maps["cmb"], atol=0.05)

    wrong = skysieve.component("synchrotron").vary("beta", map=-maps[0])
    with pytest.raises(skysieve.InputError, match="Check their sign"):
        skysieve.separate_maps(run, ["cmb", wrong, "dust"])
