"""Spectra from a crowded cube."""

from __future__ import annotations  # or `inspect.signature` would need the names put off below

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from astropy.io.fits import HDUList
from astropy.nddata import NDData
from astropy.table import Table
from astropy.units import Quantity
from numpy.typing import ArrayLike

from skysieve.api.keywords import options_of, public
from skysieve.api.result import Result, call, produce, used
from skysieve.core.errors import InputError
from skysieve.core.journal import Journal
from skysieve.core.settings import convert as convert_value
from skysieve.core.summary import Summary, make_summary
from skysieve.report.page import Listing, Page
from skysieve.stars.combine import exposures
from skysieve.stars.outputs import convert
from skysieve.stars.outputs.export import INDEX_NAME, Style, export_spectra
from skysieve.stars.outputs.psf_images import psf_image
from skysieve.stars.outputs.result import Spectra, star_rows, write_spectra
from skysieve.stars.settings import Method, PsfChoice, StarSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class StarResult(Spectra, Result):
    """Spectra, from `extract_spectra`, `combine_spectra` or `read_result`.

    A star is named by its id. Positions are zero-based pixels of the cube.

    Examples
    --------
    >>> result = skysieve.read_result("stars")
    >>> brightest = result.stars["id"][result.stars["snr"].argmax()]
    >>> result.to_table(id=brightest).colnames[:4]
    ['wavelength', 'flux', 'uncertainty', 'dq']
    >>> result.to_nddata(id=brightest).data.shape
    (24,)
    >>> folder = result.export("spectra", ids=[brightest], style="table")
    """

    to_spectrum = convert.to_spectrum
    to_nddata = convert.to_nddata
    to_table = convert.to_table
    psf_image = psf_image
    wcs = property(convert.sky_wcs)

    def write_files(self, folder: Path) -> None:
        write_spectra(self, folder)

    def page(self) -> Page:
        from skysieve.report.star_page import page

        return page(self)

    def plot_spectrum(self, id: object) -> Figure:
        """A Matplotlib figure of the flux and error of the star with this id."""
        from skysieve.report.star_figures import spectrum_figure

        return spectrum_figure(self, star_rows(self, [id])[0])

    @public()
    def export(
        self,
        out: str | Path,
        *,
        style: Style = "pampelmuse",
        ids: Sequence[object] = (),
        min_snr: float | None = None,
        overwrite: bool = False,
    ) -> Path:
        """Write one file a star, as `skysieve export` does, and return the folder.

        Parameters
        ----------
        out : path
            The folder to write.
        style : {"pampelmuse", "table"}
            As PampelMuse writes them, for spexxy; or as tables, for specutils.
        ids : list, optional
            Only these stars.
        min_snr : float, optional
            Only stars with at least this signal-to-noise.
        overwrite : bool
            Replace an earlier export in that folder.
        """

        def job(journal: Journal, folder: Path) -> Result:
            return run_export(used(self), style, ids, min_snr, journal, folder)

        produce(job, out, Journal(), overwrite=overwrite, report=True)
        return Path(out)

    def __repr__(self) -> str:
        stars, planes = self.flux.shape
        return f"<StarResult: {stars:,} stars, {planes:,} planes, trusted={self.trusted}>"


