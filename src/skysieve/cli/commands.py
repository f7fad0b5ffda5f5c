"""The commands. Each imports its numerical code only when it runs."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter

from skysieve.cli import experiments
from skysieve.cli.options import FLAT, MapOptions, Output, StarOptions, Switch, Workers
from skysieve.core.errors import FitError, InputError
from skysieve.core.journal import Journal
from skysieve.core.threads import use_threads
from skysieve.core.version import __version__
from skysieve.stars.settings import StarSettings

app = App(
    name="skysieve",
    help="Separate overlapping light: the CMB from foregrounds, and stars from their neighbours.",
    version=__version__,
    default_parameter=Parameter(negative_iterable=(), consume_multiple=True),
)
app.command(experiments.simulate)
app.command(experiments.reproduce)


@app.command(sort_key=0)
def stars(
    cube: Path,
    /,
    *,
    catalog: Annotated[Path | None, Parameter(alias="--catalogue")] = None,
    output: Output,
    cubes: Switch = False,
    settings: Annotated[StarSettings, FLAT] = StarSettings(),
) -> None:
    """Extract each star's spectrum from a crowded cube.

    Parameters
    ----------
    cube
        A FITS cube.
    catalog
        The stars' positions, with ids and magnitudes if known. Default: find them in the cube.
    cubes
        Also write the model and residual cubes.
    """
    from skysieve.api.stars import run_stars

    output.run(partial(run_stars, cube, catalog, settings, cubes))


@app.command(sort_key=1)
def maps(
    inputs: list[Path],
    /,
    *,
    output: Output,
    components: list[str] | None = None,
    settings: Annotated[MapOptions, FLAT] = MapOptions(),
) -> None:
    """Separate the CMB and foregrounds in sky maps at several frequencies.

    Parameters
    ----------
    inputs
        A run.toml, or a map for each channel. Options given here win over a run.toml.
    components
        Such as cmb synchrotron dust. Default: those that the frequencies can constrain.
    """
    from skysieve.api.maps import run_maps

    # A thread that returns from a short transform must not wait 5 ms for one that imports.
    sys.setswitchinterval(1e-4)
    output.run(lambda journal, _: run_maps(inputs, components, settings.given, journal))


@app.command
def apply(result: Path, inputs: list[Path], /, *, output: Output) -> None:
    """Run the filters of a maps result on other maps, without fitting again.

    Parameters
    ----------
    result
        A folder that `skysieve maps` wrote.
    inputs
        A run.toml, or a map for each channel: splits, noise or simulations.
    """
    from skysieve.api.maps import run_apply

    output.run(lambda journal, _: run_apply(result, inputs, journal))


@app.command
def export(
    result: Path,
    /,
    *,
    output: Output,
    style: Literal["pampelmuse", "table"] = "pampelmuse",
    ids: tuple[str, ...] = (),
    min_snr: float | None = None,
) -> None:
    """Write one file a star.

    Parameters
    ----------
    result
        A folder that `skysieve stars` or `skysieve combine` wrote.
    style
        As PampelMuse writes them, for spexxy; or as tables, for specutils.
    ids
        Only these stars.
    min_snr
        Only stars with at least this signal-to-noise.
    """
    from skysieve.api.stars import run_export
    from skysieve.stars.outputs.result import read_spectra

    output.run(
        lambda *run: run_export(read_spectra(result, mapped=True), style, ids, min_snr, *run)
    )


@app.command
def combine(results: list[Path], /, *, output: Output) -> None:
    """Merge the spectra of several exposures, star by star.

    Parameters
    ----------
    results
        Folders that `skysieve stars` wrote, of one field.
    """
    from skysieve.api.stars import run_combine

    output.run(lambda journal, _: run_combine(results, journal))


@app.command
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


@app.command
def inspect(
    paths: list[Path],
    /,
    *,
    write: Path | None = None,
    extensions: tuple[str, ...] = (),
    wavelength_unit: str | None = None,
    spaxel_size: tuple[float, ...] = (),
    medium: Literal["air", "vacuum"] | None = None,
) -> None:
    """Show what skysieve understands of cubes, catalogues, maps, a run.toml or a result.

    Parameters
    ----------
    paths
        Give a cube and its catalogue together, and all the maps of a run together.
    write
        Write a run.toml for these maps, to start from.
    extensions, wavelength_unit, spaxel_size, medium
        For cubes, as for `skysieve stars`.
    """
    from skysieve.api.inspect import describe, write_starter

    supplied = {"wavelength_unit": wavelength_unit, "spaxel_size": spaxel_size, "medium": medium}
    description = describe(paths, extensions=extensions, **supplied)
    for title, facts in description.sections.items():
        width = max(map(len, facts), default=0)
        print(title, *(f"  {key:{width}}  {value}" for key, value in facts.items()), "", sep="\n")
    if write is not None:
        write_starter(paths, write)
        print(*description.problems, f"Wrote {write}", sep="\n")
    elif description.problems:
        remedy = "--write run.toml makes a file in which to give what is missing"
        raise InputError("a run would stop", "\n".join(description.problems), remedy)


@app.command(sort_key=2)
def demo(*, out: Path = Path("demo"), overwrite: Switch = False) -> None:
    """Simulate a small star field and a sky patch, and separate both.

    Parameters
    ----------
    out
        The folder for the inputs and the results.
    overwrite
        Replace an earlier demo there.
    """

    def into(name: str, quiet: bool = False) -> Output:
        return Output(out=out / name, overwrite=overwrite, quiet=quiet)

    print("Simulating a star field and a sky patch. A first run also compiles the solvers.")
    experiments.simulate_stars(output=into("field", quiet=True))
    experiments.simulate_maps(output=into("patch", quiet=True))
    stars(out / "field/cube.fits", catalog=out / "field/catalog.csv", output=into("stars"))
    maps([out / "patch/run.toml"], output=into("maps"))
    reports = (f"  {(out / name / 'report.html').absolute()}" for name in ("stars", "maps"))
    print("Open the reports in a browser:", *reports, sep="\n")
