"""What every result can do, and how one gets from a computation to its folder."""

from __future__ import annotations  # or `inspect.signature` would need the names put off below

import contextlib
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Self, cast

from skysieve.api.keywords import public
from skysieve.core.errors import InputError, UntrustedWarning, suggest
from skysieve.core.folders import staged_folder
from skysieve.core.journal import Journal
from skysieve.core.reads import report_read, watching
from skysieve.core.summary import Summary, write_summary
from skysieve.core.threads import meanwhile, use_threads
from skysieve.report.page import REPORT_NAME, Page

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_OWN_FILES = (str(Path(__file__).parent), str(Path(contextlib.__file__).with_suffix("")))


class Result(ABC):
    """Subclasses import their figures inside `page`, so a run with no report loads no plotting."""

    summary: Summary
    """The content of summary.json."""
    _sources: tuple[Path, ...] = ()
    """The files that it was made from, which writing it must not replace."""

    @classmethod
    def _adopt(cls, plain: object) -> Self:
        """The very object that a half of the package made, as this subclass of its own class."""
        object.__setattr__(plain, "__class__", cls)
        return cast(Self, plain)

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

    @public()
    def write(self, out: str | Path, *, overwrite: bool = False, report: bool = True) -> Path:
        """Write the folder that the command would, and return it. It appears whole or not at all.

        Parameters
        ----------
        out : path
            The folder to write.
        overwrite : bool
            Replace an earlier result there, unless this one was made or read from its files.
        report : bool
            Write report.html.
        """
        produce(lambda *_: used(self), out, Journal(), overwrite=overwrite, report=report)
        return Path(out)

    @property
    def figures(self) -> tuple[str, ...]:
        """The names that `figure` takes."""
        return tuple(plot.name for plot in self.page().plots)

    def figure(self, name: str) -> Figure:
        """One of the report's figures, as a Matplotlib figure."""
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
        # Writing waits on the disk, so it leaves the GIL to the report's slowest import.
        with (
            meanwhile(lambda: report and import_module("matplotlib.figure")),
            journal.stage("writing"),
        ):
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


def used[Input](source: Input) -> Input:
    """Report the files behind a result that a run takes from memory, as if it read them again."""
    report_read(*getattr(source, "_sources", ()))
    return source


def remembering[Made: Result](make: Callable[[], Made]) -> Made:
    """The result of `make`, which then knows the files that were read for it."""
    sources: dict[Path, None] = {}
    with watching(sources.setdefault):
        result = make()
    object.__setattr__(result, "_sources", tuple(sources))
    return result


def call[Made: Result](
    job: Callable[[Journal], Made], threads: int | None, progress: bool = False
) -> Made:
    """Run a job for a caller in Python."""
    with running(threads, progress) as journal:
        return remembering(lambda: job(journal))


@contextmanager
def running(threads: int | None, progress: bool) -> Iterator[Journal]:
    """The setting of a call from Python, which warns where the command would exit 1."""
    journal = Journal(show=progress)
    with use_threads(threads):
        yield journal
    if journal.problems:
        warnings.warn(" ".join(journal.problems), UntrustedWarning, skip_file_prefixes=_OWN_FILES)
