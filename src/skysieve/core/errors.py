"""The ways in which a run can fail."""

from collections.abc import Iterable
from difflib import get_close_matches


class SkysieveError(Exception):
    """A failure that is explained to the user: an `InputError` or a `FitError`.

    Examples
    --------
    >>> issubclass(skysieve.InputError, skysieve.SkysieveError)
    True
    """

    exit_status = 1


class FitError(SkysieveError):
    """The input was understood, but no result could be fitted to it. The command exits 1.

    Examples
    --------
    >>> skysieve.FitError.exit_status
    1
    """


class InputError(SkysieveError, ValueError):
    """Bad input. The command exits 2.

    Attributes
    ----------
    source, cause, remedy : str
        The file, option or argument at fault; what is wrong with it; and what to do.
    key : str or None
        The setting that supplies what is missing or wrong, if one does.

    Examples
    --------
    >>> try:
    ...     skysieve.extract_spectra("nowhere.fits")
    ... except skysieve.InputError as error:
    ...     print(error.source, error.cause, sep=": ")
    nowhere.fits: there is no such file
    """

    exit_status = 2

    def __init__(self, source: object, cause: str, remedy: str, key: str | None = None) -> None:
        super().__init__(str(source), cause, remedy, key)
        self.source, self.cause, self.remedy, self.key = str(source), cause, remedy, key

    def __str__(self) -> str:
        return f"{self.source}: {self.cause.rstrip('.')}. {self.remedy.rstrip('.')}."


class UntrustedWarning(UserWarning):
    """A result was made, but it cannot be trusted. The command exits 1 for it.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=skysieve.UntrustedWarning):
    ...     result = skysieve.separate_maps("sky/run.toml")  # raises unless it is trusted
    """


def suggest(word: str, choices: Iterable[str]) -> str:
    """A remedy for an unknown name: the nearest valid one, and the list of them."""
    valid = {choice.lower(): choice for choice in choices}
    listed = ", ".join(valid.values())
    if nearest := get_close_matches(word.lower(), valid, n=1):
        return f"Did you mean '{valid[nearest[0]]}'? The choices are: {listed}"
    return f"The choices are: {listed}"


def refuse_above(source: object, what: str, count: int, limit: int, remedy: str) -> None:
    """Enforce a stated limit on size. Call it before allocating."""
    if count > limit:
        raise InputError(source, f"it has {count:,} {what}, and the limit is {limit:,}", remedy)
