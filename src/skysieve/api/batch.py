"""Many cubes or map sets, each to a folder of its own."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, get_type_hints

from astropy.table import Table

from skysieve.api.batch_items import Item, gather_items
from skysieve.api.batch_state import Fingerprint, named_files
from skysieve.api.keywords import public
from skysieve.api.result import Result, produce, running, write_report
from skysieve.core.ecsv import write_ecsv
from skysieve.core.errors import InputError, SkysieveError
from skysieve.core.folders import MANIFEST, refuse_replacing
from skysieve.core.journal import Journal
from skysieve.core.reads import watching
from skysieve.core.settings import convert, make_settings
from skysieve.core.summary import FILE_NAME, make_summary, read_summary, write_summary
from skysieve.core.workers import WorkerDiedError, finish_tasks
from skysieve.maps.settings import MapSettings
from skysieve.report import batch_page
from skysieve.report.page import REPORT_NAME
from skysieve.stars.inputs.cube import BOX
from skysieve.stars.settings import StarSettings

OUTCOMES_NAME = "outcomes.ecsv"
MARKER = ".skysieve-batch"
GOOD = ("done", "skipped")


@dataclass(frozen=True)
class Plan:
    """What all items of a batch share. `stars` and `maps` hold the options that were set."""

    out: Path
    stars: Mapping[str, Any]
    maps: Mapping[str, Any]
    overwrite: bool
    report: bool

    def run(self, item: Item) -> tuple[str, float, str]:
        """The item's outcome, seconds and message. No failure of one item may stop the rest."""
        start = time.perf_counter()
        try:
            outcome, message = self._outcome(item)
        except SkysieveError as error:
            outcome, message = "failed", str(error)
        except Exception as error:
            outcome, message = "failed", f"{type(error).__name__}: {error}"
        return outcome, round(time.perf_counter() - start, 2), message

    def options(self, item: Item) -> Mapping[str, Any]:
        return self.maps if item.is_maps else self.stars

    def _outcome(self, item: Item) -> tuple[str, str]:
        out, fingerprint = self.out / item.name, Fingerprint(item, self.options(item))
        if (out / MANIFEST).exists() or (out / FILE_NAME).exists():
            earlier = {}
            with suppress(InputError):
                earlier = read_summary(out)
            if (reason := fingerprint.staleness(out, earlier)) is None:
                return "skipped" if earlier["trusted"] else "untrusted", " ".join(
                    earlier["problems"]
                )
            if not self.overwrite:
                return "outdated", f"{reason}. Add --overwrite to redo it."

        def job(journal: Journal, _: Path) -> Result:
            with watching(fingerprint.add):
                result = self._compute(item, journal)
            result.summary["fingerprint"] = fingerprint.record()
            return result

        result = produce(job, out, Journal(), overwrite=self.overwrite, report=self.report)
        return "done" if result.trusted else "untrusted", " ".join(result.summary["problems"])

    def _compute(self, item: Item, journal: Journal) -> Result:
        if item.is_maps:
            from skysieve.api.maps import run_maps

            return run_maps(item.input, None, self.maps, journal)
        from skysieve.api.stars import run_stars

        return run_stars(item.input, item.catalog, StarSettings(**self.stars), False, journal)


@public()
def run_batch(
    inputs: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    catalog: str | Path | None = None,
    stars: Mapping[str, Any] | None = None,
    maps: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    report: bool = True,
    progress: bool = False,
) -> Table:
    """Run many cubes or map sets, each to a folder of its own. Call it again to resume.

    It starts processes, so a script must call it under `if __name__ == "__main__":`.

    Parameters
    ----------
    inputs : path or list of paths
        Cubes, run.toml files, or files that list them.
    out : path
        The folder for all the results.
    catalog : path, optional
        For the cubes that have none of their own.
    stars, maps : dict, optional
        Options of `extract_spectra` and `separate_maps`, for all items.
    jobs : int, optional
        The number of local processes. Default: one a core.
    scheduler : str, optional
        The address of a Dask scheduler, to use instead.
    overwrite : bool
        Redo the items whose inputs or options have changed.
    report : bool
        Write each item's report.html.
    progress : bool
        Print what the command would.

    Returns
    -------
    Table
        A row for each item: name, outcome, seconds, message and input. A bad item stops no other.

    Examples
    --------
    >>> outcomes = skysieve.run_batch(["sky/run.toml"], "survey", maps={"lmax": 600}, report=False)
    >>> outcomes["outcome"].tolist()
    ['done']
    """
    paths, catalog = convert("inputs", inputs, list[Path]), convert("catalog", catalog, Path | None)
    plan = make_plan(out, stars or {}, maps or {}, overwrite, report)
    with running(None, progress) as journal:
        return run_items(paths, catalog, plan, jobs, scheduler, journal)


