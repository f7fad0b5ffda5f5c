"""Which files a run reads. Every reader reports here, so that no list of them is kept by hand."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from skysieve.core.errors import InputError

type Watcher = Callable[[Path], object]

_WATCHERS: ContextVar[tuple[Watcher, ...]] = ContextVar("watchers", default=())


def require_file(path: Path) -> None:
    """Call it before reading a file: it refuses one that cannot be read, and reports the rest."""
    if path.is_dir():
        raise InputError(path, "it is a folder", "Give a file")
    if path.exists() and not path.is_file():
        raise InputError(path, "it is a pipe or a device", "Save its content in a file")
    try:
        path.open("rb").close()
    except (FileNotFoundError, NotADirectoryError, ValueError) as error:
        raise InputError(path, "there is no such file", "Check the path") from error
    except OSError as error:
        cause = f"it cannot be read ({error.strerror})"
        raise InputError(path, cause, "Check the path and its permissions") from error
    report_read(path)


def report_read(*paths: Path) -> None:
    """Tell the watchers that the run depends on these files."""
    for path in paths:
        for watcher in _WATCHERS.get():
            watcher(path.absolute())


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Within the block, `watcher` gets the absolute path of each file before it is read."""
    token = _WATCHERS.set((*_WATCHERS.get(), watcher))
    try:
        yield
    finally:
        _WATCHERS.reset(token)
