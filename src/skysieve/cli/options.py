"""The options that several commands share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from cyclopts import Parameter, Token

from skysieve.api.result import Result, produce
from skysieve.core.errors import FitError
from skysieve.core.journal import Journal
from skysieve.core.threads import use_threads
from skysieve.maps.settings import MapSettings
from skysieve.report.page import REPORT_NAME
from skysieve.stars.settings import StarSettings

Switch = Annotated[bool, Parameter(negative=(), show_default=False)]
FLAT = Parameter(name="*", group="Settings")


@Parameter(name="*", group="Output")
@dataclass(frozen=True, kw_only=True)
class Output:
    out: Path
    """The folder to write. It appears only when it is whole."""
    overwrite: Switch = False
    """Replace an earlier result in that folder."""
    report: bool = True
    """Write report.html."""
    threads: int | None = None
    """The number of cores to use. Default: all."""
    quiet: Switch = False
    """Print nothing but errors."""

    def run(self, job: Callable[[Journal, Path], Result]) -> None:
        """Run a job into the folder."""
        journal = Journal(show=not self.quiet)
        with use_threads(self.threads):
            produce(job, self.out, journal, overwrite=self.overwrite, report=self.report)
        self.finish(journal)

    def finish(self, journal: Journal) -> None:
        if journal.problems:
            reasons = " ".join(journal.problems)
            raise FitError(f"{self.out} was written, but it cannot be trusted. {reasons}")
        if not self.quiet:
            print(f"Wrote {self.out}" + (f": see {self.out / REPORT_NAME}" if self.report else ""))


@Parameter(name="*", group="Workers")
@dataclass(frozen=True)
class Workers:
    jobs: int | None = None
    """The number of local processes. Default: one a core."""
    scheduler: str | None = None
    """The address of a Dask scheduler, to use instead."""


class Given:
    """Mixed into a settings class, it keeps the options that were typed, even at their default."""

    given: dict[str, Any]

    def __new__(cls, **given: Any) -> Self:
        self = super().__new__(cls)
        object.__setattr__(self, "given", given)
        return self


def _bins(_: object, tokens: Sequence[Token]) -> int | tuple[int, ...]:
    """Left to itself, the parser would take the first number for a width and refuse the rest."""
    numbers = tuple(int(token.value) for token in tokens)
    return numbers[0] if len(numbers) == 1 else numbers


class StarOptions(Given, StarSettings):
    pass


@dataclass(frozen=True)
class MapOptions(Given, MapSettings):
    bins: Annotated[Any, Parameter(converter=_bins, n_tokens=-1, metavar="INT...")] = None
    """The bands of the power spectra: one width, or their edges."""
