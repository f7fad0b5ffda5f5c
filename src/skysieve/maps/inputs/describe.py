"""What is understood of a maps input, and a run.toml to start from. No pixel is read."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from skysieve.core.errors import InputError
from skysieve.core.journal import Journal
from skysieve.maps.data.channels import Channel
from skysieve.maps.inputs import noise
from skysieve.maps.inputs.load import as_run, plan_run, planned_model
from skysieve.maps.inputs.opening import open_source
from skysieve.maps.inputs.plan import ChannelPlan, flips_u, make_plan
from skysieve.maps.inputs.runfile import toml_lines
from skysieve.maps.inputs.source import Source
from skysieve.maps.model.choice import choose_components, fixed_dust
from skysieve.maps.model.mixing import SkyModel

# What a channel may leave unsaid: an example for the starter file, which also stands in for it so
# that the rest of the channel can still be described.
EXAMPLES = {"frequency": "100 GHz", "unit": "uK_CMB", "ordering": "ring", "pixel_size": "3 arcmin"}
NO_MASK = '# mask = "mask.fits"  # with none, the model is fitted to the whole sky'


@dataclass(frozen=True)
class InputReport:
    """`sections` are titled lists of facts. `problems` would stop a run."""

    sections: dict[str, dict[str, str]]
    problems: list[str]


def describe_maps(channels: Any) -> InputReport:
    """Of anything that `load_inputs` takes. A file that cannot be opened raises InputError."""
    run, journal = as_run(channels), Journal()
    sections, problems = {}, []
    for number, spec in enumerate(run.channels, 1):
        plan, lacking = _lenient_plan(spec, number, run.settings.get("stokes"))
        sections[f"{number}. {plan.source.name}"] = _facts(plan, lacking)
        problems += [str(error) for error in lacking.values()]
    if not problems and (len(run.channels) > 1 or run.folder):
        try:
            planned = plan_run(run, {}, journal)
            model = planned_model(planned, None, journal)
        except InputError as error:
            problems.append(str(error))
        else:
            sections["Model"] = _model_facts(model)
            remarks = journal.notes + journal.warnings
            sections["Run"] = {
                "stokes": planned.settings.stokes or "I",
                "grid": str(planned.patch or planned.grid),
                **{key: str(value) for key, value in run.settings.items()},
                **{f"note {index}": text for index, text in enumerate(remarks, 1)},
            }
    return InputReport(sections, problems)


def starter_run(paths: Any, folder: Path) -> str:
    """The text of a run.toml for these map files, to be saved in `folder`."""
    run = as_run(paths)
    if run.folder is not None:
        raise InputError(run.source, "it is a run.toml already", "Give the map files instead")
    plans = [_lenient_plan(spec, number, None) for number, spec in enumerate(run.channels, 1)]
    stokes = "QU" if any(plan.stokes == "QU" for plan, _ in plans) else "I"
    components, fixed = ["cmb", "synchrotron", "dust"], {}
    if not any("frequency" in lacking for _, lacking in plans):
        frequencies = [plan.band.frequency for plan, _ in plans]
        components = choose_components(frequencies, stokes)
        fixed = fixed_dust(frequencies) if "dust" in components else {}
        plans.sort(key=lambda pair: pair[0].band.frequency)
    mask = run.settings.get("mask")
    lines = toml_lines({"components": components, "stokes": stokes})
    lines += toml_lines({"mask": _relative(mask, folder)}) if mask else [NO_MASK]
    if fixed:
        values = {key: f"{own:g} K" if key == "temperature" else own for key, own in fixed.items()}
        lines += ["", "[dust]  # too few channels see it to fit these", *toml_lines(values)]
    for plan, lacking in plans:
        known = {"map": _relative(plan.spec.map, folder)}
        if "frequency" not in lacking:
            known["frequency"] = f"{plan.band.frequency:g} GHz"
        lines += ["", "[[channel]]", *toml_lines(known)]
        lines += [
            f'# {key} = "{EXAMPLES[key]}"  # NEEDED: set it, and remove the #' for key in lacking
        ]
        facts = _facts(plan, lacking)
        lines.append(f'# beam = "30 arcmin"  # now: {facts["beam"]}')
        lines.append(f'# noise_rms = "50 uK_CMB arcmin"  # now: {" ".join(facts["noise"].split())}')
    return "\n".join(lines) + "\n"


def _relative(path: Any, folder: Path) -> str:
    whole, base = Path(path).absolute(), folder.resolve()
    whole = whole.parent.resolve() / whole.name
    return (Path(os.path.relpath(whole, base)) if whole.anchor == base.anchor else whole).as_posix()


def _lenient_plan(
    spec: Channel, number: int, stokes: str | None
) -> tuple[ChannelPlan, dict[str, InputError]]:
    """The plan, with stand-ins for the keys that it lacks, and the error that each would cause."""
    lacking: dict[str, InputError] = {}
    while True:
        try:
            return _any_stokes(spec, open_source(spec, f"channel {number}"), stokes), lacking
        except InputError as error:
            key = error.key
            if key not in EXAMPLES or getattr(spec, key) is not None:
                raise
            lacking[key] = error
            stand_in: dict[str, Any] = {key: EXAMPLES[key]}
            spec = replace(spec, **stand_in)


def _any_stokes(spec: Channel, source: Source, stokes: str | None) -> ChannelPlan:
    try:
        return make_plan(spec, source, stokes or "I")
    except InputError as error:
        if stokes or error.key != "stokes":
            raise
        return make_plan(spec, source, "QU")


def _facts(plan: ChannelPlan, lacking: dict[str, InputError]) -> dict[str, str]:
    source, band = plan.source, plan.band
    facts = {"grid": str(source.grid)}
    if not source.grid.has_border:
        facts["ordering"] = ("NESTED" if source.nested else "RING") + ", partial" * source.partial
    facts["contents"] = ", ".join(source.labels)
    facts["frequency"] = f"{band.frequency:g} GHz" + ", with a bandpass" * (band.ghz is not None)
    facts |= plan.facts
    if plan.beam is not None:
        shape = "Gaussian" if plan.beam.table is None else "tabulated"
        facts["beam"] = f"{plan.beam.fwhm:.4g} arcmin, {shape}, {facts['beam']}"
    if "U" in plan.stokes:
        facts["polarisation"] = "IAU" if flips_u(source, plan.spec) else "COSMO"
    facts["noise"] = noise.in_words(plan, noise.find_noise(plan)) if plan.stokes else "not used"
    if "pixel_size" in lacking:
        facts["grid"] = "an image of {1} x {0} pixels".format(*source.grid.shape)
    return facts | dict.fromkeys(lacking, "not known")


def _model_facts(model: SkyModel) -> dict[str, str]:
    facts = {"components": ", ".join(model.names)}
    for p in model.parameters:
        fitted = "fitted" if p.status == "free" else "fitted if the data allow"
        words = f"fixed at {p.start:g} {p.unit}".strip() if p.status == "fixed" else fitted
        words += " with the prior {:g} +- {:g}".format(*p.prior) if p.prior else ""
        facts[p.name] = words + (f", in patches of nside {p.patch_nside}" if p.patch_nside else "")
    return facts
