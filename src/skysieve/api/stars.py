"""Spectra from a crowded cube."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skysieve.api.result import Result, call, produce, used
from skysieve.core.errors import InputError
from skysieve.core.journal import Journal
from skysieve.core.settings import make_settings
from skysieve.core.summary import Summary, make_summary
from skysieve.report.page import Listing, Page
from skysieve.stars.combine import exposures
from skysieve.stars.outputs import convert
from skysieve.stars.outputs.export import INDEX_NAME, Style, export_spectra
from skysieve.stars.outputs.result import Spectra, star_rows, write_spectra
from skysieve.stars.settings import StarSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class StarResult(Spectra, Result):
    """The fields of `Spectra`, with files, figures and conversions. A star is named by its id."""

    to_spectrum = convert.to_spectrum
    to_nddata = convert.to_nddata
    to_table = convert.to_table
    wcs = property(convert.sky_wcs)

    def write_files(self, folder: Path) -> None:
        write_spectra(self, folder)

    def page(self) -> Page:
        from skysieve.report.star_page import page

        return page(self)

    def plot_spectrum(self, id: object) -> Figure:
        from skysieve.report.star_figures import spectrum_figure

        return spectrum_figure(self, star_rows(self, [id])[0])

    def export(
        self,
        out: str | Path,
        *,
        style: Style = "pampelmuse",
        ids: Sequence[object] = (),
        min_snr: float | None = None,
        overwrite: bool = False,
    ) -> Path:
        """Write one file a star, as `skysieve export` does."""

        def job(journal: Journal, folder: Path) -> Result:
            return run_export(used(self), style, ids, min_snr, journal, folder)

        produce(job, out, Journal(), overwrite=overwrite, report=True)
        return Path(out)

    def __repr__(self) -> str:
        stars, planes = self.flux.shape
        return f"<StarResult: {stars:,} stars, {planes:,} planes, trusted={self.trusted}>"


def extract_spectra(
    cube: Any,
    catalog: Any = None,
    *,
    threads: int | None = None,
    progress: bool = False,
    out: str | Path | None = None,
    overwrite: bool = False,
    cubes: bool = False,
    **options: Any,
) -> StarResult:
    """A spectrum with errors for each star that can be resolved.

    `cube` is a path, an HDUList or an NDData. `catalog` is a path or a table; with none, the stars
    are found in the cube. `options` are the fields of `StarSettings`. With `out`, the result is
    also written there; `cubes` then adds the model and residual cubes, which are never in memory.
    """
    settings = make_settings(StarSettings, options)
    if cubes and out is None:
        raise InputError("cubes", "they have no folder to go to", "Give out too")
    job = partial(run_stars, cube, catalog, settings, cubes)
    if out is None:
        return call(job, threads, progress)
    return call(partial(produce, job, out, overwrite=overwrite, report=True), threads, progress)


def combine_spectra(
    results: Sequence[Spectra | str | Path], *, threads: int | None = None, progress: bool = False
) -> StarResult:
    """Merge extractions of one field, given as results or as their folders, star by star."""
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
    listed = [results] if isinstance(results, str | Path | Spectra) else results
    return StarResult._adopt(exposures.combine_spectra(list(map(used, listed)), journal))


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
