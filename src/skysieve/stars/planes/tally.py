"""Collecting the solved chunks into spectra, errors, flags and white-light images."""

from dataclasses import replace
from functools import partial
from threading import Lock

import numpy as np
from scipy import sparse

from skysieve.core.arrays import Array, Flags
from skysieve.core.threads import thread_map
from skysieve.stars.model.flags import PlaneFlag
from skysieve.stars.model.scene import Scene, Solution
from skysieve.stars.nebula.lines import LineCube
from skysieve.stars.nebula.survey import Survey
from skysieve.stars.noise.variance import Reader
from skysieve.stars.planes.batch import Batch, Refit
from skysieve.stars.planes.blocks import Block, Chunk
from skysieve.stars.planes.calibration import (
    LAGS,
    Moments,
    calibrate,
    neighbour_products,
    plane_correlation,
    tally_residuals,
)
from skysieve.stars.solver.lanes import LANES
from skysieve.stars.solver.system import Stars


class Tally:
    """Collects the chunks. Each writes its own planes, and takes a lock for what they share.

    A block may be solved again with its gas, after `forget`.
    """

    def __init__(self, reader: Reader, scene: Scene) -> None:
        self._reader, wavelength = reader, reader.cube.wavelength
        self.scene, self._lock, planes = scene, Lock(), len(wavelength)
        described = scene.optics.columns(wavelength)
        self._fwhm, self._beta = described["fwhm"] / scene.optics.pixel, described["beta"]
        shape = len(scene.boxes), planes
        self._flux, self._error = thread_map(partial(np.full, shape), [np.float32("nan")] * 2)
        self._dq = np.full(shape, PlaneFlag.NO_DATA, np.uint8)
        products, fitted = np.zeros((2, planes, len(LAGS)))
        self._moments = Moments(products, fitted, np.zeros(planes))
        self._outliers = np.zeros(planes, int)
        self._neighbours = np.zeros((planes, 3))
        self.survey = Survey(
            scene.optics.shape,
            scene.optics.fwhm_spaxels(float(np.median(wavelength)))[::-1],
            planes,
        )
        self._spikes: dict[int, Array] = {}
        self._from_gas: dict[int, Array] = {}
        self._sums: dict[range, Array] = {}
        self._central: tuple[float, int, Stars | None] = (np.inf, 0, None)
        self._excess: dict[tuple[int, int], Array] = {}

    def source(self, known: Flags | bool = False) -> LineCube:
        """What a nebula's separation needs to know of the planes, some `known` to be nebular."""
        nebular, structure = self.survey.nebular() | known, self.survey.structure()
        if not np.any(np.isfinite(structure) & ~nebular):  # some plane must serve as the continuum
            nebular[np.argsort(structure)[0]] = False
        noise = np.multiply(*self._noise(nebular))
        correlation = plane_correlation(self._neighbours * ~nebular[:, None])
        return LineCube(self._reader, nebular, noise, correlation, dict(self._spikes))

    def forget(self, block: range) -> None:
        self._sums.pop(block, None)

    def adopt(self, chunk: Chunk, batch: Batch, refit: Refit) -> None:
        """Put another method's solution in the chunk."""
        lanes = batch.planes - chunk.planes.start
        chunk.flux[np.ix_(self.scene.free, lanes)] = refit.flux.T
        residual = np.moveaxis(batch.starlight - refit.light, 0, 2)
        used = chunk.weights[..., lanes] > 0
        chunk.residual[..., lanes] = np.where(used, residual, chunk.residual[..., lanes])
        chunk.problem.converged[lanes] &= refit.converged
        self._fwhm[batch.planes], self._beta[batch.planes] = refit.fwhm, refit.beta

    def add_errors(self, block: Block, chunk: Chunk) -> None:
        """Call it while the chunk holds the weighted, unconstrained solution."""
        problem, count, at = chunk.problem, len(chunk.planes), _span(chunk)
        products, voxels, sums = tally_residuals(
            chunk.data, chunk.residual, chunk.weights, chunk.scratch
        )
        self._neighbours[at] = neighbour_products(chunk.scratch)[:count]
        if not block.nebula.lines:
            if block.caution is not None:
                chunk.scratch[:] *= block.caution
            variance = products[:, 0] / np.maximum(voxels, 1)
            self.survey.add(chunk.planes, chunk.scratch, variance, problem.bends())
        pixels, lanes = np.divmod(chunk.spikes, LANES)
        self._spikes |= {at.start + lane: pixels[lanes == lane] for lane in set(lanes.tolist())}
        self._from_gas |= {plane: gas.variance for plane, gas in block.gas(chunk.planes)}
        self._moments.products[at], self._moments.count[at] = products[:count], voxels[:count]
        self._moments.fitted[at] = block.fitted_products + problem.freedom()[:count, None]
        self._outliers[at] = np.bincount(lanes, minlength=LANES)[:count]
        self._dq[:, at] = _flags(block, chunk, voxels[:count] + self._outliers[at])[:, :count]
        self._error[:, at] = np.sqrt(problem.variance()[:, :count])
        distance = abs(block.middle - self.scene.reference.wavelength)
        with self._lock:
            self._sums[block.planes] = self._sums.get(block.planes, np.zeros(1)) + sums
            if (distance, at.start) < self._central[:2]:
                self._central = distance, at.start, problem.stars

    def add_scatter(self, chunk: Chunk, difference: Array) -> None:
        """A method's `difference` [star, lane] from the optimal one is independent of that one's
        error, so their variances add."""
        at = _span(chunk)
        measured = self._dq[:, at] != PlaneFlag.NO_DATA
        ratio = np.where(measured, difference[:, : len(chunk.planes)] / self._error[:, at], 0)
        self._excess[at.start, at.stop] = np.sum(ratio**2, axis=1) / np.maximum(
            measured.sum(axis=1), 1
        )

    def add_fluxes(self, chunk: Chunk) -> None:
        count, at = len(chunk.planes), _span(chunk)
        flux, dq = chunk.flux[:, :count], self._dq[:, at]
        measured = dq != PlaneFlag.NO_DATA
        dq[measured & (flux == 0)] |= PlaneFlag.AT_ZERO.value
        dq[measured & ~chunk.problem.converged[:count]] |= PlaneFlag.NOT_CONVERGED.value
        self._flux[:, at] = np.where(measured, flux, np.nan)
        self._error[:, at][~measured] = np.nan

    def solution(self) -> Solution:
        nebular = np.isin(np.arange(len(self._fwhm)), list(self._from_gas))
        scale, factor = self._noise(nebular)
        inflation = scale * factor
        self._error *= np.sqrt(inflation).astype(np.float32)
        for (start, stop), excess in self._excess.items():
            self._error[:, start:stop] *= np.sqrt(1 + excess[:, None] / inflation[start:stop])
        for plane, variance in self._from_gas.items():
            error = self._error[:, plane]
            self._dq[variance > error**2, plane] |= PlaneFlag.NEBULA.value
            error[:] = np.sqrt(error**2 + variance)
        data, residual, count, chi2 = sum(self._sums.values(), np.zeros(1))
        count = np.where(count > 0, count, np.nan)
        assert self._central[2] is not None
        neighbour, correlation = _worst_neighbours(self._central[2].correlation)
        return Solution(
            flux=self._flux,
            error=self._error,
            dq=self._dq,
            variance_scale=scale * self._reader.scale,
            correlation_factor=np.sqrt(factor),
            plane_correlation=plane_correlation(self._neighbours * ~nebular[:, None]) + 0 * scale,
            outliers=self._outliers,
            nebular=nebular,
            fwhm=self._fwhm,
            beta=self._beta,
            neighbour=neighbour,
            correlation=correlation,
            data=data / count,
            residual=residual / count,
            chi2=chi2 / count / np.nanmedian(scale),
        )

    def _noise(self, nebular: Flags) -> tuple[Array, Array]:
        """As `calibrate`. The gas hides the noise of its planes, which take their neighbours'."""
        count = self._moments.count
        scale, factor = calibrate(replace(self._moments, count=count * ~nebular))
        clean = np.flatnonzero(np.isfinite(scale))
        for values in (scale, factor):
            values[nebular] = np.interp(np.flatnonzero(nebular), clean, values[clean])
        return scale, factor


def _span(chunk: Chunk) -> slice:
    return slice(chunk.planes.start, chunk.planes.stop)


def _flags(block: Block, chunk: Chunk, voxels: Array) -> Array:
    """[star, lane], given the number of live `voxels` in each plane."""
    (core, around), marks = block.squares, chunk.scratch
    dq = np.zeros((len(core), LANES), np.uint8)
    if (voxels < marks[..., 0].size).any():
        dq[core.collect(np.equal(chunk.variance, 0, out=marks)) > 0] |= PlaneFlag.BAD_CORE.value
    if chunk.spikes.size:
        marks[:] = 0
        marks.reshape(-1)[chunk.spikes] = 1
        dq[core.collect(marks) > 0] |= PlaneFlag.OUTLIER.value
    dq[around.collect(chunk.weights) == 0] = PlaneFlag.NO_DATA
    return dq


def _worst_neighbours(correlation: sparse.csr_array) -> tuple[Array, Array]:
    others = sparse.csr_array(correlation - sparse.diags_array(correlation.diagonal()))
    worst = np.asarray(abs(others).argmax(axis=1)).ravel()
    value = np.asarray(others[np.arange(len(worst)), worst]).ravel()
    return np.where(value != 0, worst, -1), value
