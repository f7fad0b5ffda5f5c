"""The `skysieve` command: it runs a command line, and turns every ending into an exit status.

Nothing heavy is imported until Ctrl-C is provided for.
"""

import errno
import gc
import os
import signal
import sys
from collections.abc import Sequence

INTERRUPTED = 130

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, None)
"""NumPy reports a short write with no number."""


def run(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit status."""
    from cyclopts import CycloptsError

    from skysieve.cli.commands import app
    from skysieve.core.errors import InputError, SkysieveError

    try:
        try:
            command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
        except CycloptsError as error:
            if isinstance(error.__cause__, InputError):
                raise error.__cause__ from None
            return _fail(f"{error} See --help.", InputError.exit_status)
        command(*bound.args, **bound.kwargs)
    except InputError as error:
        typed = f"--{error.source.replace('_', '-')}" if error.source == error.key else error.source
        return _fail(str(InputError(typed, error.cause, error.remedy)), error.exit_status)
    except SkysieveError as error:
        return _fail(str(error), error.exit_status)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        return 1
    except OSError as error:
        remedy = ": check the disk's space and your quota" if error.errno in _NO_ROOM else ""
        return _fail(f"{error}. No unfinished result was kept{remedy}.", 1)
    except MemoryError:
        return _fail("Out of memory. Nothing was written: use fewer --threads, or less data.", 1)
    return 0


def main() -> None:
    stops = _Stops()
    try:
        # Set before NumPy loads, this spares `use_threads` from importing SciPy to limit its BLAS.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        # Collections while importing, and at exit, free nothing and cost a fifth of a small run.
        gc.set_threshold(50_000)
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        status = run(sys.argv[1:])
        stops.listening = False
    except BaseException as error:
        stops.listening = False
        if stops.asked:  # An interrupted import or compilation may raise anything.
            status = _fail("Interrupted. No unfinished result was kept.", INTERRUPTED)
        elif isinstance(error, Exception) and not sys.flags.dev_mode:
            status = _fail(_unforeseen(error), 1)
        else:
            raise
    gc.freeze()
    sys.exit(status)


class _Stops:
    """Turns Ctrl-C, and a scheduler's polite kill, into a KeyboardInterrupt."""

    def __init__(self) -> None:
        self.asked, self.listening = False, True
        signal.signal(signal.SIGTERM, self._stop)
        if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # as in a background job
            signal.signal(signal.SIGINT, self._stop)
        sys.unraisablehook = self._unraisable

    def _stop(self, *_: object) -> None:
        self.asked = True
        # A second one must not cut short the clearing up after the first.
        if self.listening and not isinstance(sys.exception(), KeyboardInterrupt):
            raise KeyboardInterrupt

    def _unraisable(self, lost: sys.UnraisableHookArgs) -> None:
        """One that lands in a callback, as the compiler has many, is lost there. Send another."""
        if lost.exc_type is KeyboardInterrupt:
            from threading import Timer

            Timer(0.01, os.kill, (os.getpid(), signal.SIGTERM)).start()
        else:
            sys.__unraisablehook__(lost)


def _unforeseen(error: Exception) -> str:
    from traceback import extract_tb

    frames = extract_tb(error.__traceback__)
    last = [frame for frame in frames if "skysieve" in frame.filename][-1]
    return (
        f"A fault in skysieve: {type(error).__name__}: {error} ({last.filename}:{last.lineno})."
        " No unfinished result was kept. Set PYTHONDEVMODE=1 to see the whole trace."
    )


def _fail(message: str, status: int) -> int:
    print(f"skysieve: {message}", file=sys.stderr)
    return status
