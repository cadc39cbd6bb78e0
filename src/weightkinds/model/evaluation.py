"""A likelihood's value and derivatives at one point."""

from dataclasses import dataclass, field

import numpy as np

from weightkinds.blocks import Array, fill
from weightkinds.caching import cached_property
from weightkinds.design.basis import Basis, Cholesky
from weightkinds.design.matrix import Block, Design
from weightkinds.errors import NotEstimable
from weightkinds.families.base import Family, Local
from weightkinds.families.links import Link
from weightkinds.families.response import Response

_SETTLED = 1e-10


@dataclass(frozen=True)
class Surface:
    """All that defines a log-likelihood as a function of the coefficients."""

    design: Design
    response: Response
    offset: Array | None
    family: Family
    link: Link
    basis: Basis = field(default_factory=Basis)

    @cached_property
    def working(self) -> Design:
        return self.basis.apply(self.design)

    def take(self, rows: Array) -> "Surface":
        offset = None if self.offset is None else self.offset[rows]
        design, response = self.design.take(rows), self.response[rows]
        return Surface(design, response, offset, self.family, self.link, self.basis)

    @cached_property
    def unit(self) -> float:
        """A change in η that is large. Unless the link takes logarithms, that is in y's units."""
        if self.link.name not in ("identity", "inverse"):
            return 1.0
        eta = self.link.of(self.family.first_mean(self.link, self.response))
        return float(eta.std() or np.abs(eta).max() or 1)

    @cached_property
    def sign(self) -> int:
        """The sign that η must keep, or 0. A step across the inverse link's pole finds nonsense."""
        if self.link.name != "inverse":
            return 0
        return int((self.response.y > 0).all()) - int((self.response.y < 0).all())

    def first_step(self) -> tuple[Array, Array]:
        """An η near each row's response, and the row's weight in the information there."""
        with np.errstate(all="ignore"):
            eta = self.link.of(self.family.first_mean(self.link, self.response))
        return eta, self.weights_at(eta)

    def weights_at(self, eta: Array) -> Array:
        def weights(rows: slice) -> Array:
            response = self.response[rows]
            information = self.family.local(self.link, eta[rows], response).information
            return np.asarray(response.weight * information)

        return fill(weights, len(eta), float, 1 << 15)

    def local(self, block: Block, coded: Array, observed: bool) -> Local:
        eta = block.times(coded)
        if self.offset is not None:
            eta += self.offset[block.rows]
        if self.sign:
            eta[eta * self.sign <= 0] = np.nan
        return self.family.local(self.link, eta, self.response[block.rows], observed)


class Evaluation:
    """What `evaluate` gives, at a dispersion of 1. Anything costly is worked out on first use.

    Attributes:
        coef: Where the likelihood was evaluated.
        log_kernel: The part of the log-likelihood that depends on the mean; −∞ where these
            coefficients give an impossible mean.
    """

    def __init__(self, surface: Surface, coef: Array, observed: bool = False) -> None:
        self._surface, self.coef = surface, coef
        self._working_coef = surface.basis.to_working(coef)
        with np.errstate(all="ignore"):
            coded = surface.working.coding @ self._working_coef

        def local(block: Block) -> tuple[float, Array, Array]:
            kernel, score, information = surface.local(block, coded, observed)
            weight = surface.response.weight[block.rows]
            return float((kernel * weight).sum()), score * weight, information * weight

        kernel, self._score, self._information = surface.working.sweep(local)
        possible = np.isfinite(kernel) and np.isfinite(self._score).all()
        self.log_kernel: float = kernel if possible else -np.inf

    @property
    def score(self) -> Array:
        """The gradient of the kernel."""
        return self._surface.basis.score_to_original(self._score)

    @property
    def information(self) -> Array:
        """X'WX."""
        back = self._surface.basis.score_to_original
        return back(back(self._information).T)

    @property
    def singular(self) -> bool:
        """Whether the information has no inverse here, so that there is no step."""
        return self.log_kernel == -np.inf or self._factor.root is None

    @property
    def covariance(self) -> Array:
        """The inverse of the information."""
        return self._surface.basis.covariance_to_original(self._inverse.inverse)

    def solve(self, vector: Array) -> Array:
        """The inverse of the information, times a vector."""
        basis = self._surface.basis
        return basis.to_original(self._inverse.solve(basis.score_to_working(vector)))

    @property
    def step(self) -> Array:
        """The scoring step: the inverse of the information, times the score."""
        return self._surface.basis.to_original(self._step)

    @property
    def decrement(self) -> float:
        """The length of the step, in standard errors."""
        with np.errstate(all="ignore"):
            return float(np.sqrt(abs(self._step @ self._score)))

    @cached_property
    def movement(self) -> float:
        """A bound on how far the step would move any row's linear predictor, free of units."""
        surface = self._surface
        with np.errstate(all="ignore"):
            # η is only known to the rounding error of its terms, however small the unit is.
            unit = surface.unit + 1e-5 * surface.design.bound(self.coef)
            return float(np.nan_to_num(surface.working.bound(self._step) / unit, nan=np.inf))

    @property
    def settled(self) -> bool:
        """Whether this is the maximum, to about ten digits."""
        return not self.singular and self.movement <= _SETTLED

    @cached_property
    def linear_predictor(self) -> Array:
        """Each row's η, with the offset."""
        eta = self._surface.working.times(self._working_coef)
        return eta if self._surface.offset is None else eta + self._surface.offset

    @property
    def log_determinant(self) -> float:
        """The logarithm of the determinant of the information."""
        root, transform = self._inverse.root, self._surface.basis.transform
        assert root is not None
        scales = root.diagonal() * (1 if transform is None else transform.diagonal())
        return float(-2 * np.log(np.abs(scales)).sum())

    @property
    def predictor_variance(self) -> Array:
        """The variance of each row's η, x′ (X′WX)⁻¹ x."""
        return self._surface.working.quadratic(self._inverse.inverse)

    @property
    def leverage(self) -> Array:
        """Each row's leverage, all of its copies together."""
        return np.asarray(self._surface.weights_at(self.linear_predictor) * self.predictor_variance)

    @property
    def link_curvature(self) -> Array:
        """Each row's μ″ / μ′, the derivatives being by η."""
        return np.asarray(self._surface.link.curvature(self.linear_predictor))

    @cached_property
    def _factor(self) -> Cholesky:
        return Cholesky(self._information)

    @property
    def _inverse(self) -> Cholesky:
        if self.singular:
            raise NotEstimable("The information is singular at these coefficients.")
        return self._factor

    @cached_property
    def _step(self) -> Array:
        return self._inverse.solve(self._score)
