"""What skysieve understands of any input or result."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from skysieve.core.errors import InputError
from skysieve.core.fits import open_fits
from skysieve.core.reads import require_file
from skysieve.core.summary import estimate_words, read_summary
from skysieve.maps.inputs.describe import InputReport, describe_maps, starter_run
from skysieve.maps.inputs.runfile import is_run_file
from skysieve.stars.inputs.cube import open_cube
from skysieve.stars.inputs.describe import describe_catalog, describe_cube

FITS_SUFFIXES = {".fits", ".fit", ".fts", ".fz"}
MOST_STOKES_PLANES = 3


def describe(paths: Sequence[Path], **cube_options: Any) -> InputReport:
    """Maps are described together, as one run. A catalogue is matched to the first cube."""
    kinds = {path: kind_of(path) for path in paths}
    cube = next((path for path, kind in kinds.items() if kind == "cube"), None)
    sections = {}
    for path, kind in kinds.items():
        if kind == "result":
            sections[str(path)] = _result_facts(path)
        elif kind == "cube":
            sections[str(path)] = describe_cube(path, **cube_options)
        elif kind == "catalogue":
            sections[str(path)] = describe_catalog(path, cube and open_cube(cube, **cube_options))
    maps = [path for path, kind in kinds.items() if kind == "maps"]
    of_maps = describe_maps(maps) if maps else InputReport({}, [])
    return InputReport(sections | of_maps.sections, of_maps.problems)


def write_starter(paths: Sequence[Path], target: Path) -> None:
    """Write a run.toml for these maps. An existing file is never replaced."""
    text = starter_run(paths, target.parent)
    try:
        file = target.open("x", encoding="utf-8", errors="surrogateescape")
    except OSError as error:
        cause = f"it cannot be created ({error.strerror})"
        raise InputError(target, cause, "Give --write the name of a new file") from error
    try:
        with file:
            file.write(text)
    except BaseException:
        target.unlink()
        raise


def is_fits_file(path: Path) -> bool:
    """By its name, or else by its first card."""
    if any(suffix.lower() in FITS_SUFFIXES for suffix in path.suffixes):
        return True
    require_file(path)
    with path.open("rb") as stream:
        return stream.read(9) == b"SIMPLE  ="


def kind_of(path: Path) -> Literal["result", "cube", "catalogue", "maps"]:
    if path.is_dir():
        return "result"
    if is_run_file(path):
        return "maps"
    if not is_fits_file(path):
        return "catalogue"
    with open_fits(path) as hdus:
        shapes = [hdu.shape for hdu in hdus if hdu.is_image and len(hdu.shape) > 1]
        if not any(hdu.size for hdu in hdus):
            raise InputError(path, "it has headers but no data", "Give a cube, a map or a table")
        healpix = any(key in hdu.header for hdu in hdus for key in ("NSIDE", "ORDERING", "PIXTYPE"))
    if any(len(shape) > 2 and max(shape[:-2]) > MOST_STOKES_PLANES for shape in shapes):
        return "cube"
    return "maps" if shapes or healpix else "catalogue"


def _result_facts(folder: Path) -> dict[str, str]:
    summary = read_summary(folder)
    facts = {key: str(summary[key]) for key in ("kind", "skysieve_version", "created")}
    facts["trusted"] = "yes" if summary["trusted"] else "no: " + " ".join(summary["problems"])
    for name, fitted in summary.get("parameters", {}).items():
        facts[name] = estimate_words(fitted)
    return facts | {key: " ".join(summary[key]) for key in ("warnings", "notes") if summary[key]}
