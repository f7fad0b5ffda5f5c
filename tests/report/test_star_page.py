"""The words and figures of an extraction's report."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from skysieve.report.page import Plot
from skysieve.report.style import new_figure


@pytest.mark.parametrize(
    ("ends", "words"),
    [
        ((0.0204, 0.137), "share an error of 2% to 14%, depending"),
        ((0.031, 0.031), "share an error of 3.1%."),
        ((np.nan, np.nan), "is unknown"),
    ],
)
def test_the_shared_error_stands_with_the_verdict(star_result, ends, words):
    result = replace(star_result, scale_error=np.linspace(*ends, 48))
    text = replace(result.page(), plots=()).overview()
    assert words in re.search(r'id="verdict".*?</div>', text, re.DOTALL)[0]
    assert ("scale_error" in result.figures) == np.isfinite(ends[0])
    if "scale_error" in result.figures:
        drawn = result.figure("scale_error").axes[0].lines[0].get_ydata()
        np.testing.assert_allclose(drawn, 100 * result.scale_error)


def test_figures_show_adaptive_optics_and_long_spaxels(star_result):
    psf, sky = star_result.psf.copy(), star_result.sky_header.copy()
    psf["beta"], psf["strehl_ratio"], psf["correction_radius"] = np.nan, 0.2, 0.4
    sky.update(CD1_1=0, CD2_2=0, CD2_1=4e-4, CD1_2=1e-4)
    result = replace(star_result, psf=psf, sky_header=sky)
    labels = {line.get_label() for axis in result.figure("psf").axes for line in axis.lines}
    assert {"Strehl ratio", "radius of the correction"} <= labels
    assert "Moffat beta" not in labels
    assert result.figure("field").axes[0].get_aspect() == pytest.approx(0.25)


def test_threads_may_draw_at_once():
    def draw(number):
        figure, (axis,) = new_figure(height=0.5)
        axis.set_axis_off()
        for power in range(8):
            axis.text(power / 8, 0, rf"$\frac{{x_{{{number}}}}}{{y^{power}}}$")
        return figure

    plots = [Plot("", "", "", partial(draw, number)) for number in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(lambda plot: plot.png, plots))) == 6
