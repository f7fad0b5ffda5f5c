"""The reports, in a real browser, against the values in the result's files."""

import re
from dataclasses import replace

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS

import skysieve
from skysieve.api.result import write_report
from skysieve.report import batch_page, explorer
from skysieve.stars.model.flags import PLANE_FLAGS, REASONS, STAR_FLAGS, PlaneFlag, StarFlag

HOSTILE = '</script><img src=x onerror="document.title=1">$\\frac$ \u661f'
NUMBER = r"-?\d[\d.]*(?:e[-+]\d+)?"


@pytest.fixture(scope="module")
def folder(star_result, tmp_path_factory):
    """With a gap, a flagged plane, a flagged star and a merged one."""
    flux, error, dq = (own.copy() for own in (star_result.flux, star_result.error, star_result.dq))
    flux[:, 5], error[:, 5], dq[:, 5] = np.nan, np.nan, PlaneFlag.NO_DATA
    dq[:, 30] = PlaneFlag.OUTLIER
    stars = star_result.stars.copy()
    stars["flags"] |= StarFlag.MOVED.value
    skipped = stars["id", "x", "y", "ra", "dec", "mag"][:1]
    skipped["id"], skipped["reason"], skipped["merged_into"] = 9001, "merged", str(stars["id"][3])
    result = replace(star_result, flux=flux, error=error, dq=dq, stars=stars, skipped=skipped)
    return result.write(tmp_path_factory.mktemp("report") / "out")


@pytest.fixture(scope="module")
def file(folder):
    with fits.open(folder / "spectra.fits", memmap=False) as hdus:
        hdus.readall()
        yield hdus


def chosen(page, star):
    page.wait_for_function("(id) => byId('chosen').textContent === `Star ${id}`", arg=str(star))


def at(page, plot, x, y):
    """Where a point of a plot is in the window."""
    return page.evaluate(
        f"""async ([x, y]) => {{
            const view = await {plot}.view;
            await view.ready;
            const box = view.canvas_view.el.getBoundingClientRect(), frame = view.frame;
            return [box.x + frame.x_scale.compute(x), box.y + frame.y_scale.compute(y)];
        }}""",
        [float(x), float(y)],
    )


def limits(page, plot, axis="x"):
    return np.array(page.evaluate(f"(({{start, end}}) => [start, end])({plot}.plot.{axis}_range)"))


def drawn(page, glyph, axis="y"):
    return np.array(page.evaluate(f"[...{glyph}.data_source.data.{axis}]"), float)


def drawn_spectrum(page):
    """Flux and error, from the line and the band that the plot holds."""
    x, flux = drawn(page, "spectrum.line", "x")[::2], drawn(page, "spectrum.line")[::2]
    band_x, band_y = (drawn(page, "spectrum.band", axis) for axis in "xy")
    error = np.full(len(x), np.nan)
    ends = np.flatnonzero(np.isnan(band_x))
    for start, end in zip(np.r_[0, ends + 1], ends, strict=False):
        top, bottom = np.split(band_y[start:end], 2)
        planes = np.searchsorted(x, band_x[start : start + len(top) : 2])
        error[planes] = (top - bottom[::-1])[::2] / 2
    return flux, error


def assert_true_to_the_error(page, flux, error, *, sigmas, share):
    shown_flux, shown_error = drawn_spectrum(page)
    np.testing.assert_allclose(shown_error, error, rtol=share)
    np.testing.assert_allclose(shown_flux / error, flux / error, atol=sigmas, rtol=1e-6)


def numbers(text):
    return [float(word) for word in re.findall(NUMBER, text)]


