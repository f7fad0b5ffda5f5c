"""A simulated sky as files: channel maps, a run.toml, and the truth."""

import json
from pathlib import Path

import numpy as np

from skysieve.maps.inputs.runfile import toml_lines
from skysieve.maps.outputs.write import write_map
from skysieve.maps.simulate.sky import SimulatedSky


def write_sky(sky: SimulatedSky, folder: Path) -> Path:
    """Write into a folder that exists, and return the path of run.toml."""
    run: dict[str, object] = {"components": list(sky.model.names), "stokes": sky.stokes}
    run["patch_nside"] = sky.model.free[0].patch_nside
    lines = toml_lines(run)
    for parameter in sky.model.parameters:
        if parameter.name == "dust.temperature" and parameter.status == "fixed":
            lines += ["", "[dust]", *toml_lines({"temperature": f"{parameter.start:g} K"})]
    for index in range(len(sky.beams)):
        lines += ["", "[[channel]]", *toml_lines(_write_channel(sky, index, folder))]
    (folder / "run.toml").write_text("\n".join(lines) + "\n", encoding="utf-8")
    _write_truth(sky, folder / "truth")
    return folder / "run.toml"


def _write_channel(sky: SimulatedSky, index: int, folder: Path) -> dict[str, object]:
    channel = sky.channel(index)
    stem = f"{channel.band.frequency:03.0f}"

    def write(suffix: str, layer: str, values: np.ndarray) -> str:
        cards = {"FREQ": (channel.band.frequency, "[GHz]"), "FWHM": (channel.beam.fwhm, "[arcmin]")}
        planes = values if len(values) > 1 else values[0]
        write_map(folder / f"{stem}{suffix}.fits", sky.grid, {layer: planes}, "uK_RJ", cards)
        return f"{stem}{suffix}.fits"

    layer = "I_STOKES" if sky.stokes == "I" else "STOKES"
    entry: dict[str, object] = {"map": write("", layer, channel.values)}
    entry["frequency"] = channel.name
    if channel.beam.fwhm:
        entry["beam"] = f"{channel.beam.fwhm:g} arcmin"
    if sky.settings.uneven_noise:
        entry["noise_rms_map"] = write("_rms", "RMS", sky.rms[index, :, None] * sky.pattern)
    else:
        entry["noise_rms"] = f"{sky.rms[index, 0]:.7g} uK_RJ"
        if sky.stokes == "IQU":
            entry["polarisation_noise_rms"] = f"{sky.rms[index, 1]:.7g} uK_RJ"
    if channel.splits:
        entry["splits"] = [write(f"_half{i}", layer, h) for i, h in enumerate(channel.splits, 1)]
    return entry


def _write_truth(sky: SimulatedSky, folder: Path) -> None:
    folder.mkdir()
    for index, entry in enumerate(sky.model.components):
        planes = sky.sources[:, index] if len(sky.stokes) > 1 else sky.sources[0, index]
        cards = {"FREQ": (entry.reference, "[GHz]")} if entry.reference else {}
        write_map(folder / f"{entry.name}.fits", sky.grid, {"SIGNAL": planes}, entry.unit, cards)
    if sky.indices is not None:
        names = [name.replace(".", "_") for name in sky.truth]
        write_map(folder / "indices.fits", sky.grid, dict(zip(names, sky.indices.T, strict=True)))
    (folder / "parameters.json").write_text(
        json.dumps(sky.truth, indent=2) + "\n", encoding="utf-8"
    )