@public(StarSettings)
def extract_spectra(
    cube: str | Path | HDUList | NDData,
    catalog: str | Path | Table | None = None,
    *,
    threads: int | None = None,
    progress: bool = False,
    out: str | Path | None = None,
    overwrite: bool = False,
    cubes: bool = False,
    method: Method = "joint",
    nonnegative: bool = False,
    weighted: bool = True,
    psf: PsfChoice = "auto",
    psf_file: str | Path | ArrayLike | None = None,
    exposure_map: str | Path | ArrayLike | None = None,
    background_spacing: float | Quantity | None = None,
    mag_limit: float | None = None,
    include: Sequence[int | str] = (),
    exclude: Sequence[int | str] = (),
    find_missing: bool = True,
    refine_positions: bool = True,
    mag_column: str | None = None,
    epoch: float | None = None,
    wavelength_range: tuple[float, float] | Quantity | None = None,
    region: str | Path | ArrayLike | None = None,
    extensions: Sequence[str] = (),
    wavelength_unit: str | None = None,
    spaxel_size: float | Sequence[float] | Quantity = (),
    medium: Literal["air", "vacuum"] | None = None,
    filter: str | Path | Table | None = None,
) -> StarResult:
    """A spectrum with errors for each star of a cube that can be resolved.

    Parameters
    ----------
    cube : path, HDUList or NDData
        [plane, y, x], with a wavelength axis and, if it has them, its noise and mask.
    catalog : path or table, optional
        Columns ra and dec in degrees, or x and y in zero-based pixels of the cube; and id and mag
        if they are known. With none, the stars are found in the cube.
    threads : int, optional
        The number of cores to use. Default: all.
    progress : bool
        Print what the command would.
    out : path, optional
        Also write the result in this folder.
    overwrite : bool
        Replace an earlier result there.
    cubes : bool
        Add the cubes of `skysieve stars --cubes` to `out`. They are never held in memory.

    Returns
    -------
    StarResult
        Its `flux` and `error` are [star, plane] in the cube's unit, at `wavelength` in Angstrom.

    Raises
    ------
    InputError
        If an input or an option cannot be used.
    FitError
        If no star can be measured.

    Examples
    --------
    >>> result = skysieve.extract_spectra("field/cube.fits", "field/catalog.csv", mag_limit=20)
    >>> result.trusted, result.flux.shape[1], float(result.wavelength[0])
    (True, 24, 4750.0)
    >>> folder = result.write("stars", report=False)
    """
    settings = StarSettings(**options_of(StarSettings, locals()))
    if cubes and out is None:
        raise InputError("cubes", "they have no folder to go to", "Give out too")
    job = partial(run_stars, cube, catalog, settings, cubes)
    if out is None:
        return call(job, threads, progress)
    return call(partial(produce, job, out, overwrite=overwrite, report=True), threads, progress)


@public()
def combine_spectra(
    results: Sequence[Spectra | str | Path], *, threads: int | None = None, progress: bool = False
) -> StarResult:
    """Merge the spectra of several exposures of one field, star by star.

    Parameters
    ----------
    results : list of StarResult or path
        Two or more extractions, or their folders, made with the same catalogue.
    threads : int, optional
        The number of cores to use. Default: all.
    progress : bool
        Print what the command would.

    Returns
    -------
    StarResult
        On the first exposure's wavelengths and in its unit, with a row for each in `exposures`.

    Raises
    ------
    InputError
        If an exposure is given twice, or the exposures cannot be put on one scale and frame.

    Examples
    --------
    >>> red = skysieve.simulate_stars(size=40, planes=24, stars=20, wavelength_range=(5350, 9950))
    >>> second = skysieve.extract_spectra(red.cube, red.catalog)
    >>> skysieve.combine_spectra(["stars", second]).flux.shape[1]
    27
    """
    return call(partial(run_combine, results), threads, progress)


def run_stars(
    cube: Any,
    catalog: Any,
    settings: StarSettings,
    cubes: bool,
    journal: Journal,
    folder: Path | None = None,
) -> StarResult:
    from skysieve.stars.pipeline import extract  # reading a result needs no Numba

    return StarResult._adopt(extract(cube, catalog, settings, journal, folder if cubes else None))


def run_combine(results: Sequence[Spectra | str | Path], journal: Journal) -> StarResult:
    several = isinstance(results, Iterable) and not isinstance(results, str)
    sources = [
        used(each) if isinstance(each, Spectra) else convert_value("results", each, Path)
        for each in (results if several else [results])
    ]
    return StarResult._adopt(exposures.combine_spectra(sources, journal))


@dataclass(frozen=True)
class _Export(Result):
    summary: Summary

    def write_files(self, folder: Path) -> None:
        """They were streamed by `run_export`."""

    def page(self) -> Page:
        row = {**self.summary["quality"], "listed in": INDEX_NAME}
        return Page("Exported spectra", self.summary, [Listing("Files", [row])])


def run_export(
    spectra: Spectra,
    style: Style,
    ids: Sequence[object],
    min_snr: float | None,
    journal: Journal,
    folder: Path,
) -> Result:
    for problem in spectra.summary["problems"]:
        journal.distrust(problem)
    index = export_spectra(spectra, folder, style=style, ids=ids, min_snr=min_snr, journal=journal)
    settings = {"style": style, "ids": ids, "min_snr": min_snr}
    inputs, quality = spectra.summary["inputs"], {"files": len(index)}
    return _Export(
        make_summary("export", journal, inputs=inputs, settings=settings, quality=quality)
    )
