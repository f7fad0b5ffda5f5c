"""What a run tells its user while it works, and keeps for `summary.json`."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import Progress

SHORTEST_SHOWN = 0.1  # seconds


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
        if self._console.quiet or not self._console.is_terminal:
            yield lambda steps: None
        else:
            with Progress(console=self._console, transient=True) as bar:
                yield partial(bar.advance, bar.add_task(name, total=total))
        spent = time.perf_counter() - start
        self.seconds[name] = self.seconds.get(name, 0.0) + spent
        if spent >= SHORTEST_SHOWN:
            self.say(f"{name}: {spent:.1f} s", "dim")

    def _record(self, kept: list[str], text: str, prefix: str, style: str) -> None:
        if text not in kept:
            kept.append(text)
            self.say(prefix + text, style)
