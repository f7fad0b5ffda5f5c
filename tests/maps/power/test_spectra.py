import subprocess
from dataclasses import replace
from shutil import which

import numpy as np
import pytest

from skysieve.core.errors import InputError
from skysieve.maps.data.channels import Beam
from skysieve.maps.outputs.power import read_power, write_power
from skysieve.maps.pixels.geometry import Flat, Sphere
from skysieve.maps.power.spectra import Estimates, power_spectra
from skysieve.maps.power.window import make_window
from skysieve.maps.simulate.fields import white_modes

SPHERE = Sphere(32)
PLACES = SPHERE.positions(np.arange(SPHERE.size))
MASK = np.abs(PLACES[:, 2] + 0.2 * PLACES[:, 0] * PLACES[:, 1]) > 0.25
PATCH, AROUND = Flat((64, 64), (0.002, 0.002)), Flat((96, 96), (0.002, 0.002))
ELL = np.arange(3000)
# The covariance of T, E and B is ROOT ROOT' at every multipole.
ROOT = np.array([[3.0, 0, 0], [0.5, 1.0, 0], [0.05, 0.04, 0.1]])
PAIRS = {"": (0, 0), "_ee": (1, 1), "_bb": (2, 2), "_te": (0, 1), "_tb": (0, 2), "_eb": (1, 2)}


def maps_of(grid, coefficients):
    """[stokes, 1, pixel]. A patch is cut from a larger one, so that its edges do not meet."""
    whole = AROUND if grid is PATCH else grid
    maps = np.r_[whole.synthesise(coefficients[:1]), whole.synthesise(coefficients[1:], spin=2)]
    if grid is PATCH:
        maps = maps.reshape(3, 96, 96)[:, :64, :64]
    return maps.reshape(3, 1, -1)


def draw(grid, rng, root=ROOT, beam=None, noise=0.01, splits=False):
    whole = AROUND if grid is PATCH else grid
    beam = np.ones(whole.lmax + 1) if beam is None else beam[: whole.lmax + 1]
    sky = whole.modes().scale(root @ white_modes(whole, rng, 3), beam * (ELL[: len(beam)] > 1))

    def seen():
        maps = maps_of(grid, sky + noise**0.5 * white_modes(whole, rng, 3))
        return Estimates(
            ("cmb",), "IQU", beam[None], np.full((3, len(beam), 1, 1), noise), None, maps
        )

    return replace(seen(), noise=None, splits=(seen(), seen())) if splits else seen()


@pytest.mark.parametrize(
    ("grid", "mask", "purify", "splits"),
    [
        (SPHERE, None, True, False),
        (SPHERE, MASK, True, False),
        (SPHERE, MASK, False, False),
        (SPHERE, MASK, True, True),
        (PATCH, None, True, False),
    ],
    ids=["whole", "pure", "impure", "splits", "patch"],
)
def test_all_six_spectra_are_unbiased_with_honest_errors(grid, mask, purify, splits):
    rng, draws = np.random.default_rng(0), 50
    edges = (12, 24, 36, 48, 60) if grid is SPHERE else (200, 400, 600, 800, 1000)
    window = make_window(grid, mask, bins=edges, polarised=True, purify=purify)
    beam = Beam(120 if grid is SPHERE else 7)(ELL)
    tables = [
        power_spectra(window, draw(grid, rng, beam=beam, splits=splits)).table for _ in range(draws)
    ]
    for suffix, pair in PAIRS.items():
        values, errors = (
            np.array([t[f"cmb{suffix}{end}"] for t in tables]) for end in ("", "_error")
        )
        scatter = values.std(axis=0)
        assert np.all(
            np.abs(values.mean(axis=0) - (ROOT @ ROOT.T)[pair]) < 3.7 * scatter / draws**0.5
        )
        # E modes that leak across a sharp edge are not the even field that the errors assume.
        slack = 1.25 if purify or "b" not in suffix else 1.5
        assert 1 / slack < np.mean(errors.mean(axis=0) / scatter) < slack


