"""The experiments of the two papers."""

from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from skysieve.api.result import Result, running
from skysieve.core.errors import InputError, suggest
from skysieve.core.journal import Journal
from skysieve.core.summary import Summary, make_summary
from skysieve.report.page import Page

_PAPERS = {
    "maps": ("Bedini et al.'s experiment", "maps.experiment.run", "report.bedini_figures"),
    "stars": ("The chapter's methods", "stars.chapter.experiment", "report.chapter_figures"),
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
            table.write(folder / f"{name}.ecsv", format="ascii.ecsv")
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


def reproduce(
    paper: Literal["maps", "stars"], *, progress: bool = False, **options: Any
) -> Reproduction:
    """Run a paper's experiment. `options` are those of `skysieve reproduce`."""
    with running(None, progress) as journal:
        return run_reproduction(paper, journal, **options)


def run_reproduction(paper: str, journal: Journal, **options: Any) -> Reproduction:
    if paper not in _PAPERS:
        raise InputError("paper", f"'{paper}' is unknown", suggest(paper, _PAPERS))
    given = {name: value for name, value in options.items() if value is not None}
    experiment = import_module(f"skysieve.{_PAPERS[paper][1]}").run_experiment(journal, **given)
    summary = make_summary(f"reproduced {paper}", journal, inputs=[], settings=given, quality={})
    return Reproduction(paper, experiment, summary)
