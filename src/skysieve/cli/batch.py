"""`skysieve batch`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from skysieve.cli.options import MapOptions, Output, StarOptions, Workers
from skysieve.core.errors import FitError
from skysieve.core.journal import Journal
from skysieve.core.threads import use_threads


def batch(
    inputs: list[Path],
    /,
    *,
    output: Output,
    catalog: Path | None = None,
    workers: Workers = Workers(),
    stars: Annotated[StarOptions, Parameter(group="Settings for cubes")] = StarOptions(),
    maps: Annotated[MapOptions, Parameter(group="Settings for maps")] = MapOptions(),
) -> None:
    """Run many cubes or map sets. Run it again to resume; --overwrite redoes what has changed.

    Parameters
    ----------
    inputs
        Cubes, run.toml files, or lists of them: one path a line, or a CSV table with the columns
        input, catalog and name.
    catalog
        The catalogue for cubes that have none of their own.
    """
    from skysieve.api.batch import OUTCOMES_NAME, make_plan, run_items

    plan = make_plan(output.out, stars.given, maps.given, output.overwrite, output.report)
    journal = Journal(show=not output.quiet)
    with use_threads(output.threads):
        outcomes = run_items(inputs, catalog, plan, workers.jobs, workers.scheduler, journal)
    if not output.quiet:
        table = outcomes["name", "outcome", "seconds"].pformat(
            max_lines=-1, max_width=-1, align="<"
        )
        print(*table, f"Wrote {output.out / OUTCOMES_NAME}", sep="\n")
    if journal.problems:
        raise FitError(f"{output.out}: {journal.problems[0]}")
