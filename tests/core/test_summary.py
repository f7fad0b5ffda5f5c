import queue
from dataclasses import dataclass
from pathlib import Path

import astropy.units as u
import numpy as np
import pytest

from skysieve.core.errors import InputError
from skysieve.core.journal import Journal
from skysieve.core.summary import make_summary, read_summary, write_summary


@dataclass
class Settings:
    mask: Path
    lags: tuple


def summary_of(journal):
    quality = {"chi2": np.float32(1.5), "bad": np.nan, "row": np.arange(2), "beam": 3 * u.deg}
    settings = Settings(Path("mask.fits"), (0, 5))
    return make_summary("maps", journal, inputs=["\u03c9 Cen"], settings=settings, quality=quality)


def test_a_summary_reads_back_equal(tmp_path):
    summary = summary_of(Journal())
    write_summary(tmp_path, summary)
    assert read_summary(tmp_path, "maps") == summary
    assert summary["quality"] == {"chi2": 1.5, "bad": None, "row": [0, 1], "beam": "3.0 deg"}
    assert summary["settings"] == {"mask": "mask.fits", "lags": [0, 5]}


def test_only_a_problem_withdraws_trust():
    journal = Journal()
    journal.warn("faint patch")
    assert summary_of(journal)["trusted"]
    journal.distrust("no convergence")
    assert not summary_of(journal)["trusted"]


def test_other_folders_kinds_and_later_formats_are_refused(tmp_path):
    with pytest.raises(InputError, match="no readable"):
        read_summary(tmp_path)
    write_summary(tmp_path, summary_of(Journal()))
    with pytest.raises(InputError, match="'maps' result"):
        read_summary(tmp_path, "stars")
    write_summary(tmp_path, summary_of(Journal()) | {"format_version": 99})
    with pytest.raises(InputError, match="Upgrade"):
        read_summary(tmp_path)


def test_messages_are_shown_as_typed_and_only_on_request(capsys):
    Journal().note("quiet")
    Journal(show=True).warn("[bold]star:smile:[/bold]")
    assert capsys.readouterr().err == "warning: [bold]star:smile:[/bold]\n"


def test_a_log_is_told_how_far_a_long_stage_has_come(monkeypatch):
    journal, lines = Journal(show=True), queue.Queue()
    monkeypatch.setattr("skysieve.core.journal._FIRST_SIGN", 0.001)
    monkeypatch.setattr("skysieve.core.journal._NEXT_SIGN", 0.001)
    monkeypatch.setattr(journal, "say", lambda text, style="": lines.put(text))
    with journal.stage("fit", 4) as advance:
        advance(1)
        told = (lines.get(timeout=10) for _ in range(1000))
        assert "fit... 25%" in told