def test_the_field_the_list_and_the_spectrum_follow_the_mouse(show, folder, file):
    page, stars = show(folder), Table(file["STARS"].data)
    assert page.inner_text("#verdict").startswith("This result can be trusted")
    for part in ("#field", "#spectrum", "#stars tbody tr"):
        box = page.locator(part).first.bounding_box()
        assert box["y"] + box["height"] < 800

    row = int(np.argmin(stars["snr"]))
    star = stars[row]
    page.mouse.click(*at(page, "field", star["x"], star["y"]))
    chosen(page, star["id"])
    assert page.inner_text("#stars tr[aria-current=true] td") == str(star["id"])
    flux, error = (file[name].data[row] for name in ("FLUX", "ERR"))
    assert_true_to_the_error(page, flux, error, sigmas=0.002, share=0.0005)
    about = page.inner_text("#about")
    assert STAR_FLAGS[StarFlag.MOVED] in about
    assert PLANE_FLAGS[PlaneFlag.OUTLIER] in about
    place = SkyCoord(*re.search(r"RA (\S+), Dec (\S+)", about).groups(), unit=("hour", "deg"))
    assert place.separation(SkyCoord(star["ra"], star["dec"], unit="deg")).arcsec < 0.01

    wavelength = skysieve.read_result(folder).wavelength
    level = limits(page, "spectrum", "y").mean()
    page.mouse.move(*at(page, "spectrum", wavelength[29], level))
    page.mouse.down()
    page.mouse.move(*at(page, "spectrum", wavelength[33], level), steps=3)
    page.mouse.up()
    page.wait_for_function("span(spectrum.plot.x_range) < 1000")
    np.testing.assert_allclose(limits(page, "spectrum"), wavelength[[29, 33]], atol=15)
    low, high = limits(page, "spectrum", "y")
    assert low < flux[30:33].min() < flux[30:33].max() < high
    assert high - low < 1.4 * (np.ptp(flux[29:34]) + 2 * error[29:34].max())
    page.mouse.move(*at(page, "spectrum", wavelength[30], (low + high) / 2))
    readout = page.inner_text("#spectrum-readout")
    expected = wavelength[30], 30, flux[30], error[30]
    np.testing.assert_allclose(numbers(readout), expected, rtol=0.006)
    assert PLANE_FLAGS[PlaneFlag.OUTLIER] in readout
    marks = drawn(page, "spectrum.looks[2].marks", "x")
    np.testing.assert_allclose(marks, wavelength[file["DQ"].data[row] & PlaneFlag.OUTLIER > 0])

    page.check("#compare")
    page.wait_for_function("spectrum.other.data_source.data.y.length")
    [other] = np.flatnonzero(stars["id"] == int(star["blend_id"]))
    miss = drawn(page, "spectrum.other")[::2] - file["FLUX"].data[other]
    assert np.nanmax(np.abs(miss) / file["ERR"].data[other]) < 0.003
    page.mouse.click(*at(page, "spectrum", wavelength[30], limits(page, "spectrum", "y").mean()))
    page.keyboard.press("ArrowRight")  # the click gave the plot the keys
    assert "(plane 31)" in page.inner_text("#spectrum-readout")
    np.testing.assert_allclose(limits(page, "spectrum"), wavelength[[29, 33]], atol=15)
    assert drawn(page, "field.rival", "x") == pytest.approx([stars["x"][other]])

    for _ in range(2):
        page.click("#stars th:has-text('magnitude')")
    page.click("#stars tbody tr:nth-child(2)")
    star = stars[np.argsort(stars["mag"])[-2]]
    chosen(page, star["id"])
    assert drawn(page, "field.ring") == pytest.approx([star["y"]])

    page.mouse.move(*at(page, "field", 12, 25))
    readout = page.inner_text("#field-readout")
    expected = [file[f"WHITE_{name}"].data[25, 12] for name in ("DATA", "MODEL", "RESIDUAL")]
    np.testing.assert_allclose(numbers(readout.splitlines()[1])[:3], expected, rtol=1e-3)
    place = SkyCoord(*re.search(r"RA (\S+), Dec (\S+)", readout).groups(), unit=("hour", "deg"))
    truth = SkyCoord(*WCS(file["WHITE_DATA"].header).wcs_pix2world(12, 25, 0), unit="deg")
    assert place.separation(truth).arcsec < 0.01
    page.check("input[value=residual]")
    image = page.evaluate("[...field.plot.renderers[0].data_source.data.image[0]]")
    shown = np.sinh(image) * page.evaluate("data.field.residualStretch.width")
    np.testing.assert_allclose(shown.reshape(40, 40), file["WHITE_RESIDUAL"].data, rtol=1e-4)
    page.mouse.move(*at(page, "field", 12, 25))
    page.mouse.wheel(0, -300)
    page.wait_for_function("span(field.plot.y_range) < 35")


