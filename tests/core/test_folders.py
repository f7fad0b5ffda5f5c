import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from skysieve.core.errors import InputError
from skysieve.core.folders import staged_folder


def write(out, text, **options):
    with staged_folder(out, **options) as staging:
        (staging / "result.txt").write_text(text)


def listing(folder):
    return sorted(path.name for path in folder.iterdir())


def test_nothing_appears_until_the_block_ends(tmp_path):
    with staged_folder(tmp_path / "new" / "out") as staging:
        (staging / "result.txt").write_text("one")
        assert not (tmp_path / "new" / "out").exists()
    assert (tmp_path / "new" / "out" / "result.txt").read_text() == "one"
    assert listing(tmp_path / "new") == ["out"]


def test_an_empty_folder_is_used(tmp_path):
    write(tmp_path, "one")
    assert (tmp_path / "result.txt").read_text() == "one"


def test_a_result_is_replaced_only_on_request(tmp_path):
    write(tmp_path / "out", "one")
    with pytest.raises(InputError, match="--overwrite"):
        write(tmp_path / "out", "two")
    write(tmp_path / "out", "three", overwrite=True)
    assert (tmp_path / "out" / "result.txt").read_text() == "three"
    assert listing(tmp_path) == ["out"]


def test_a_foreign_folder_is_never_emptied(tmp_path):
    (tmp_path / "summary.json").write_text("{}")
    with pytest.raises(InputError, match="did not write"):
        write(tmp_path, "one", overwrite=True)
    assert listing(tmp_path) == ["summary.json"]


def test_a_file_and_the_working_directory_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="working directory"):
        write(".", "one")
    Path("file").write_text("mine")
    with pytest.raises(InputError, match="it is a file"):
        write("file", "one", overwrite=True)
    with pytest.raises(InputError, match="cannot be written"):
        write("file/out", "one")


def test_files_that_the_user_added_survive_an_overwrite(tmp_path):
    out = tmp_path / "out"
    with staged_folder(out) as staging:
        (staging / "stale.txt").write_text("old")
    (out / "plots").mkdir()
    (out / "plots" / "mine.png").write_text("mine")
    for text in ("two", "three"):
        write(out, text, overwrite=True)
        assert listing(out) == [".skysieve", "plots", "result.txt"]
        assert (out / "plots" / "mine.png").read_text() == "mine"


def test_a_users_file_is_not_replaced_by_one_of_the_same_name(tmp_path):
    with staged_folder(tmp_path / "out"):
        pass
    (tmp_path / "out" / "result.txt").write_text("mine")
    with pytest.raises(InputError, match="needs its name"):
        write(tmp_path / "out", "two", overwrite=True)
    assert (tmp_path / "out" / "result.txt").read_text() == "mine"


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "disk full")])
def test_a_failure_leaves_the_old_result_and_nothing_else(tmp_path, failure):
    write(tmp_path / "out", "one")
    with pytest.raises(type(failure)), staged_folder(tmp_path / "out", overwrite=True) as staging:
        (staging / "result.txt").write_text("half")
        raise failure
    assert (tmp_path / "out" / "result.txt").read_text() == "one"
    assert listing(tmp_path) == ["out"]


KILLED_AT_A_RENAME = """
import os, pathlib, signal, sys
from skysieve.core.folders import staged_folder
rename, left = pathlib.Path.rename, int(sys.argv[2])
def fatal(path, target):
    global left
    left -= 1
    if left < 0:
        os.kill(os.getpid(), signal.SIGKILL)
    return rename(path, target)
pathlib.Path.rename = fatal
with staged_folder(sys.argv[1], overwrite=True) as staging:
    (staging / "result.txt").write_text("two")
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@pytest.mark.parametrize(("renames", "survivor"), [(0, "one"), (1, "one"), (2, "two")])
def test_a_kill_at_any_step_of_the_swap_loses_nothing(tmp_path, renames, survivor):
    out = tmp_path / "out"
    write(out, "one")
    (out / "notes.txt").write_text("mine")
    run = subprocess.run([sys.executable, "-c", KILLED_AT_A_RENAME, out, str(renames)])
    assert run.returncode == -signal.SIGKILL
    with pytest.raises(InputError, match="--overwrite"):
        write(out, "three")
    assert (out / "result.txt").read_text() == survivor
    assert (out / "notes.txt").read_text() == "mine"


def test_permissions_and_the_users_empty_folders_are_kept(tmp_path):
    out = tmp_path / "out"
    write(out, "one")
    (out / "plots/drafts").mkdir(parents=True)
    modes = {out: 0o700, out / "plots": 0o750, out / "result.txt": 0o600}
    for path, mode in modes.items():
        path.chmod(mode)
    with staged_folder(out, overwrite=True) as staging:
        assert staging.stat().st_mode & 0o777 == 0o700
        (staging / "result.txt").write_text("two")
    assert {path: path.stat().st_mode & 0o777 for path in modes} == modes
    assert (out / "plots/drafts").is_dir()


@pytest.mark.skipif(os.name != "posix", reason="needs file locks")
def test_a_second_run_to_a_folder_is_refused_and_the_first_goes_on(tmp_path):
    with staged_folder(tmp_path / "out") as staging:
        with pytest.raises(InputError, match="another run"):
            write(tmp_path / "out", "second")
        (staging / "result.txt").write_text("first")
    assert (tmp_path / "out/result.txt").read_text() == "first"
    assert listing(tmp_path) == ["out"]


@pytest.mark.parametrize("text", ["", "7", "[1]"])
def test_a_damaged_list_of_files_is_named(tmp_path, text):
    write(tmp_path / "out", "one")
    (tmp_path / "out/.skysieve").write_text(text)
    with pytest.raises(InputError, match="damaged"):
        write(tmp_path / "out", "two", overwrite=True)
