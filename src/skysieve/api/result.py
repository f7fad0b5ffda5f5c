"""What every result can do, and how one gets from a computation to its folder."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from skysieve.core.errors import InputError, UntrustedWarning, suggest
from skysieve.core.folders import staged_folder
from skysieve.core.journal import Journal
from skysieve.core.summary import Summary, write_summary
from skysieve.core.threads import use_threads

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from skysieve.report.page import Page

REPORT_NAME = "report.html"


class Result(ABC):
    """Subclasses import their figures inside `page`, so a run with no report loads no plotting."""

    summary: Summary

    @abstractmethod
    def write_files(self, folder: Path) -> None:
        """Write all but the summary and the report, in a folder that exists."""

    @abstractmethod
    def page(self) -> Page:
        """The content of the report."""

    @property
    def trusted(self) -> bool:
        """If false, `summary["problems"]` says why."""
        return bool(self.summary["trusted"])

    def write(self, out: str | Path, *, overwrite: bool = False, report: bool = True) -> Path:
        """Write the folder that the command would. It appears whole or not at all."""
        produce(lambda *_: self, out, Journal(), overwrite=overwrite, report=report)
        return Path(out)

    @property
    def figures(self) -> tuple[str, ...]:
        """The names that `figure` takes."""
        return tuple(plot.name for plot in self.page().plots)

    def figure(self, name: str) -> Figure:
        """One of the report's figures."""
        plots = {plot.name: plot for plot in self.page().plots}
        if name not in plots:
            raise InputError("figure", f"'{name}' is unknown", suggest(name, plots))
        return plots[name].draw()

    def _repr_html_(self) -> str:
        return self.page().overview()


def produce[Made: Result](
    job: Callable[[Journal, Path], Made],
    out: str | Path,
    journal: Journal,
    *,
    overwrite: bool,
    report: bool,
) -> Made:
    """Run a job into a folder, which is checked first. The job may stream files into it."""
    with staged_folder(out, overwrite=overwrite) as folder:
        result = job(journal, folder)
        with journal.stage("writing"):
            result.write_files(folder)
        if report:
            with journal.stage("report"):
                write_report(folder, result.page())
        seconds = journal.seconds | result.summary["seconds"]
        write_summary(folder, result.summary | {"seconds": seconds})
    return result


def write_report(folder: Path, page: Page) -> None:
    # A file name that is not valid UTF-8 reaches the page as surrogates.
    (folder / REPORT_NAME).write_text(page.html(), encoding="utf-8", errors="backslashreplace")


@contextmanager
def running(threads: int | None, progress: bool) -> Iterator[Journal]:
    """The setting of a call from Python, which warns where the command would exit 1."""
    journal = Journal(show=progress)
    with use_threads(threads):
        yield journal
    if journal.problems:
        warnings.warn(" ".join(journal.problems), UntrustedWarning, stacklevel=4)
