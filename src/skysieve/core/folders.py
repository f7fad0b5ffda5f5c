"""Output folders that appear whole or not at all, and that never cost the user a file."""

import glob
import json
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from skysieve.core.errors import InputError
from skysieve.core.reads import watching

MANIFEST = ".skysieve"
"""Lists the files that skysieve wrote in a folder. No other file is ever deleted."""


@contextmanager
def staged_folder(out: str | Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a hidden folder to write in, which becomes `out` if the block succeeds.

    `out` is checked on entry, so enter before long work. With `overwrite`, an earlier result is
    replaced; its permissions, and whatever the user added to it, are carried over. Reading a file
    that would be replaced is an InputError, as is a second run to the same folder.
    """
    target = Path(out).resolve()
    with _staging(target, overwrite) as staging:
        with watching(partial(refuse_replacing, target)):
            yield staging
        names = sorted(_files(staging) - {MANIFEST})
        (staging / MANIFEST).write_text(json.dumps(names), encoding="utf-8")
        _check(target, overwrite)
        _publish(staging, target)
        for leftover in (each for each in _stagings(target) if not _is_live(each)):
            with suppress(OSError):
                _discard(leftover, target)


def refuse_replacing(folder: Path, path: Path) -> None:
    """Refuse an input that a new result in `folder` would replace, or a link that leads to one."""
    for step in _links(path) if (folder / MANIFEST).is_file() else ():
        for parent in (each for each in step.parents if each.is_dir() and each.samefile(folder)):
            name = step.relative_to(parent).as_posix()
            if name.lower() in map(str.lower, written_files(folder)):
                cause = f"it is an input, and writing to {folder} would destroy it"
                raise InputError(path, cause, "Choose another --out")


def written_files(folder: Path) -> set[str]:
    """What skysieve wrote in a folder that has a `MANIFEST`."""
    try:
        return {MANIFEST, *map(os.fspath, json.loads((folder / MANIFEST).read_bytes()))}
    except (ValueError, TypeError) as error:
        cause = f"its list of files, {MANIFEST}, is damaged, so yours cannot be told from the rest"
        raise InputError(folder, cause, "Remove the folder, or choose another --out") from error


def _links(path: Path) -> Iterator[Path]:
    """A path, and each that it leads to as a symbolic link. Their folders are resolved."""
    seen = set()
    while (path := path.parent.resolve() / path.name) not in seen:
        yield path
        seen.add(path)
        path = path.parent / path.readlink() if path.is_symlink() else path


@contextmanager
def _staging(target: Path, overwrite: bool) -> Iterator[Path]:
    """A hidden folder beside `target`. A lock on its manifest tells other runs that it is live."""
    staging = _new_name(target)
    busy = InputError(target, "another run is writing it", "Wait for it, or choose another --out")
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, staging, ignore_errors=True)
        try:
            staging.mkdir(parents=True)
            stack.enter_context(_locked(staging))
            if any(_is_live(other) for other in _stagings(target) if other != staging):
                raise busy
            _finish_replacement(target)
            _check(target, overwrite)
            if target.exists():
                _copy_access(target, staging)
        except OSError as error:
            cause = f"it cannot be written in {target.parent} ({error.strerror})"
            raise InputError(target, cause, "Choose another --out") from error
        try:
            yield staging
        except FileNotFoundError as error:
            if staging.exists():
                raise
            raise busy from error  # where there are no locks, it took this run for a dead one


@contextmanager
def _locked(staging: Path) -> Iterator[None]:
    """Raises BlockingIOError if a live run has the lock. Some file systems have no locks."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    with (staging / MANIFEST).open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:
            pass
        yield


def _is_live(staging: Path) -> bool:
    try:
        if (staging / MANIFEST).exists():
            with _locked(staging):
                pass
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _check(target: Path, overwrite: bool) -> None:
    remedy = "Give --out the name of a new folder"
    if not target.exists():
        return
    if not target.is_dir():
        raise InputError(target, "it is a file", remedy)
    if Path.cwd().is_relative_to(target) or os.path.ismount(target):
        cause = "it holds the working directory or is a mount point, so it cannot be replaced"
        raise InputError(target, cause, f"{remedy} inside it")
    if not os.access(target, os.W_OK):
        raise InputError(target, "it is read-only", remedy)
    if not any(target.iterdir()):
        return
    if not (target / MANIFEST).is_file():
        raise InputError(target, "it holds files that skysieve did not write", remedy)
    if not overwrite:
        raise InputError(target, "it already holds a result", "Add --overwrite to replace it")
    written_files(target)


def _publish(staging: Path, target: Path) -> None:
    if (target / MANIFEST).is_file():
        for name in _added(target, staging):
            if (staging / name).exists():
                cause = "skysieve did not write this file, and the new result needs its name"
                raise InputError(target / name, cause, "Move it, or choose another --out")
        for path in staging.rglob("*"):
            if (old := target / path.relative_to(staging)).exists():
                _copy_access(old, path)
        target.rename(_previous(target))
    elif target.exists():
        target.rmdir()
    try:
        staging.rename(target)
    finally:
        _finish_replacement(target)


def _finish_replacement(target: Path) -> None:
    """Complete or undo the swap of two folders, also after a run that was killed during it."""
    previous = _previous(target)
    if not (previous / MANIFEST).is_file():
        return
    if not target.exists():
        previous.rename(target)
        return
    for name in _added(previous, target):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (previous / name).rename(target / name)
    _discard(previous, target)


def _added(old: Path, new: Path) -> list[Path]:
    """What the user put in `old`, from there: files, and whole folders that `new` lacks."""
    written = set(map(Path, written_files(old)))
    own_folders = {folder for name in written for folder in name.parents}

    def within(folder: Path) -> Iterator[Path]:
        for path in folder.iterdir():
            name = path.relative_to(old)
            if not path.is_dir(follow_symlinks=False):
                yield from () if name in written else (name,)
            elif name in own_folders or (new / name).is_dir():
                yield from within(path)
            else:
                yield name

    return list(within(old))


def _copy_access(old: Path, new: Path) -> None:
    """The group, the mode and any access lists, as far as this user and file system allow."""
    with suppress(OSError, AttributeError):
        os.chown(new, -1, old.stat().st_gid)
    with suppress(OSError):
        shutil.copystat(old, new)
        os.utime(new)


def _discard(folder: Path, target: Path) -> None:
    """Renamed first, so that what an interruption leaves of it is known as a leftover."""
    shutil.rmtree(folder.rename(_new_name(target)), ignore_errors=True)


def _new_name(target: Path) -> Path:
    return target.with_name(f".{target.name}.partial-{uuid.uuid4().hex[:8]}")


def _stagings(target: Path) -> list[Path]:
    return list(target.parent.glob(f".{glob.escape(target.name)}.partial-{'[0-9a-f]' * 8}"))


def _previous(target: Path) -> Path:
    return target.with_name(f".{target.name}.previous")


def _files(folder: Path) -> set[str]:
    found = (path for path in folder.rglob("*") if not path.is_dir(follow_symlinks=False))
    return {path.relative_to(folder).as_posix() for path in found}