def make_plan(
    out: str | Path,
    stars: Mapping[str, Any],
    maps: Mapping[str, Any],
    overwrite: bool,
    report: bool,
) -> Plan:
    """Options are checked here once, and their paths made absolute for workers elsewhere."""

    def checked(kind: Any, options: Mapping[str, Any]) -> dict[str, Any]:
        make_settings(kind, options)
        paths = {key for key, hint in get_type_hints(kind).items() if hint == Path | None}
        given = {key: value for key, value in options.items() if value is not None}
        for key in paths & set(given):
            if isinstance(given[key], str | PathLike) and not BOX.fullmatch(str(given[key])):
                given[key] = Path(given[key]).absolute()
        return given

    both = checked(StarSettings, stars), checked(MapSettings, maps)
    return Plan(Path(out).absolute(), *both, overwrite, report)


def run_items(
    inputs: Sequence[str | Path],
    catalog: str | Path | None,
    plan: Plan,
    jobs: int | None,
    scheduler: str | None,
    journal: Journal,
) -> Table:
    lists: list[Path] = []
    with watching(lists.append):
        items = gather_items(inputs, catalog)
    _spare_inputs(items, lists, plan)
    _claim(plan.out)
    rows = {}
    with journal.stage("batch", len(items)) as advance:
        for index, ended in finish_tasks(plan.run, items, jobs=jobs, scheduler=scheduler):
            item, died = items[index], ("failed", 0.0, str(ended))
            outcome, seconds, message = died if isinstance(ended, WorkerDiedError) else ended
            rows[index] = (item.name, outcome, seconds, message, str(item.input))
            journal.say(f"{item.name}: {outcome}. {message}".strip())
            advance(1)
    names = ("name", "outcome", "seconds", "message", "input")
    outcomes = Table(rows=[rows[index] for index in sorted(rows)], names=names)
    counts = Counter(outcomes["outcome"].tolist())
    if bad := [f"{count} {outcome}" for outcome, count in counts.items() if outcome not in GOOD]:
        journal.distrust(f"Of {len(items)} items: {', '.join(bad)}. See {OUTCOMES_NAME}.")
    settings = {"stars": plan.stars, "maps": plan.maps}
    summary = make_summary("batch", journal, inputs=[], settings=settings, quality=counts)
    with TemporaryDirectory(prefix=".", dir=plan.out) as name:
        folder = Path(name)
        write_ecsv(outcomes, folder / OUTCOMES_NAME)
        write_summary(folder, summary)
        write_report(folder, batch_page.page(summary, outcomes, plan.out))
        for path in list(folder.iterdir()):
            path.replace(plan.out / path.name)
    return outcomes


def _spare_inputs(items: Sequence[Item], lists: Sequence[Path], plan: Plan) -> None:
    """Before any item runs, refuse a batch that would write over what any item reads."""
    if not (plan.out / MARKER).exists():
        return
    paths, out, names = set(lists), plan.out.resolve(), {item.name for item in items}
    for item in items:
        with suppress(InputError):  # it will be the item's outcome
            paths.update(named_files(item, plan.options(item)))
    for path in paths:
        if (real := path.resolve()).is_relative_to(out):
            name = real.relative_to(out).parts[0]
            if name in (OUTCOMES_NAME, FILE_NAME, REPORT_NAME):
                cause = f"it is an input, and writing to {plan.out} would destroy it"
                raise InputError(path, cause, "Copy it elsewhere, or choose another --out")
            if name in names:
                refuse_replacing(out / name, path)


def _claim(out: Path) -> None:
    remedy = "Give --out the name of a new folder"
    try:
        out.mkdir(parents=True, exist_ok=True)
        if not (out / MARKER).exists() and any(out.iterdir()):
            raise InputError(out, "it holds files that are not a batch's", remedy)
        (out / MARKER).touch()
    except OSError as error:
        raise InputError(out, f"it cannot be written ({error.strerror})", remedy) from error