def test_it_all_works_by_keyboard(show, folder, file):
    stars = Table(file["STARS"].data)
    ranked = stars[np.argsort(-stars["snr"])]
    page = show(folder, f"#star={ranked['id'][4]}")
    chosen(page, ranked["id"][4])
    page.focus("#stars tbody tr")
    for key, rank in (("Enter", 0), ("Tab Enter", 1), ("PageDown", 9), ("ArrowUp ArrowUp", 7)):
        for each in key.split():
            page.keyboard.press(each)
        chosen(page, ranked["id"][rank])
        assert page.inner_text("#stars tr:focus td") == str(ranked["id"][rank])

    page.focus("#search")
    page.keyboard.type("1")
    assert page.inner_text("#stars tbody td") == "1"
    for part in ("#previous", "#next", "#stars th button"):
        page.keyboard.press("Tab")
        assert page.locator(f"{part}:focus").count() == 1
    page.fill("#search", "9001")
    page.keyboard.press("Enter")
    chosen(page, 9001)
    assert REASONS["merged"] in page.inner_text("#absent")
    assert not page.is_visible("#spectrum")
    page.press("#absent button", "Enter")
    chosen(page, stars["id"][3])

    right = stars["x"][3] < 20
    page.press("#field", "ArrowRight" if right else "ArrowLeft")
    assert (drawn(page, "field.ring", "x")[0] > stars["x"][3]) == right
    whole = limits(page, "field")
    page.press("#field", "+")
    assert np.ptp(limits(page, "field")) == pytest.approx(np.ptp(whole) / 2)
    page.press("#field", "0")
    assert limits(page, "field") == pytest.approx(whole)

    page.press("#spectrum", "ArrowRight")
    first = numbers(page.inner_text("#spectrum-readout"))[1]
    page.press("#spectrum", "ArrowRight")
    wavelength, plane = numbers(page.inner_text("#spectrum-readout"))[:2]
    assert plane == first + 1
    for _ in range(12):
        page.keyboard.press("+")
    centres = skysieve.read_result(folder).wavelength
    expected = wavelength + np.array([-1.5, 1.5]) * (centres[1] - centres[0])
    assert limits(page, "spectrum") == pytest.approx(expected, abs=0.01)


def resized(result, flux, error):
    """A result with other spectra, whose stars and planes repeat those of `result`."""
    stars, planes = (np.arange(n) % own for n, own in zip(flux.shape, (20, 48), strict=True))
    table = result.stars[stars]
    table["id"] = [f"{HOSTILE}{row}" for row in range(len(stars))]
    return replace(
        result,
        stars=table,
        flux=flux,
        error=error,
        dq=np.zeros(flux.shape, "u1"),
        wavelength=np.linspace(4750, 9350, len(planes)),
        scale_error=result.scale_error[planes],
        psf=result.psf[planes],
        calibration=result.calibration[planes],
        summary=result.summary | {"warnings": [HOSTILE], "inputs": [HOSTILE]},
    )


