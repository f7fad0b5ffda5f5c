"""Several extractions of one field, merged star by star."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.table import Table

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError, refuse_above
from skysieve.core.journal import Journal
from skysieve.core.summary import make_summary
from skysieve.core.threads import thread_map
from skysieve.stars.combine.frames import LIGHT_SPEED, Resampler, common_grid, velocity_corrections
from skysieve.stars.combine.identity import Star, identify, star_names
from skysieve.stars.combine.repeats import digests, refuse_copies, refuse_shared_noise
from skysieve.stars.combine.stack import (
    MOTION_SIGMAS,
    band_means,
    median,
    merge_exposures,
    transparency,
)
from skysieve.stars.inputs.units import parse_unit
from skysieve.stars.inputs.wavelengths import spectral_cards, stated_medium
from skysieve.stars.model.flags import PlaneFlag, StarFlag
from skysieve.stars.outputs.convert import edge_distances
from skysieve.stars.outputs.result import Spectra, read_spectra

MAX_EXPOSURES = 500

_CHUNK_VALUES = 500_000


@dataclass(frozen=True)
class _Exposure:
    spectra: Spectra
    rows: Array
    """[combined star]: its row in this exposure, or -1."""
    resample: Resampler
    gain: float
    """To the first exposure's unit, over a typical error, which keeps squares within float32."""

    def read(self, stars: slice | Array) -> tuple[Array, Array, Array]:
        """Flux, variance and dq [star, plane] on the common grid."""
        rows = self.rows[stars]
        gain = np.where(rows < 0, np.nan, self.gain).astype(np.float32)[:, None]
        flux, variance = self.resample(
            self.spectra.flux[rows] * gain, self.spectra.error[rows] * gain
        )
        return flux, variance, self.spectra.dq[rows][:, self.resample.nearest]


