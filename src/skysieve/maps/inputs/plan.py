"""What a channel's description, its header and the built-in constants say, in that order."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from skysieve.core.errors import InputError
from skysieve.maps.data.channels import Beam, Channel
from skysieve.maps.inputs import instruments
from skysieve.maps.inputs.bandpass import FREQUENCY_RANGE, built_in_band, read_band
from skysieve.maps.inputs.beams import read_beam
from skysieve.maps.inputs.instruments import Instrument
from skysieve.maps.inputs.layers import holds_no_sky, stokes_layers
from skysieve.maps.inputs.rimo import FREQUENCY_TOLERANCE
from skysieve.maps.inputs.runfile import plain_name
from skysieve.maps.inputs.source import Source
from skysieve.maps.inputs.units import UNIT_CHOICES, Unit, parse_unit, quantity
from skysieve.maps.model.emission import Bandpass


@dataclass(frozen=True, eq=False)
class ChannelPlan:
    """A channel, understood but not yet read.

    `stokes` are those of the run that it has, in `layers`; it is empty if the channel has none.
    `native` is set for an archive map at its own resolution. `beam` is None where unknown.
    """

    spec: Channel
    source: Source
    band: Bandpass
    stokes: str
    layers: list[int]
    unit: Unit
    instrument: Instrument | None
    native: bool
    beam: Beam | None
    facts: dict[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        traced = self.band.template_of
        return self.spec.name or (
            f"{traced} template" if traced else f"{self.band.frequency:.4g} GHz"
        )

    @property
    def frame(self) -> str | None:
        """Planck's and WMAP's maps are galactic, though WMAP's seldom say so."""
        return self.source.grid.frame or ("G" if self.instrument else None)

    @property
    def has_doppler_quadrupole(self) -> bool:
        """A map that only names an `instrument` may be a simulation, and is left as it is."""
        kept = self.instrument is not None and self.instrument.keeps_doppler_quadrupole
        observed = self.spec.instrument is None and not self.source.grid.has_border
        return kept and observed and "I" in self.stokes


def make_plan(spec: Channel, source: Source, stokes: str) -> ChannelPlan:
    if spec.columns is None and not source.name.endswith("]") and holds_no_sky(source):
        remedy = "Leave it out, or give it as a channel's noise or as the mask in a run.toml"
        raise InputError(source.name, "it is labelled as noise, hits or a mask", remedy)
    file_name = "" if source.in_memory else Path(source.name).name
    instrument = (
        instruments.recognise(source.header, file_name)
        if spec.instrument is None
        else instruments.named_instrument(spec.instrument, source.name)
    )
    band = _band(spec, source, instrument, file_name)
    facts = {"instrument": instrument.name if instrument else "not recognised"}
    layers = stokes_layers(source, stokes, spec.columns)
    if layers is None and stokes == "IQU":
        stokes, layers = "I", stokes_layers(source, "I")
    if layers is None and stokes == "I":
        raise InputError(source.name, "it holds no intensity map", 'Set stokes = "QU"', "stokes")
    stokes, layers = (stokes, layers) if layers else ("", [])
    unit = layer_unit(source, layers, spec, instrument) if layers else Unit("rj", 1.0)
    facts["layers"] = ", ".join(source.labels[layer] for layer in layers)
    facts["unit"] = str(spec.unit or source.units[layers[0] if layers else 0])

    stated = instruments.stated_fwhm(source.header, file_name)
    native = (
        instrument is not None
        and not source.grid.has_border
        and source.grid.nside in instrument.nsides
        and not instruments.seems_smoothed(source.header, file_name)
        and (stated is None or stated < 1.2 * instrument.fwhm)
    )
    beam, facts["beam"] = None, "not given"
    if spec.beam is not None:
        beam, facts["beam"] = read_beam(spec.beam, band.frequency, source.name), "given"
    elif stated is not None:
        beam, facts["beam"] = Beam(stated), "from the header or name"
    elif instrument and (native or spec.instrument):
        beam, facts["beam"] = Beam(instrument.fwhm), "built in"
    return ChannelPlan(spec, source, band, stokes, layers, unit, instrument, native, beam, facts)


