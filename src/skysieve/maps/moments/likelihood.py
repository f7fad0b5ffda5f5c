"""The Gaussian likelihood of the cross-spectra, with the CMB's power profiled out of each bin.

    R = C a a' + G G' + N,    G = columns x links x amplitudes(ell)

The columns are the foregrounds' laws and then their moments. `links` is lower triangular with a
unit diagonal, so that they all may correlate, as in Bedini et al.'s model; none correlates with
the CMB. The logarithm of each amplitude is a smooth function of ln(ell).

Every derivative of R is a term u v' + v u', and the pair of vectors is all that is formed of it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.model.components import WIDEST
from skysieve.maps.model.mixing import SkyModel
from skysieve.maps.moments.basis import Moment, all_moments
from skysieve.maps.moments.cross import CrossSpectra
from skysieve.maps.pixels.linear import diagonal, transpose
from skysieve.maps.power.theory import b_templates

type Point = dict[str, Array]
"""By name: "theta"; "amplitudes" [source, field, knot]; "links"; "level" [channel], the logarithm
of a factor on the noise; and, if they are fitted, "scale" (a wider "level"), "red" [channel, 3],
"gains", "shifts", and "standard" (r and the lensing amplitude, in place of a free BB)."""

RED_PIVOT = 30.0  # the multipole at which the first parameter gives the red noise over the white
THETA_STEP = 1e-5  # spreads


@dataclass(frozen=True, eq=False)
class SkyTerms:
    """What the parameters act on.

    cmb      its place among the components.
    rms      [channel]: a typical noise, in which the columns have unit length.
    extra    [channel, moment]: the `moments`, each made orthogonal to its law's earlier columns.
    slopes   [channel, source]: each column's relative change with its band's frequency.
    knots    ln(ell) of the amplitudes' knots.
    limits   by moment: its law's place among the sources, and the logarithm of the most that its
             amplitude may be, over the law's.
    """

    model: SkyModel
    cmb: int
    rms: Array
    knots: Array
    moments: tuple[Moment, ...]
    extra: Array
    slopes: Array
    limits: tuple[tuple[int, float], ...] = ()

    def laws(self, theta: Array) -> Array:
        """[..., channel, source]."""
        found = np.delete(self.model.mixing(theta), self.cmb, -1)
        return np.asarray(found / np.linalg.norm(found / self.rms[:, None], axis=-2, keepdims=True))

    def columns(self, point: Point, theta: Array | None = None) -> Array:
        """[..., channel, source], as the channels respond."""
        laws = self.laws(point["theta"] if theta is None else theta)
        extra = np.broadcast_to(self.extra, (*laws.shape[:-1], self.extra.shape[1]))
        shifts = point.get("shifts", np.zeros(1))[:, None]
        response = np.exp(point.get("gains", np.zeros(1))[:, None] + shifts * self.slopes)
        return np.asarray(np.concatenate([laws, extra], -1) * response)

    def cmb_column(self, point: Point) -> Array:
        return np.asarray(
            self.model.column(self.cmb, point["theta"]) * np.exp(point.get("gains", 0))
        )

    def hats(self, ell: Array) -> Array:
        """[ell, knot]: linear interpolation, which carries on beyond the last knot."""
        place = (np.log(np.maximum(ell, 2)) - self.knots[0]) / (self.knots[1] - self.knots[0])
        below = np.clip(place.astype(int), 0, len(self.knots) - 2)
        each, beyond = np.eye(len(self.knots)), (place - below)[:, None]
        return np.asarray(each[below] * (1 - beyond) + each[below + 1] * beyond)

    def links(self, point: Point) -> Array:
        links = np.eye(len(point["amplitudes"]))
        links[np.tri(len(links), k=-1, dtype=bool)] = point["links"]
        return links

    def amplitudes(self, point: Point, field: Array, ell: Array) -> Array:
        """[row, source]."""
        logarithm = np.einsum("srk,rk->rs", point["amplitudes"][:, field], self.hats(ell))
        return np.asarray(np.exp(np.minimum(logarithm, 40)))

    def ceiling(self, parent: Array, limit: float) -> Array:
        """[field, knot]: the highest logarithm of a moment's amplitude, given its parent's.

        Parameters that vary on small scales move the parent's power there from the large ones.
        """
        return np.asarray(np.maximum.accumulate(parent + self.knots, 1) - self.knots + limit)

    def about(self, theta: Array) -> SkyTerms:
        """The same moments, taken about other parameters."""
        known = {moment.parameters: moment for moment in all_moments(self.model, theta)}
        laws = len(self.model.names) - 1
        terms: SkyTerms | None = replace(
            self, moments=(), extra=self.extra[:, :0], slopes=self.slopes[:, :laws], limits=()
        )
        for moment in self.moments:
            terms = terms and terms.with_moment(known.get(moment.parameters, moment), theta)
        return terms or self

    def with_moment(self, moment: Moment, theta: Array) -> SkyTerms | None:
        """None if the moment adds nothing to the span of the columns."""
        column, parent = moment.column / self.rms, moment.owner - (moment.owner > self.cmb)
        before = np.c_[self.laws(theta), self.extra] / self.rms[:, None]
        laws = len(before.T) - len(self.moments)
        family = [
            parent,
            *(laws + n for n, own in enumerate(self.moments) if own.owner == moment.owner),
        ]
        new, left = (
            column - own @ np.linalg.lstsq(own, column)[0] for own in (before, before[:, family])
        )
        if not np.linalg.norm(new) > 1e-6 * np.linalg.norm(column):
            return None
        law = self.model.column(moment.owner, theta) / self.rms
        size = np.linalg.norm(left) / np.linalg.norm(law)
        return replace(
            self,
            moments=(*self.moments, moment),
            extra=np.c_[self.extra, left / np.linalg.norm(left) * self.rms],
            limits=(*self.limits, (parent, float(np.log(size * WIDEST ** len(moment.parameters))))),
            slopes=np.c_[self.slopes, self.slopes[:, parent]],
        )


def red_powers(ell: Array) -> Array:
    """[3, ell]: the logarithm of the red noise over the white is a parabola in ln(ell)."""
    return np.asarray(np.log(np.maximum(ell, 2) / RED_PIVOT) ** np.arange(3)[:, None])


def noise_factors(point: Point, ell: Array) -> tuple[Array, Array]:
    """[channel, ell]: the factor on the stated noise, and the red part of it."""
    white = np.exp(point["level"] + point.get("scale", 0))[:, None] * np.ones(len(ell))
    red = np.exp(np.minimum(point["red"] @ red_powers(ell), 20)) if "red" in point else 0 * white
    return white + red, red


class Expected:
    """The model at one point. Arrays are [row, ...].

    root      G. `rest` is R without the CMB.
    weights   [channel]: unit response to the CMB, and the least variance.
    floor     the power that noise and foregrounds leave under those weights; `total` is measured.
    """

    def __init__(self, terms: SkyTerms, point: Point, cross: CrossSpectra) -> None:
        self.terms, self.point, self.cross = terms, point, cross
        live = cross.live
        self.columns, self.links = terms.columns(point), terms.links(point)
        self.amplitudes = terms.amplitudes(point, cross.field, cross.ell)
        self.amplitudes *= np.sqrt(np.maximum(cross.scale, 0))[:, None]
        self.root = self.columns @ self.links * self.amplitudes[:, None] * live[..., None]
        factor, self._red = noise_factors(point, cross.nodes)
        self.noise = np.sum(cross.noise * factor, -1) + 1e-12 * diagonal(cross.covariance)
        self.noise = np.where(live, self.noise, terms.rms**2)
        each = np.eye(live.shape[1])
        rest = self.root @ transpose(self.root) + cross.leaked + self.noise[:, None] * each
        lower = np.linalg.cholesky(rest / terms.rms / terms.rms[:, None])
        self._log_det = 2 * np.log(diagonal(lower)).sum(1)
        self._white = np.linalg.inv(lower) / terms.rms * live[:, None]
        self.cmb = terms.cmb_column(point) * live
        along = np.matvec(self._white, self.cmb)
        self.floor = 1 / (np.sum(along**2, axis=1) + 1e-300)
        self.weights = np.vecmat(along, self._white) * self.floor[:, None]
        self._along = along * np.sqrt(self.floor)[:, None]
        self.total = np.vecdot(self.weights, np.matvec(cross.covariance, self.weights)) + 1e-300
        self._profiled, self.power = self.total > self.floor, np.maximum(self.total - self.floor, 0)
        if "standard" in point:
            self._profiled &= cross.field == 0
            standard = point["standard"] @ self._b_templates
            self.power = np.where(cross.field == 0, self.power, standard)

    @cached_property
    def _b_templates(self) -> Array:
        return np.asarray(b_templates(self.cross.ell) * self.cross.scale * self.cross.field)

    @property
    def cost(self) -> float:
        cross, ratio = self.cross, 1 + self.power / self.floor
        each = np.sum(self._white @ cross.covariance * self._white, axis=(1, 2))
        each += self._log_det + np.log(ratio) + self.total / self.floor * (1 / ratio - 1)
        if cross.difference is not None:
            own = diagonal(cross.difference - cross.leaked) / self.noise + np.log(self.noise)
            each += np.sum(own * cross.live, axis=1)
        return float(cross.count @ each) / 2

    @cached_property
    def whitening(self) -> Array:
        """[row, channel, channel]: the inverse of a root of R, with the CMB at its best power."""
        shrink = (1 + self.power / self.floor) ** -0.5 - 1
        change = shrink[:, None, None] * self._along[..., None] * self._along[:, None]
        return np.asarray(self._white + change @ self._white)

    def scores(
        self, columns: Array | None = None, powers: Array | None = None
    ) -> tuple[Array, Array]:
        """The gradient of the cost and its expected second derivatives, in the order of the point.

        They go on for the amplitudes of more sources, with columns[source, channel] and each of
        powers[row, source, shape].
        """
        cross, white = self.cross, self.whitening
        u, v, kind, factor = self.derivatives(transpose(white))
        if columns is not None and powers is not None:
            kind = np.append(kind, u.shape[1] + np.arange(len(columns)).repeat(powers.shape[2]))
            added = columns @ transpose(white)
            u, v = np.hstack([u, added]), np.hstack([v, added / 2])
            factor = np.c_[factor, powers.reshape(len(factor), -1)]
        miss = white @ cross.covariance @ transpose(white) - np.eye(white.shape[1])
        of_cmb = 2 * np.matvec(u, self._along) * np.matvec(v, self._along) * self._profiled[:, None]
        gradient, crossed = -2 * np.vecdot(u @ miss, v), u @ transpose(v)
        information = 2 * ((u @ transpose(u)) * (v @ transpose(v)) + crossed * transpose(crossed))
        information -= of_cmb[..., None] * of_cmb[:, None]
        if cross.difference is not None:
            own = np.arange(white.shape[1])  # the noise comes first
            seen = diagonal(cross.difference - cross.leaked) / self.noise
            gradient[:, own] -= (seen - 1) / self.noise * cross.live
            information[:, own, own] += cross.live / self.noise**2
        factor = factor * np.sqrt(cross.count / 2)[:, None]
        half = information.take(kind, axis=2) * factor[:, None]
        total = np.einsum("rp,rpq->pq", factor, half.take(kind, axis=1))
        return np.sqrt(cross.count / 2) @ (gradient[:, kind] * factor), total

    def derivatives(self, basis: Array) -> tuple[Array, Array, Array, Array]:
        """u, v, kind and factor: parameter p changes basis' R basis by factor[row, p] times
        u v' + v u', where each of u and v is [row, kind[p], vector].

        `basis` is [row, channel, vector]. The first kinds are the channels' noise.
        """
        terms, point, cross = self.terms, self.point, self.cross
        channels, rows = basis * cross.live[..., None], len(basis)
        sources = transpose(self.root) @ channels
        pairs: list[tuple[Array, Array]] = []

        def add(u: Array, v: Array) -> Array:
            """The kinds of these terms."""
            pairs.append((u, v))
            end = sum(own.shape[1] for own, _ in pairs)
            return np.arange(end - u.shape[1], end)

        def plain(kinds: Array) -> tuple[Array, Array]:
            return kinds, np.ones((rows, len(kinds)))

        noise = add(channels, channels / 2)

        def theta() -> tuple[Array, Array]:
            steps = THETA_STEP * np.array([p.spread for p in terms.model.free])
            moved = terms.columns(point, point["theta"] + np.diag(steps)) - self.columns
            # Each moves one column alone.
            links = np.insert(self.links, terms.cmb, 0, axis=0)[terms.model.owners]
            u = moved.sum(-1) / steps[:, None] @ channels
            return plain(add(u, links * self.amplitudes[:, None] @ sources))

        def amplitudes() -> tuple[Array, Array]:
            fields = np.eye(point["amplitudes"].shape[1])[cross.field]
            each = (fields[..., None] * terms.hats(cross.ell)[:, None]).reshape(rows, -1)
            return np.repeat(add(sources, sources), each.shape[1]), np.tile(each, len(self.links))

        def links() -> tuple[Array, Array]:
            later, earlier = np.nonzero(np.tri(len(self.links), k=-1))
            kinds = add((self.columns.T @ channels)[:, later], sources[:, earlier])
            return kinds, self.amplitudes[:, earlier]

        def red() -> tuple[Array, Array]:
            factor = cross.noise * self._red @ red_powers(cross.nodes).T
            return np.repeat(noise, 3), factor.reshape(rows, -1)

        def gains() -> tuple[Array, Array]:
            cmb = self.power[:, None] * np.vecmat(self.cmb, channels)
            return plain(add(channels, self.root @ sources + self.cmb[..., None] * cmb[:, None]))

        def standard() -> tuple[Array, Array]:
            cmb = np.vecmat(self.cmb, channels)[:, None]
            return np.repeat(add(cmb, cmb / 2), 2), self._b_templates.T

        def shifts() -> tuple[Array, Array]:
            moved = self.columns * terms.slopes @ self.links * self.amplitudes[:, None]
            return plain(add(channels, moved @ sources))

        makers: dict[str, Callable[[], tuple[Array, Array]]] = {
            **dict.fromkeys(
                ("level", "scale"),
                lambda: (
                    noise,
                    cross.noise.sum(-1) * np.exp(point["level"] + point.get("scale", 0)),
                ),
            ),
            **{
                each.__name__: each
                for each in (theta, amplitudes, links, red, gains, shifts, standard)
            },
        }
        kinds, factors = zip(*(makers[name]() for name in point), strict=True)
        u, v = map(np.hstack, zip(*pairs, strict=True))
        return u, v, np.concatenate(kinds), np.hstack(factors)
