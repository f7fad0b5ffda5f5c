"""The experiments of the two papers."""

from dataclasses import dataclass
from functools import cached_property, partial
from importlib import import_module
from inspect import signature
from pathlib import Path
from typing import Any, Literal

from skysieve.api.keywords import public
from skysieve.api.result import Result, call
from skysieve.core.ecsv import write_ecsv
from skysieve.core.journal import Journal
from skysieve.core.settings import convert, refuse_unknown
from skysieve.core.summary import Summary, make_summary
from skysieve.report.page import Page

_PAPERS = {
    "maps": ("Bedini et al.'s experiment", "maps.experiment.run", "report.bedini_figures"),
    "stars": ("The chapter's methods", "stars.experiment.run", "report.chapter_figures"),
}


@dataclass(frozen=True, eq=False)
class Reproduction(Result):
    paper: str
    experiment: Any
    summary: Summary

    @property
    def tables(self) -> dict[str, Any]:
        return dict(self.experiment.tables)

    def write_files(self, folder: Path) -> None:
        for name, table in self.tables.items():
            write_ecsv(table, folder / f"{name}.ecsv")
        for plot in self.page().plots:
            (folder / f"{plot.name}.png").write_bytes(plot.png)

    def page(self) -> Page:
        return self._page

    @cached_property
    def _page(self) -> Page:
        """Kept, so that the files and the report share each drawing."""
        title, _, module = _PAPERS[self.paper]
        figures = import_module(f"skysieve.{module}")
        return Page(
            title, self.summary, figures.listings(self.experiment), figures.plots(self.experiment)
        )


@public()
def reproduce(
    paper: Literal["maps", "stars"],
    *,
    progress: bool = False,
    seed: int | None = None,
    draws: int | None = None,
    pixels: int | None = None,
    iterations: int | None = None,
    size: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Reproduction:
    """Run a paper's experiment. It starts processes, unless `jobs` is 1.

    Parameters
    ----------
    paper : {"maps", "stars"}
        Bedini et al.'s experiment, or the comparison of the chapter's methods.
    progress : bool
        Print what the command would.
    seed : int, optional
        Chooses the sky or the fields, and their noise.
    draws, pixels, iterations : int, optional
        For maps: the number of noise draws, the side of the patch, and the steps of the paper's
        minimiser. Default: the paper's.
    size : int, optional
        For stars: spaxels along each side of a field.
    jobs : int, optional
        The number of local processes. Default: one a core.
    scheduler : str, optional
        The address of a Dask scheduler, to use instead.

    Returns
    -------
    Reproduction
        Its `tables` are astropy tables by name, and its `figures` are the paper's.

    Examples
    --------
    >>> small = skysieve.reproduce("maps", draws=3, pixels=176, iterations=20, jobs=1)
    >>> len(small.tables) > 0
    True
    """
    options = {name: value for name, value in locals().items() if name not in ("paper", "progress")}
    return call(partial(run_reproduction, paper, **options), None, progress)


def run_reproduction(paper: str, journal: Journal, **options: Any) -> Reproduction:
    paper = convert("paper", paper, Literal["maps", "stars"])
    run = import_module(f"skysieve.{_PAPERS[paper][1]}").run_experiment
    given = {name: value for name, value in options.items() if value is not None}
    refuse_unknown(given, list(signature(run).parameters)[1:])
    experiment = run(journal, **given)
    summary = make_summary(f"reproduced {paper}", journal, inputs=[], settings=given, quality={})
    return Reproduction(paper, experiment, summary)