def layer_unit(
    source: Source, layers: list[int], spec: Channel, instrument: Instrument | None
) -> Unit:
    """The one unit of the sky's layers."""
    texts = [source.units[layer] for layer in layers if source.units[layer]]
    text = texts[0] if texts else ""
    unit = parse_unit(text if spec.unit is None else spec.unit)
    own = [parse_unit(each) for each in texts]
    if spec.unit is not None and unit and source.in_memory and texts:
        # A Quantity knows its size, and `unit` only adds which temperature it is.
        unit = own[0].like(unit) if own[0] else None
        if unit is None or unit.scale != getattr(parse_unit(spec.unit), "scale", None):
            cause = f"it is in {text}, but its unit is given as {spec.unit}"
            raise InputError(source.name, cause, "Give one of them, or make them agree")
    if unit and instrument:
        unit = unit.like(Unit("cmb", 1.0))
    remedy = f"Set its unit in run.toml or Channel: {UNIT_CHOICES}"
    if unit is None:
        said = text if spec.unit is None else spec.unit
        cause = f"its unit '{said}' is not understood" if said else "it has no unit"
        raise InputError(source.name, cause, remedy, "unit")
    if unit.scale == "bare":
        cause = f"its unit '{spec.unit or text}' may be CMB or Rayleigh-Jeans temperature"
        raise InputError(source.name, cause, remedy, "unit")
    if spec.unit is None and any(not each or each.like(unit) != unit for each in own):
        raise InputError(
            source.name, f"its columns differ in unit: {', '.join(texts)}", remedy, "unit"
        )
    return unit


def flips_u(source: Source, spec: Channel) -> bool:
    """Whether U is in the IAU's convention, and so has the sign opposite to ours."""
    stated = source.header.get("POLCCONV") or source.header.get("POLCONV")
    word = str(spec.polarisation_convention or stated or "COSMO").strip().upper()
    if word not in ("COSMO", "HEALPIX", "IAU"):
        cause = f"its polarisation convention '{word}' is unknown"
        raise InputError(source.name, cause, 'Set polarisation_convention = "COSMO" or "IAU"')
    return word == "IAU"


def _band(spec: Channel, source: Source, instrument: Instrument | None, file_name: str) -> Bandpass:
    if spec.frequency is not None:
        frequency = quantity(spec.frequency, "GHz", source.name, "frequency")
    elif instrument:
        frequency = instrument.frequency
    else:
        frequency = instruments.stated_frequency(source.header, file_name) or 0.0
    single = isinstance(spec.bandpass, str | Path) and Path(spec.bandpass).name.lower() == "none"
    if (spec.bandpass is None or single) and spec.frequency is None and not frequency:
        remedy = "Give its frequency in a run.toml, which `skysieve inspect` can start for you"
        raise InputError(source.name, "its frequency is not known", remedy, "frequency")
    band = Bandpass(frequency)
    if spec.bandpass is not None and not single:
        band = read_band(spec.bandpass, frequency or None, source.name, instrument)
    elif instrument and not single:
        measured = built_in_band(instrument)
        if (
            measured.ghz is not None
            and abs(frequency / measured.frequency - 1) < FREQUENCY_TOLERANCE
        ):
            band = measured
    if not FREQUENCY_RANGE[0] <= band.frequency <= FREQUENCY_RANGE[1]:
        remedy = "Check its unit: {:g} to {:g} GHz are supported".format(*FREQUENCY_RANGE)
        raise InputError(source.name, f"its frequency is {band.frequency:g} GHz", remedy)
    if spec.template_of is None:
        return band
    return replace(band, template_of=plain_name(str(spec.template_of)))
