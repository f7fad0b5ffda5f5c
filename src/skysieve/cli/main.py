"""The `skysieve` command. Each subcommand imports its numerical code only when it runs."""

import gc
import os
import signal
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from skysieve.cli import (
    apply,
    batch,
    combine,
    demo,
    export,
    inspect,
    maps,
    reproduce,
    simulate,
    stars,
)
from skysieve.core.errors import InputError, SkysieveError
from skysieve.core.version import __version__

INTERRUPTED = 130

app = App(
    name="skysieve",
    help="Separate overlapping light: the CMB from foregrounds, and stars from their neighbours.",
    version=__version__,
    default_parameter=Parameter(negative_iterable=(), consume_multiple=True),
)
app.command(stars.stars, sort_key=0)
app.command(maps.maps, sort_key=1)
app.command(demo.demo, sort_key=2)
app.command(apply.apply)
app.command(batch.batch)
app.command(combine.combine)
app.command(export.export)
app.command(inspect.inspect)
app.command(reproduce.app)
app.command(simulate.app)


def run(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit status."""
    try:
        command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
        command(*bound.args, **bound.kwargs)
    except CycloptsError as error:
        if isinstance(error.__cause__, InputError):
            return _fail(_typed(error.__cause__), InputError.exit_status)
        return _fail(f"{error} See --help.", InputError.exit_status)
    except SkysieveError as error:
        return _fail(_typed(error), error.exit_status)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        return 1
    except OSError as error:
        return _fail(f"{error}. Nothing was written: check the disk's space and permissions.", 1)
    except MemoryError:
        return _fail("Out of memory. Nothing was written: use fewer --threads, or less data.", 1)
    except KeyboardInterrupt:
        return _fail("Interrupted. No unfinished result was kept.", INTERRUPTED)
    return 0


def main() -> None:
    # A scheduler's polite kill then clears up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Set before NumPy loads, this spares `use_threads` from importing SciPy to limit its BLAS.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Collections while importing, and at exit, free nothing and cost a fifth of a small run.
    gc.set_threshold(50_000)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def _typed(error: SkysieveError) -> str:
    """The message, with a setting at fault spelt as the option that it is here."""
    if isinstance(error, InputError) and error.source == error.key:
        return str(InputError(f"--{error.source.replace('_', '-')}", error.cause, error.remedy))
    return str(error)


def _fail(message: str, status: int) -> int:
    print(f"skysieve: {message}", file=sys.stderr)
    return status
