"""A run that is stopped leaves no partial result, and harms no old one."""

import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")

STOPPED = """
import os, signal
from skysieve.api import result
from skysieve.cli.main import main
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
result.write_summary = lambda *_: os.kill(os.getpid(), {number})  # the maps are on the disk by now
main()
"""
FULL_DISK = """
import resource
from skysieve.cli.main import main
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
main()
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("script", "status", "said"),
    [
        (STOPPED.format(number=int(signal.SIGINT)), 130, "Interrupted"),
        (STOPPED.format(number=int(signal.SIGTERM)), 130, "Interrupted"),
        (STOPPED.format(number=9), -9, ""),
        (FULL_DISK, 1, "disk"),
    ],
    ids=["ctrl-c", "terminate", "kill", "full disk"],
)
def test_an_old_result_survives(command, map_result, patch_files, tmp_path, script, status, said):
    out = map_result.write(tmp_path / "out", report=False)
    before = contents(out)
    line = (
        "maps",
        patch_files / "run.toml",
        "--out",
        out,
        "--overwrite",
        "--no-report",
        "--lmax",
        "500",
    )
    ended = subprocess.run([sys.executable, "-c", script, *line], capture_output=True, text=True)
    assert ended.returncode == status, ended.stderr
    assert said in ended.stderr
    assert "Traceback" not in ended.stderr
    assert contents(out) == before
    if status == -9:  # it could not clear up, so the next run does
        assert len(list(tmp_path.iterdir())) == 2
        assert command(*line).status == 0
    assert list(tmp_path.iterdir()) == [out]


def test_a_result_is_replaced_only_on_request(command, map_result, patch_files, tmp_path):
    out = map_result.write(tmp_path / "out", report=False)
    before = contents(out)
    ended = command("maps", patch_files / "run.toml", "--out", out)
    assert (ended.status, contents(out)) == (2, before)
    assert "--overwrite" in ended.err


def test_a_folder_of_the_users_is_never_emptied(command, patch_files, tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    for name in ("maps", "batch"):
        assert command(name, patch_files / "run.toml", "--out", tmp_path, "--overwrite").status == 2
    assert contents(tmp_path) == {"thesis.tex": b"years of work"}


AT_AN_IMPORT = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
def hook(event, arguments):
    if event == "import" and arguments[0] == {module!r}:
        os.kill(os.getpid(), signal.SIGINT)
sys.addaudithook(hook)
from skysieve.cli.main import main
main()
"""


@pytest.mark.parametrize("module", ["cyclopts", "numpy._core._multiarray_umath"])
def test_ctrl_c_at_start_up(tmp_path, module):
    line = [sys.executable, "-c", AT_AN_IMPORT.format(module=module), "simulate", "maps"]
    ended = subprocess.run([*line, "--out", tmp_path / "out"], capture_output=True, text=True)
    assert (ended.returncode, len(ended.stderr.splitlines())) == (130, 1), ended.stderr


def test_an_unforeseen_fault_is_one_line():
    script = "import skysieve.cli.main as cli; cli.run = None; cli.main()"
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    [message] = ended.stderr.splitlines()
    assert ended.returncode == 1 and "TypeError" in message and "main.py" in message


def test_kernels_compile_where_no_cache_can_be_written():
    from skysieve.core.jit import kernel

    # Numba finds no place for the cache of a function that has no file, as for a read-only one.
    assert kernel(eval(compile("lambda x: 2 * x", "/nowhere/kernel.py", "eval")))(4) == 8
