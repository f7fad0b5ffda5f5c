from map_files import healpix, noise, run_file

from skysieve.maps.inputs.describe import describe_maps, starter_run
from skysieve.maps.inputs.load import load_inputs


def test_a_run_file_is_described(tmp_path):
    found = describe_maps(
        run_file(tmp_path, tables="[dust]\nbeta = 1.5", channel='noise_rms = "2 mK"')
    )
    assert not found.problems
    assert found.sections["Model"]["dust.beta"] == "fixed at 1.5"
    assert found.sections[f"4. {tmp_path / '353.fits'}"]["noise"] == "2000 uK_RJ a pixel"


def test_what_is_missing_does_not_hide_the_rest(tmp_path):
    found = describe_maps(healpix(tmp_path / "a.fits", {"Q": noise(), "U": noise()}, "", nest=True))
    (facts,) = found.sections.values()
    assert (facts["unit"], facts["frequency"]) == ("not known",) * 2
    assert (facts["ordering"], facts["layers"]) == ("NESTED", "Q, U")
    assert len(found.problems) == 2


def test_the_starter_file_runs_once_its_gaps_are_filled(tmp_path):
    names = ['sky "a" é.fits', "sky_30GHz.fits", "sky_353GHz.fits", "mask.fits"]
    paths = [healpix(tmp_path / name, {"T": noise()}) for name in names]
    (tmp_path / "runs").mkdir()
    text = starter_run(paths, tmp_path / "runs")
    assert text.count("NEEDED") == 1
    (tmp_path / "runs/run.toml").write_text(text.replace("# frequency", "frequency"), "utf-8")
    found, model, _ = load_inputs(tmp_path / "runs/run.toml")
    assert list(model.frequencies) == [100, 30, 353]
    assert found.mask is not None
