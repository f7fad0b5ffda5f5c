"""`summary.json`: what was run, on what, and how well it went."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, is_dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from skysieve.core.errors import InputError
from skysieve.core.journal import Journal
from skysieve.core.reads import report_read
from skysieve.core.version import FORMAT_VERSION, __version__

type Summary = dict[str, Any]
FILE_NAME = "summary.json"
_ALWAYS = (
    *("skysieve_version", "created", "trusted", "problems", "warnings", "notes"),
    *("quality", "inputs", "settings", "seconds"),
)


def make_summary(
    kind: str,
    journal: Journal,
    *,
    inputs: Sequence[object],
    settings: object,
    quality: Mapping[str, object],
    **more: object,
) -> Summary:
    """A summary in plain JSON types, equal to what `read_summary` later returns."""
    summary = {
        "kind": kind,
        "format_version": FORMAT_VERSION,
        "skysieve_version": __version__,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "trusted": not journal.problems,
        "problems": journal.problems,
        "warnings": journal.warnings,
        "notes": journal.notes,
        **more,
        "quality": quality,
        "inputs": inputs,
        "settings": settings,
        "seconds": journal.seconds,
    }
    # JSON has no NaN or infinity: they become null.
    return dict(json.loads(json.dumps(summary, default=_plain), parse_constant=lambda _: None))


def write_summary(folder: Path, summary: Summary) -> None:
    text = json.dumps(summary, indent=2, allow_nan=False)
    (folder / FILE_NAME).write_text(text + "\n", encoding="utf-8")


def read_summary(folder: Path, *kinds: str) -> Summary:
    """The summary of a stored result, which must be of one of `kinds`, if any are named."""
    remedy = "Give a folder that skysieve wrote with --out"
    report_read(folder / FILE_NAME)
    try:
        summary = dict(json.loads((folder / FILE_NAME).read_bytes()))
        kind, version = summary["kind"], int(summary["format_version"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(folder, f"it has no readable {FILE_NAME}", remedy) from error
    if version > FORMAT_VERSION:
        cause = f"it is in format {version}, and this release reads up to {FORMAT_VERSION}"
        raise InputError(folder, cause, "Upgrade skysieve")
    if missing := [key for key in _ALWAYS if key not in summary]:
        raise InputError(folder, f"its {FILE_NAME} has no '{missing[0]}'", remedy)
    if kinds and kind not in kinds:
        raise InputError(folder, f"it holds a '{kind}' result", f"Give one of '{kinds[0]}'")
    return summary


def estimate_words(estimate: Mapping[str, Any]) -> str:
    """A parameter of a summary, to the digits that its error warrants."""
    value, error, unit = estimate["value"], estimate["error"], estimate["unit"]
    if value is None or not error:
        return f"{value} {unit}".strip()
    digits = max(0, 1 - math.floor(math.log10(error)))
    return f"{value:.{digits}f} +- {error:.{digits}f} {unit}".strip()


def _plain(value: Any) -> object:
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if hasattr(value, "tolist") and not hasattr(value, "unit"):
        return value.tolist()
    return str(value)