def combine_spectra(
    sources: Sequence[Spectra | str | Path], journal: Journal | None = None
) -> Spectra:
    """Combine results or their folders. Fluxes are on the scale of the clearest exposure."""
    journal = journal or Journal()
    names, results = _load(sources, journal)
    speeds, frame = velocity_corrections(names, [result.header for result in results], journal)
    grids = [r.wavelength * (1 + v / LIGHT_SPEED) for r, v in zip(results, speeds, strict=True)]
    wavelength = common_grid(names, grids)
    stars = identify(names, results)
    typical = float(np.nan_to_num(median(results[0].error[:50].ravel(), 0))) or 1.0
    exposures = [
        _Exposure(
            result,
            np.array([star.rows.get(n, -1) for star in stars]),
            Resampler.between(grids[n], wavelength),
            _unit_factor(names[n], result, results[0]) / typical,
        )
        for n, result in enumerate(results)
    ]
    rows = np.array([exposure.rows for exposure in exposures])
    refuse_shared_noise(names, results, rows, lambda n, some: exposures[n].read(some)[:2])
    step = max(1, _CHUNK_VALUES // (len(wavelength) * len(results)))
    chunks = [slice(start, start + step) for start in range(0, len(stars), step)]
    flux, error = np.empty((2, len(stars), len(wavelength)), np.float32)
    dq, motion = np.empty(flux.shape, np.uint8), np.empty(len(stars))

    def read(chunk: slice) -> list[Array]:
        return [np.array(part) for part in zip(*(e.read(chunk) for e in exposures), strict=True)]

    def merge(chunk: slice) -> Array:
        values, variance, flags = read(chunk)
        speed = LIGHT_SPEED * np.median(np.diff(np.log(wavelength)))
        merged = merge_exposures(values / clear, variance / clear**2, wavelength, speed)
        flux[chunk], error[chunk] = typical * merged.flux, typical * np.sqrt(merged.variance)
        used = np.isfinite(values) & ~merged.rejected
        dq[chunk] = np.bitwise_or.reduce(np.where(used, flags, 0), axis=0)
        dq[chunk][merged.rejected.any(axis=0)] |= PlaneFlag.OUTLIER.value
        dq[chunk][~used.any(axis=0)] = PlaneFlag.NO_DATA.value
        motion[chunk] = merged.motion
        advance(1)
        return np.asarray(merged.rejected.sum(axis=(1, 2)))

    with journal.stage("transparency"):
        level, spread = np.concatenate(thread_map(lambda c: band_means(*read(c)[:2]), chunks), 2)
        own = np.array([each.spectra.scale_error[each.resample.nearest] for each in exposures])
        clear, scale_error = transparency(level, spread, own)
        clear = clear.astype(np.float32)[:, None]
    with journal.stage("combine", len(chunks)) as advance:
        rejected = np.sum(thread_map(merge, chunks), axis=0)

    table = _star_table(stars, results, median(flux / error, 1), motion)
    quality: dict[str, float] = {
        "exposures": len(results),
        "stars": len(stars),
        "moving_lines": int(np.sum(motion >= MOTION_SIGMAS)),
        "rejected_values": int(rejected.sum()),
        "scale_error": float(scale_error.max()),
    }
    correlations = [result.summary["quality"].get("plane_correlation") for result in results]
    if None not in correlations:
        quality["plane_correlation"] = float(np.mean(correlations))
    if all(len(star.rows) == 1 for star in stars):
        journal.warn("No star is in more than one exposure.")
    log = {
        "source": names,
        "date": [result.header.get("DATE-OBS", "") for result in results],
        "exptime": [result.header.get("EXPTIME", np.nan) for result in results],
        "transparency": np.median(clear[:, 0], axis=1),
        "velocity_correction": speeds,
        "stars": [len(result.stars) for result in results],
        "rejected": rejected,
        "digests": [" ".join(digests(result)) for result in results],
    }
    return Spectra(
        wavelength=wavelength,
        flux=flux,
        error=error,
        scale_error=scale_error.astype(np.float32),
        dq=dq,
        stars=table,
        skipped=_never_measured(results, stars),
        psf=Table(),
        profile=Table(),
        calibration=Table(),
        images={},
        unit=results[0].unit,
        header=_header([result.header for result in results], frame),
        spectral_header=spectral_cards(wavelength, stated_medium(results[0].spectral_header)),
        summary=make_summary("combined", journal, inputs=names, settings={}, quality=quality),
        exposures=Table(log, units={"exptime": "s", "velocity_correction": "km/s"}),
    )


def _load(
    sources: Sequence[Spectra | str | Path], journal: Journal
) -> tuple[list[str], list[Spectra]]:
    if len(sources) < 2:
        raise InputError("combine", "it was given fewer than two results", "Give two or more")
    refuse_above("combine", "exposures", len(sources), MAX_EXPOSURES, "Combine them in groups")
    names, results = [], []
    for n, source in enumerate(sources, start=1):
        held = isinstance(source, Spectra)
        result = source if isinstance(source, Spectra) else read_spectra(Path(source), mapped=True)
        names.append(name := f"exposure {n}" if held else str(source))
        results.append(result)
        if stated_medium(result.spectral_header) != stated_medium(results[0].spectral_header):
            own, first = (
                stated_medium(each.spectral_header) or "an unknown medium"
                for each in (result, results[0])
            )
            cause = f"its wavelengths are in {own}, but those of {names[0]} are in {first}"
            raise InputError(name, cause, "Reduce both cubes in the same way, or see --medium")
        if not result.summary.get("trusted", True):
            journal.distrust(f"{name} is not trusted: {' '.join(result.summary['problems'])}")
    refuse_copies(names, results)
    return names, results


def _unit_factor(name: str, result: Spectra, first: Spectra) -> float:
    if result.unit == first.unit:
        return 1.0
    own, wanted = parse_unit(result.unit), parse_unit(first.unit)
    if own is None or wanted is None or not own.is_equivalent(wanted):
        cause = f"its unit is '{result.unit}', but that of the first exposure is '{first.unit}'"
        raise InputError(name, cause, "Calibrate the cubes in the same way")
    return float(own.to(wanted))


def _star_table(stars: list[Star], results: list[Spectra], snr: Array, motion: Array) -> Table:
    """Each star's position and magnitude are those of the first exposure that has it."""
    table = Table({"id": star_names(stars)})
    firsts = [next(iter(star.rows.items())) for star in stars]
    for key in ("x", "y", "ra", "dec", "mag", "members"):
        if all(key in result.stars.colnames for result in results):
            columns = [np.asarray(result.stars[key]) for result in results]
            table[key] = [columns[n][row] for n, row in firsts]
            table[key].unit = results[0].stars[key].unit
    own = [np.asarray(result.stars["flags"]) for result in results]
    flags = np.array([np.bitwise_or.reduce([own[n][r] for n, r in s.rows.items()]) for s in stars])
    flags[[star.id is not None for star in stars]] &= ~flags.dtype.type(StarFlag.FOUND)
    flags[[bool(star.parts) for star in stars]] |= StarFlag.MERGED.value
    if "members" in table.colnames:
        table["members"] = np.maximum(table["members"], [len(star.parts) for star in stars])
    table["snr"] = snr
    table["flags"] = flags | np.where(motion >= MOTION_SIGMAS, StarFlag.LINES_MOVE.value, 0)
    table["edge_distance"] = np.fmax.reduce(_gathered(stars, map(edge_distances, results)))
    if all("continuum_error" in result.stars.colnames for result in results):
        # The same neighbours and PSF model are behind each, so they do not average down.
        errors, ratios = (
            _gathered(stars, (r.stars[key] for r in results)) for key in ("continuum_error", "snr")
        )
        weights = np.nan_to_num(ratios**2) + 1e-6 * np.isfinite(errors)
        total = weights.sum(axis=0)
        table["continuum_error"] = np.nansum(errors * weights, 0) / np.where(total, total, np.nan)
    table["exposures"], table["line_motion"] = [len(star.rows) for star in stars], motion
    return table


def _gathered(stars: list[Star], columns: Iterable[Array]) -> Array:
    """[exposure, star] from a column of each exposure's table, NaN where it lacks the star."""
    padded = (np.append(np.asarray(column, float), np.nan) for column in columns)
    return np.array([own[[s.rows.get(n, -1) for s in stars]] for n, own in enumerate(padded)])


def _never_measured(results: list[Spectra], stars: list[Star]) -> Table:
    """The catalogue rows that no exposure has a spectrum of, with the first reason given."""
    seen, parts = {str(star.id) for star in stars}, []
    for skipped in (result.skipped for result in results if len(result.skipped)):
        words = [str(star) for star in skipped["id"].tolist()]
        parts.append(skipped[np.array([word not in seen for word in words])])
        seen.update(words)
    if not parts:
        return results[0].skipped
    shared = [key for key in parts[0].colnames if all(key in part.colnames for part in parts)]
    columns = [np.concatenate([np.asarray(part[key]) for part in parts]) for key in shared]
    return Table(columns, names=shared, units={key: parts[0][key].unit for key in shared})


def _header(headers: list[fits.Header], frame: str | None) -> fits.Header:
    """The earliest exposure's cards, with the total exposure time and the mean date."""
    header = min(headers, key=lambda cards: cards.get("MJD-OBS", np.inf)).copy()
    for key in ("AIRMASS", "VELOSYS", "SPECSYS", "EXPTIME"):
        header.remove(key, ignore_missing=True)
    times = np.array([cards.get("EXPTIME", np.nan) for cards in headers])
    middles = np.array([cards.get("MJD-OBS", np.nan) for cards in headers]) + times / 2 / 86400
    if times.sum() > 0:
        header["EXPTIME"] = times.sum()
        if np.isfinite(middles).all():
            header["MJD-AVG"] = np.average(middles, weights=times)
    if frame:
        header["SPECSYS"] = frame
    header["NCOMBINE"] = len(headers)
    return header
