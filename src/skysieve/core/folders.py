"""Output folders that appear whole or not at all, and that never cost the user a file."""

import glob
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
    replaced, and files that the user added to it are carried over. Reading one of the
    files that would be replaced is an InputError.
    """
    target = Path(out).resolve()
    staging = target.with_name(f".{target.name}.partial-{uuid.uuid4().hex[:8]}")
    try:
        _finish_replacement(target)
        _check(target, overwrite)
        staging.mkdir(parents=True)
    except OSError as error:
        cause = f"it cannot be written ({error.strerror})"
        raise InputError(out, cause, "Choose another --out") from error
    try:
        with watching(partial(refuse_replacing, target)):
            yield staging
        (staging / MANIFEST).write_text(json.dumps(_files(staging)), encoding="utf-8")
        _check(target, overwrite)
        _publish(staging, target)
        _clear_leftovers(target, staging)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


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
        cause = (
            f"its list of files, {MANIFEST}, is damaged, so yours cannot be told from skysieve's"
        )
        raise InputError(folder, cause, "Remove the folder, or choose another --out") from error


def _links(path: Path) -> Iterator[Path]:
    """A path, and each that it leads to as a symbolic link. Their folders are resolved."""
    seen = set()
    while (path := path.parent.resolve() / path.name) not in seen:
        yield path
        seen.add(path)
        path = path.parent / path.readlink() if path.is_symlink() else path


def _check(target: Path, overwrite: bool) -> None:
    remedy = "Give --out the name of a new folder"
    if not target.exists():
        return
    if not target.is_dir():
        raise InputError(target, "it is a file", remedy)
    if Path.cwd().is_relative_to(target) or os.path.ismount(target):
        cause = "it holds the working directory or is a mount point, so it cannot be replaced"
        raise InputError(target, cause, f"{remedy} inside it")
    if not any(target.iterdir()):
        return
    if not (target / MANIFEST).is_file():
        raise InputError(target, "it holds files that skysieve did not write", remedy)
    if not overwrite:
        raise InputError(target, "it already holds a result", "Add --overwrite to replace it")


def _publish(staging: Path, target: Path) -> None:
    if (target / MANIFEST).is_file():
        for name in _added_files(target):
            if (staging / name).exists():
                cause = "skysieve did not write this file, and the new result needs its name"
                raise InputError(target / name, cause, "Move it, or choose another --out")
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
    for name in _added_files(previous):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (previous / name).rename(target / name)
    shutil.rmtree(previous)


def _clear_leftovers(target: Path, spare: Path) -> None:
    """Remove what killed runs staged. Renamed first, so that a live one fails and stops there."""
    for leftover in target.parent.glob(f".{glob.escape(target.name)}.partial-{'[0-9a-f]' * 8}"):
        with suppress(OSError):
            shutil.rmtree(leftover.rename(spare))


def _previous(target: Path) -> Path:
    return target.with_name(f".{target.name}.previous")


def _files(folder: Path) -> list[str]:
    found = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in found)


def _added_files(folder: Path) -> set[str]:
    return set(_files(folder)) - written_files(folder)