def test_five_thousand_stars_keep_every_plane_in_25_mb(show, star_result, tmp_path):
    random = np.random.default_rng(0)
    level = 10 ** random.uniform(0, 2.3, (5000, 1)).astype("f4")
    error = np.sqrt(1 + level / 30) * (1 + 3 * random.random(3681, "f4") ** 40)
    flux = level + error * random.standard_normal((5000, 3681), "f4")
    write_report(tmp_path, replace(resized(star_result, flux, error).page(), plots=()))
    assert (tmp_path / "report.html").stat().st_size < 24e6
    page = show(tmp_path)
    assert "Every plane is drawn" in page.inner_text("#precision")
    page.fill("#search", "\u661f4999")
    page.keyboard.press("Enter")
    chosen(page, f"{HOSTILE}4999")
    assert_true_to_the_error(page, flux[4999], error[4999], sigmas=0.26, share=0.032)
    assert HOSTILE in page.inner_text("#verdict")
    assert page.title() != "1"


def test_a_result_too_large_for_a_page_is_binned_and_says_so(
    show, star_result, tmp_path, monkeypatch
):
    for name, value in {"PAGE_BYTES": 0, "LEAST_SPECTRA_BYTES": 9000, "MOST_SPAXELS": 400}.items():
        monkeypatch.setattr(explorer, name, value)
    random = np.random.default_rng(1)
    error = np.tile(random.uniform(1e-30, 2e-30, 1001).astype("f4"), (20, 1))
    flux = error * random.normal(20, 1, error.shape).astype("f4")
    flux[:, 100:151] = error[:, 100:151] = error[1] = np.nan
    write_report(tmp_path, replace(resized(star_result, flux, error).page(), plots=()))
    page = show(tmp_path)
    words = page.inner_text("#precision")
    width = int(re.search(r"the mean of (\d+) planes", words)[1])
    assert "binned by 2 \N{MULTIPLICATION SIGN} 2" in words

    def bins(values):
        padded = np.r_[values.astype(float), np.full(-len(values) % width, np.nan)]
        return np.ma.masked_invalid(padded.reshape(-1, width))

    mean = bins(flux[0]).mean(1).filled(np.nan)
    spread = (np.sqrt((bins(error[0]) ** 2).sum(1)) / bins(error[0]).count(1)).filled(np.nan)
    page.evaluate("choose(stars[0])")
    assert_true_to_the_error(page, mean, spread, sigmas=0.26, share=0.032)
    page.evaluate("choose(stars[1])")  # its errors are unknown
    shown, band = drawn_spectrum(page)
    np.testing.assert_allclose(shown, bins(flux[1]).mean(1).filled(np.nan), rtol=1e-3)
    assert np.isnan(band).all()
    page.press("#spectrum", "ArrowRight")
    assert "error unknown" in page.inner_text("#spectrum-readout")


def test_a_batch_leads_to_its_items(show, folder, tmp_path):
    name = "a #1 <b>?%41"
    (tmp_path / name).symlink_to(folder)
    outcomes = Table({"name": [name, "lost"], "outcome": ["done", "failed"]})
    summary = skysieve.read_result(folder).summary | {"kind": "batch", "trusted": False}
    write_report(tmp_path, batch_page.page(summary, outcomes, tmp_path))
    page = show(tmp_path)
    assert page.inner_text("#verdict").startswith("Not every item")
    assert page.locator("td a").all_inner_texts() == [name]
    page.click("td a")
    page.wait_for_selector("#stars tbody tr")


def test_the_report_of_a_sky_has_every_figure(show, tmp_path):
    sky = skysieve.simulate_maps(preset="planck", nside=32, index_spread=0.05).write(
        tmp_path / "sky"
    )
    run = sky / "run.toml"
    run.write_text(run.read_text().replace("frequency", f"name = '{HOSTILE}'\nfrequency", 1))
    page = show(skysieve.separate_maps(run).write(tmp_path / "out"))
    shown = {heading.get_attribute("id") for heading in page.locator("h2[id]").all()}
    assert shown >= {"components", "channels", "residuals", "laws", "contours", "correlations"}
    assert shown >= {"power", "densities", "indices", "goodness"}
    assert "dust.beta" in page.inner_text("main")
    assert page.title() != "1"
