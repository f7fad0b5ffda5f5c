"""What a run tells its user while it works, and keeps for `summary.json`."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

SHORTEST_SHOWN, _FIRST_SIGN, _NEXT_SIGN = 0.1, 2.0, 15.0
"""In seconds: a stage worth a line, and the waits before a log is told that one goes on."""


class Journal:
    """Stage timings and messages. With `show`, they also go to standard error as they happen."""

    def __init__(self, show: bool = False) -> None:
        self.seconds: dict[str, float] = {}
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.problems: list[str] = []
        self._console = Console(stderr=True, quiet=not show, markup=False, highlight=False)

    def say(self, text: str, style: str = "") -> None:
        """Show a line, and keep no record of it."""
        self._console.print(text, style=style, soft_wrap=True, emoji=False)

    def note(self, text: str) -> None:
        """Record a choice that was made for the user."""
        self._record(self.notes, text, "", "")

    def warn(self, text: str) -> None:
        """Record a caveat that the result's errors and flags already allow for."""
        self._record(self.warnings, text, "warning: ", "yellow")

    def distrust(self, text: str) -> None:
        """Record why the result cannot be trusted. It is still written; the command exits 1."""
        self._record(self.problems, text, "not trusted: ", "red")

    @contextmanager
    def stage(self, name: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        """Time a stage. Yields `advance(steps)`, which is thread-safe. Stages do not nest."""
        start = time.perf_counter()
        if self._console.quiet:
            yield lambda steps: None
        else:
            with self._progress(name, total) as advance:
                yield advance
        spent = time.perf_counter() - start
        self.seconds[name] = self.seconds.get(name, 0.0) + spent
        if spent >= SHORTEST_SHOWN:
            self.say(f"{name}: {spent:.1f} s", "dim")

    @contextmanager
    def _progress(self, name: str, total: int | None) -> Iterator[Callable[[int], None]]:
        """A bar on a terminal, and a line now and then in a log."""
        console, columns = self._console, (*Progress.get_default_columns()[:3], TimeElapsedColumn())
        bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        advance, over = partial(bar.advance, bar.add_task(name, total=total)), threading.Event()

        def tell_log() -> None:
            wait = _FIRST_SIGN
            while bar.disable and not over.wait(wait):
                share = f" {bar.tasks[0].percentage:.0f}%" if total else ""
                self.say(f"{name}...{share}")
                wait = _NEXT_SIGN

        threading.Thread(target=tell_log, daemon=True).start()
        try:
            with bar:
                yield advance
        finally:
            over.set()

    def _record(self, kept: list[str], text: str, prefix: str, style: str) -> None:
        if text not in kept:
            kept.append(text)
            self.say(prefix + text, style)
