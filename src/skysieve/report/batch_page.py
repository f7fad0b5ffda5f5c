"""The report of a batch, which leads to those of its items."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

from skysieve.core.summary import FILE_NAME, Summary
from skysieve.report.page import REPORT_NAME, Link, Listing, Page

_OUTCOMES = {
    "done": "it ran, and can be trusted",
    "skipped": "an earlier run's result is up to date, and can be trusted",
    "untrusted": "it has a result, which cannot be trusted",
    "outdated": "its result is from other inputs or settings",
    "failed": "this run made no result",
}


def page(summary: Summary, outcomes: Any, folder: Path) -> Page:
    """`outcomes` is the batch's table, and `folder` holds its items' folders."""
    rows = [dict(row) for row in Listing.of_table("", outcomes).rows]
    for row in (row for row in rows if row["outcome"] != "failed"):
        name = str(row["name"])
        for file in (REPORT_NAME, FILE_NAME):
            if (folder / name / file).exists():
                row["name"] = Link(name, f"{quote(name, errors='surrogateescape')}/{file}")
                break
    seen = set(outcomes["outcome"].tolist())
    meanings = [f"{name.title()}: {text}." for name, text in _OUTCOMES.items() if name in seen]
    return Page("Batch", summary, [Listing("Outcomes", rows, " ".join(meanings))])
