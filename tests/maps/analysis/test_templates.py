"""A map that the user has of one foreground alone."""

from dataclasses import replace

import numpy as np
import pytest
from map_scenes import rms, sky

import skysieve
from skysieve.maps.model import emission
from skysieve.maps.simulate.fields import power_law_field

COMPONENTS = ["cmb", "synchrotron", "free_free", "dust"]


def with_free_free(preset="planck", **options):
    """The channels, a template that is 1.6 times too bright, and the truth at 100 GHz."""
    simulated, rng = sky(preset, nside=16, noise=30, **options), np.random.default_rng(0)
    truth = 3 * np.exp(0.7 * power_law_field(simulated.grid, -2.5, rng))

    def seen(ghz):
        return truth * emission.free_free(ghz, 7000) / emission.free_free(100, 7000)

    channels = []
    for own in simulated.observe().channels:
        values, ghz = own.values.copy(), own.band.frequency
        values[0] += seen(ghz)
        noise = [f"{np.sqrt(variance.item())} uK_RJ" for variance in own.variance]
        channel = skysieve.Channel(values, f"{ghz} GHz", "uK_RJ", noise_rms=noise[0])
        channels.append(replace(channel, polarisation_noise_rms=noise[-1]))
    traced = 1.6 * seen(30) + rng.normal(0, 2, truth.size)
    return channels, skysieve.Channel(traced, "30 GHz", "uK_RJ", template_of="free-free"), truth


def test_a_template_keeps_its_component_apart_and_its_scale_is_fitted(tmp_path):
    channels, template, truth = with_free_free()
    plain = skysieve.separate_maps(channels, COMPONENTS)
    result = skysieve.separate_maps([*channels, replace(template, noise_rms="2 uK_RJ")], COMPONENTS)
    scale = result.parameters["free_free.template_scale"]
    assert result.trusted and abs(scale.value - 1.6) < 3 * scale.error < 0.5
    before, after = (each.maps["free_free"] - truth for each in (plain, result))
    assert after.std() < 0.2 * before.std()
    assert 0.5 < rms((after - after.mean()) / result.errors["free_free"]) < 1.5
    estimated = skysieve.separate_maps([*channels, template], COMPONENTS)
    assert (estimated.maps["free_free"] - truth).std() < 0.2 * before.std()
    stored = result.write(tmp_path / "out")
    applied = skysieve.apply_filters(stored, [template, *channels])
    np.testing.assert_allclose(applied.maps["cmb"], result.maps["cmb"], atol=0.01)


def test_a_template_of_intensity_adds_its_component_and_plays_no_part_in_q_and_u():
    channels, template, _ = with_free_free(stokes="IQU")
    result = skysieve.separate_maps([*channels, template], stokes="IQU")
    assert [name for name in result.fitted if "scale" in name] == ["free_free.template_scale"]
    dust = replace(template, map=sky("planck", nside=16).sources[0, 2], template_of="dust")
    result = skysieve.separate_maps([*channels, replace(dust, frequency="100 GHz")], stokes="IQU")
    assert [name for name in result.fitted if "scale" in name] == ["dust.template_scale"]


@pytest.mark.parametrize(
    ("names", "cause"), [(["cmb"], "not one of its foregrounds"), (["dust"] * 2, "two templates")]
)
def test_a_template_must_name_a_foreground_of_its_own(names, cause):
    channels, template, _ = with_free_free()
    with pytest.raises(skysieve.InputError, match=cause):
        skysieve.separate_maps([*channels, *(replace(template, template_of=n) for n in names)])
