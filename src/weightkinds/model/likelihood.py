"""The function that a fitter climbs."""

import numpy as np
from numpy.typing import ArrayLike

from weightkinds.blocks import Array
from weightkinds.caching import cached_property
from weightkinds.design.basis import Cholesky
from weightkinds.display import counted
from weightkinds.errors import InvalidModel
from weightkinds.model.evaluation import Evaluation, Surface


class Likelihood:
    """A log-likelihood as a function of the coefficients, summed in blocks without building X."""

    def __init__(self, surface: Surface) -> None:
        self._surface = surface
        self._last: Evaluation | None = None

    def evaluate(self, coef: ArrayLike, *, observed: bool = False) -> Evaluation:
        """The kernel, score and information at `coef`.

        The information is the expected one, or with `observed` minus the second derivative.
        """
        point = np.array(coef, float)
        if point.shape != (self._surface.design.columns,):
            raise InvalidModel(
                f"evaluate needs {counted(self._surface.design.columns, 'coefficient')}, "
                f"not an array of shape {point.shape}."
            )
        point.flags.writeable = False
        if observed:
            return Evaluation(self._surface, point, observed=True)
        if self._last is None or not np.array_equal(self._last.coef, point):
            self._last = Evaluation(self._surface, point)
        return self._last

    def times(self, coef: ArrayLike) -> Array:
        """X coef, without the offset."""
        return self._surface.design.times(np.asarray(coef, float))

    def dot(self, values: ArrayLike) -> Array:
        """X' values, for one value a row."""
        return self._surface.design.dot(np.asarray(values, float))

    def guess(self) -> Array:
        """Coefficients to start from: a weighted regression of the linked response on X."""
        surface = self._surface
        eta, weight = surface.first_step()
        coef = self._regress(eta, weight)
        can_be_impossible = surface.sign or (surface.family.positive and surface.link.name != "log")
        if can_be_impossible and self.evaluate(coef).singular:
            # Start from the overall mean instead, lifted clear of any offset.
            level = np.full_like(eta, surface.link.of(surface.response.average))
            weight = surface.weights_at(level)
            if surface.offset is not None:
                level += surface.offset - surface.offset.min()
            coef = self._regress(level, weight)
        return coef

    @cached_property
    def sample(self) -> "Likelihood | None":
        """The likelihood of a fixed sample of the rows, for a cheap start; None if few rows."""
        rows = sample_rows(self._surface)
        return None if rows is None else Likelihood(self._surface.take(rows))

    def _regress(self, eta: Array, weight: Array) -> Array:
        surface = self._surface
        target = weight * (eta if surface.offset is None else eta - surface.offset)
        _, dot, gram = surface.working.sweep(lambda b: (0.0, target[b.rows], weight[b.rows]))
        factor = Cholesky(gram)
        if factor.root is None:
            return np.zeros(len(dot))
        return surface.basis.to_original(factor.solve(dot))


def sample_rows(surface: Surface) -> Array | None:
    rows = surface.design.rows
    size = max(rows // 32, 200 * surface.design.columns, 1 << 13)
    if size > rows // 8:
        return None
    # One row from each stretch: sorted data are covered evenly, and no period can match the step.
    stretch = rows // size
    starts = np.arange(0, rows - stretch + 1, stretch)
    return starts + np.random.default_rng(0).integers(stretch, size=len(starts))