@pytest.mark.parametrize(("grid", "mask"), [(SPHERE, MASK), (PATCH, None)], ids=["sphere", "patch"])
def test_purification_keeps_e_modes_out_of_bb(grid, mask):
    whole = AROUND if grid is PATCH else grid
    beam = Beam(200 if grid is SPHERE else 14)(ELL)
    only_e = draw(grid, np.random.default_rng(1), np.diag([0, 1.0, 0]), beam, noise=0)
    leaks = []
    for purify in (True, False):
        window = make_window(grid, mask, polarised=True, purify=purify)
        e, b = window.analyse(only_e.maps)[1:, 0]
        low = (grid.modes(window.lmax).ell > whole.lmax // 12) & (np.abs(e) > 0)
        leaks.append(np.sum(np.abs(b[low]) ** 2) / np.sum(np.abs(e[low]) ** 2))
    assert leaks[0] < leaks[1] / 100


def test_windows_give_the_expectation_of_a_steep_spectrum():
    rng, window = np.random.default_rng(2), make_window(SPHERE, MASK, bins=(4, 30, 60))
    spectrum = np.r_[0, 0, 1 / np.arange(2, 65) ** 2]
    found = []
    for _ in range(150):
        sky = SPHERE.modes().scale(white_modes(SPHERE, rng), spectrum**0.5)[None]
        power = power_spectra(window, Estimates(("cmb",), "I", np.ones((1, 65)), None, sky))
        found.append([power.table["cmb"], power.table["cmb_error"]])
    (mean, error), scatter = np.mean(found, axis=0), np.std(found, axis=0)[0]
    assert np.all(np.abs(mean - power.windows["cmb"][:, :65] @ spectrum) < 3.5 * scatter / 150**0.5)
    np.testing.assert_allclose(error, scatter, rtol=0.25)
    np.testing.assert_allclose(power.windows["cmb"].sum(axis=1), 1, atol=1e-3)


def test_masked_values_offsets_and_dipoles_change_nothing():
    window, clean = (
        make_window(SPHERE, MASK, polarised=True),
        draw(SPHERE, np.random.default_rng(3)),
    )
    spoilt = np.where(MASK, clean.maps, np.where(PLACES[:, 0] > 0, np.nan, 1e30))
    spoilt[0] += 500 + PLACES @ [100, -200, 300]
    first, second = (
        power_spectra(window, replace(clean, maps=m)).table for m in (clean.maps, spoilt)
    )
    for name in first.colnames:
        np.testing.assert_allclose(second[name], first[name], rtol=1e-3, atol=1e-5)


def test_errors_include_the_change_that_the_parameters_could_make():
    window, shared = make_window(SPHERE, bins=30), np.array([[1, 0], [20, 5.0]])
    sources = shared @ white_modes(SPHERE, np.random.default_rng(4), 2)
    leak = np.array([[0, 0.002], [0, 0]])

    def measure(coefficients, leakage=None):
        estimates = Estimates(
            ("a", "b"), "I", np.ones((2, 65)), None, coefficients[None], None, leakage
        )
        return power_spectra(window, estimates).table

    plain, moved = measure(sources), measure(sources + leak @ sources)
    wider = measure(sources, np.broadcast_to(leak, (1, 1, 65, 2, 2)))
    added = np.sqrt(wider["a_error"] ** 2 - plain["a_error"] ** 2)
    np.testing.assert_allclose(added, moved["a"] - plain["a"], rtol=0.05)
    np.testing.assert_array_equal(wider["b_error"], plain["b_error"])


def test_bands_beyond_the_beam_are_blank():
    estimates = draw(SPHERE, np.random.default_rng(5), beam=Beam(600)(ELL), noise=0)
    table = power_spectra(make_window(SPHERE, MASK, bins=10), estimates).table
    np.testing.assert_array_equal(np.isnan(table["cmb"]), Beam(600)(table["ell_max"]) < 1e-3)
    assert np.isnan(table["cmb_error"][-1])


def test_files_give_back_everything(tmp_path):
    window = make_window(SPHERE, MASK, polarised=True)
    power = power_spectra(window, draw(SPHERE, np.random.default_rng(6)))
    write_power(power, tmp_path)
    stored = read_power(tmp_path)
    assert np.all(stored.table == power.table)
    assert stored.table.meta == power.table.meta
    assert stored.table["ell_min"].dtype.kind == "i"
    np.testing.assert_equal(stored.windows, power.windows)
    np.testing.assert_equal(stored.covariances, power.covariances)
    if which("fitsverify"):
        subprocess.run(["fitsverify", "-q", tmp_path / "power_windows.fits"], check=True)
    (tmp_path / "power.ecsv").unlink()
    with pytest.raises(InputError, match="missing or damaged"):
        read_power(tmp_path)


def test_uneven_noise_biases_no_pure_b_and_widens_the_errors():
    rng, window = np.random.default_rng(7), make_window(SPHERE, MASK, polarised=True, bins=12)
    variance = 1 + 8 * np.exp(-((PLACES[:, 2] / 0.45) ** 2))  # noisiest under the taper
    level = np.average(variance, weights=window.weights**2) * SPHERE.pixel_area
    noise, patterns = np.full((2, 200, 1, 1), level), {("cmb", True): variance}
    found = []
    for _ in range(60):
        maps = rng.standard_normal((2, 1, SPHERE.size)) * variance**0.5
        estimates = Estimates(
            ("cmb",), "QU", np.ones((1, 200)), noise, maps=maps, variance=patterns
        )
        columns = power_spectra(window, estimates).columns
        found.append([columns["cmb_bb"], columns["cmb_bb_error"]])
    (mean, error), scatter = np.mean(found, axis=0), np.std(found, axis=0)[0]
    assert np.all(np.abs(mean) < 3.5 * scatter / 60**0.5)
    assert np.mean(error / scatter) == pytest.approx(1, abs=0.2)
