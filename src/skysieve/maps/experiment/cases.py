"""The skies of the experiment, and what each method makes of them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.data.channels import Observation
from skysieve.maps.experiment import published
from skysieve.maps.experiment.monte_carlo import Draws, with_noise
from skysieve.maps.lagged.covariances import Lags, lagged_covariances
from skysieve.maps.lagged.estimator import Noise, signal_covariances
from skysieve.maps.outputs.result import Separation
from skysieve.maps.pipeline import separate
from skysieve.maps.pixels.linear import unmix
from skysieve.maps.settings import MapSettings
from skysieve.maps.simulate.settings import SkySimulation
from skysieve.maps.simulate.sky import SimulatedSky, simulate_sky

METHODS = {
    "lagged": MapSettings(method="lagged", reconstruction="pseudoinverse"),
    "likelihood": MapSettings(),
}
"""The paper's fit with the paper's reconstruction, and the defaults."""
REFERENCE = -1
"""The channel at 100 GHz, in which the paper scales every column to 1."""


@dataclass(frozen=True, eq=False)
class NoiseCase:
    """One sky at one level of noise, which is that at 100 GHz over the rms of the CMB.

    `draws` holds each method's Monte Carlo. The other attributes are of its first draw.
    """

    name: str
    noise: float
    sky: SimulatedSky
    draws: dict[str, Draws]

    @cached_property
    def observation(self) -> Observation:
        return with_noise(noise_free(self.sky), self.sky.settings.seed, 0)

    @cached_property
    def maps(self) -> Array:
        """[channel, pixel]."""
        return np.concatenate([channel.values for channel in self.observation.channels])

    @cached_property
    def results(self) -> dict[str, Separation]:
        return {k: separate(self.observation, self.sky.model, own) for k, own in METHODS.items()}

    @cached_property
    def true_covariances(self) -> Lags:
        """Cs at the paper's lags."""
        return lagged_covariances(self.sky.grid, self.sky.sources[0])

    def signal_covariances(self, lags: Array) -> Array:
        """[lag, channel, channel]: Cx - Cn."""
        noise = Noise.white(self.sky.grid, self.sky.rms**2)
        return signal_covariances(lagged_covariances(self.sky.grid, self.maps, lags), noise)

    def mixing(self, method: str) -> Array:
        return self.sky.model.mixing(self.draws[method].theta[0])

    def true_density(self, component: int) -> Array:
        """[cell]: the histogram of a source, on the cells of its estimate by the paper's method."""
        edges = self.results["lagged"].densities[self.sky.model.names[component]].edges
        source = self.sky.sources[0, component]
        return np.asarray(np.histogram(source, edges)[0] / np.diff(edges) / source.size)

    def true_spectrum(self, method: str) -> Array:
        """[band]: that of this sky's own CMB, as the method's bandpower windows see it."""
        grid, windows = self.sky.grid, self.results[method].power.windows["cmb"]
        spectrum = grid.modes().power(grid.analyse(self.sky.sources[0, 0]))
        return np.asarray(windows @ spectrum[: windows.shape[1]])


def simulate_at(settings: SkySimulation, noise: float = published.NOISE) -> SimulatedSky:
    sky = simulate_sky(settings)
    cmb = sky.sources[0, 0].std() * sky.model.mixing(sky.theta)[REFERENCE, 0]
    return replace(sky, rms=sky.rms * noise * cmb / sky.rms[REFERENCE])


def noise_free(sky: SimulatedSky) -> Observation:
    seen = sky.observe()
    pairs = zip(seen.channels, sky.signal, strict=True)
    return replace(seen, channels=tuple(replace(c, values=values) for c, values in pairs))


def cramer_rao_bound(sky: SimulatedSky) -> Array:
    """[parameter]: the least scatter of an unbiased fit that knows neither sources nor offsets.

    For intensity at one beam, with a noise pattern that the channels share.
    """
    mixing, rms, weights = sky.model.mixing(sky.theta), sky.rms, sky.pattern**-2.0
    unexplained = (np.eye(len(mixing)) - mixing @ unmix(mixing, rms[:, 0] ** 2)) / rms
    changes = unexplained @ sky.model.derivatives(sky.theta)
    weights = np.broadcast_to(weights, sky.grid.size)
    moments = np.cov(sky.sources[0], aweights=weights, bias=True) * weights.sum()
    information = np.einsum("pdc,ck,qdk->pq", changes, moments, changes)
    return np.asarray(np.sqrt(np.diag(np.linalg.inv(information))))
