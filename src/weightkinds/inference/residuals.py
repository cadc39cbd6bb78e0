"""How far each record lies from its fitted mean, and the sums of that."""

from collections.abc import Callable

import numpy as np

from weightkinds.blocks import Array, fill
from weightkinds.caching import cached_property
from weightkinds.display import cell
from weightkinds.errors import InvalidModel
from weightkinds.families.response import Response
from weightkinds.fitting.model import Model
from weightkinds.model.evaluation import Evaluation
from weightkinds.records.base import or_ones, product

_BLOCK_ROWS = 1 << 15


class Residuals:
    """Arrays have one value a row, and it is that of one of the row's records.

    A Summary row's records differ from each other. Its value is that of their mean, and the
    scatter about that mean is added to every sum of squares.
    """

    def __init__(self, model: Model, at: Evaluation | Array) -> None:
        """`at` is a point of the likelihood, or each pattern's η."""
        self._model, self._at = model, at
        self._family, self._link = model.spec.family, model.spec.link
        self._records = records = model.rows.records
        self._multiplier = or_ones(product(records.copies, records.sampling), len(records))

    @cached_property
    def mean_sampling_weight(self) -> float:
        """Sums of squares are divided by this, so that the scale of a survey's weights cancels."""
        sampling = self._records.sampling
        return 1.0 if sampling is None else float(sampling.mean(dtype=float))

    @cached_property
    def eta(self) -> Array:
        at = self._at
        return self._model.rows.spread(at.linear_predictor if isinstance(at, Evaluation) else at)

    @cached_property
    def score(self) -> Array:
        """The derivative of the record's log-likelihood by η."""
        return self._each(lambda eta, row: self._family.local(self._link, eta, row).score)

    @cached_property
    def information(self) -> Array:
        return self._each(lambda eta, row: self._family.local(self._link, eta, row).information)

    @cached_property
    def deviances(self) -> Array:
        return self._each(lambda eta, row: self._family.deviance(self._link, eta, row).clip(0))

    @cached_property
    def pearsons(self) -> Array:
        """(y − μ)² w / V(μ), which is the score squared over the information."""

        def squared(eta: Array, row: Response) -> Array:
            _, score, information = self._family.local(self._link, eta, row)
            return np.where(score == 0, 0, score * (score / information))

        return self._each(squared)

    @property
    def raw(self) -> Array:
        return np.asarray(self._model.each_record.y - self._link.mean(self.eta))

    def of_rows(self, kind: str) -> Array:
        """Signed residuals. A Summary's is that of its mean, whose weight is n."""
        if kind not in ("deviance", "pearson", "response"):
            raise InvalidModel(
                f'kind= must be "deviance", "pearson" or "response", not {cell(kind)}.'
            )
        if kind == "response":
            return self.raw
        squares = self.deviances if kind == "deviance" else self.pearsons
        if self._records.scatter is not None:
            squares = squares * or_ones(self._records.size, len(squares))
        return np.asarray(np.copysign(np.sqrt(squares), self.raw))

    @cached_property
    def deviance(self) -> float:
        return self._total(self.deviances)

    @cached_property
    def pearson_chi2(self) -> float:
        return self._total(self.pearsons)

    @property
    def squared_scores(self) -> Array:
        """The sum of the squared scores of each row's records."""
        squares: Array = self._multiplier * self.score**2
        scatter = self._records.scatter
        return squares if scatter is None else squares + scatter * self.information

    @property
    def total_scores(self) -> Array:
        """The sum of the scores of each row's records, with any sampling weight."""
        return np.asarray(self._multiplier * self.score)

    @cached_property
    def vanish(self) -> bool:
        """Whether the model goes through every value, so that only rounding error is left."""
        scatter, y = self._records.scatter, self._model.each_record.y
        if scatter is not None and scatter.any():
            return False
        return bool(np.abs(self.raw).max() <= 1e-14 * np.abs(y).max())

    def _each(self, per_weight: Callable[[Array, Response], Array]) -> Array:
        eta, response = self.eta, self._model.each_record

        def work(rows: slice) -> Array:
            return np.asarray(response.weight[rows] * per_weight(eta[rows], response[rows]))

        return fill(work, len(eta), float, _BLOCK_ROWS)

    def _total(self, values: Array) -> float:
        scatter = self._records.scatter
        total = (self._multiplier * values).sum() + (0 if scatter is None else scatter.sum())
        return float(total / self.mean_sampling_weight)
