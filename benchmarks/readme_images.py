"""Draw the README's two pictures from observed data: python -m benchmarks.readme_images"""

import runpy
import tempfile
from pathlib import Path

import healpy
import numpy as np
from matplotlib.figure import Figure

import skysieve
from benchmarks.referee import SHARED
from skysieve.report.projections import Mollweide
from skysieve.report.star_figures import stretch

IMAGES = Path(__file__).parents[1] / "docs" / "images"


def stars() -> Figure:
    """The referee's cut-out of a MUSE image of the bulge, and what the fit leaves of it."""
    with tempfile.TemporaryDirectory() as name:
        runpy.run_path(str(SHARED / "referee" / "real.py"))["make"]("bulge", folder := Path(name))
        result = skysieve.extract_spectra(folder / "cube.fits", folder / "catalog.csv")
    figure, seen = Figure((6.4, 3.6), layout="constrained"), result.images["data"]
    left = seen - result.images["model"] + np.nanmedian(seen)
    titles = "MUSE, Galactic bulge", "less the fitted model"
    for axis, shown, title in zip(figure.subplots(1, 2), (seen, left), titles, strict=True):
        axis.imshow(shown, origin="lower", cmap="inferno", norm=stretch(seen))
        axis.set(title=title, xticks=[], yticks=[])
    return figure


def maps() -> Figure:
    """WMAP's K band, and three of the components of eight observed maps."""
    result = skysieve.separate_maps(SHARED / "data/wmap/run-full.toml")
    band = healpy.read_map(SHARED / "data/wmap/wmap_band_smth_imap_r7_9yr_K_v5.fits")
    skies = {"WMAP, 23 GHz": band, "CMB": result.maps["cmb"]}
    skies |= {name: result.wiener[name] for name in ("synchrotron", "dust")}
    inside, towards = Mollweide().directions(*np.meshgrid(*np.ogrid[-1:1:600j, -0.5:0.5:300j]))
    figure = Figure((6.4, 3.6), layout="constrained")
    for axis, (title, sky) in zip(figure.subplots(2, 2).flat, skies.items(), strict=True):
        picture, sky = np.full(inside.shape, np.nan), np.ravel(sky)
        picture[inside] = sky[healpy.vec2pix(healpy.get_nside(sky), *towards.T)]
        if title == "CMB":
            axis.imshow(picture, origin="lower", cmap="RdBu_r", vmin=-300, vmax=300)
        else:
            axis.imshow(picture, origin="lower", cmap="inferno", norm=stretch(picture))
        axis.set_title(title)
        axis.set_axis_off()
    return figure


if __name__ == "__main__":
    for draw in (stars, maps):
        draw().savefig(IMAGES / f"{draw.__name__}.png", dpi=100)
