"""`skysieve export`."""

from pathlib import Path
from typing import Literal

from skysieve.cli.options import Output


def export(
    result: Path,
    /,
    *,
    output: Output,
    style: Literal["pampelmuse", "table"] = "pampelmuse",
    ids: tuple[str, ...] = (),
    min_snr: float | None = None,
) -> None:
    """Write one file a star.

    Parameters
    ----------
    result
        A folder that `skysieve stars` or `skysieve combine` wrote.
    style
        As PampelMuse writes them, for spexxy; or as tables, for specutils.
    ids
        Only these stars.
    min_snr
        Only stars with at least this signal-to-noise.
    """
    from skysieve.api.stars import run_export
    from skysieve.stars.outputs.result import read_spectra

    output.run(
        lambda *run: run_export(read_spectra(result, mapped=True), style, ids, min_snr, *run)
    )
