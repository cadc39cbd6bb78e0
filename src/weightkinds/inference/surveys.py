"""Design-based covariances, by linearisation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from weightkinds.batches import Batches, add
from weightkinds.display import cell, quote
from weightkinds.errors import Unsupported
from weightkinds.inference.residuals import Residuals
from weightkinds.inference.sandwich import ONE_CLUSTER, Recipe, Spread, score_totals, squared
from weightkinds.model.keyed import Keyed
from weightkinds.model.specification import Specification, distinct


class WithinStrata(Recipe):
    """Σ over strata of G / (G − 1) × the scatter of the G units' total scores.

    A unit is a cluster, or else a row. G counts all that were drawn, with a usable row or not.
    """

    def __init__(self, spec: Specification, drawn: Keyed) -> None:
        """`drawn` counts the rows, and the used ones, of each stratum and cluster."""
        self._strata, self._cluster = spec.strata, spec.cluster
        if spec.cluster:
            named = drawn.keys[spec.cluster].notna().to_numpy()
            drawn = Keyed(drawn.keys[named], drawn.sums[named].clip(max=1))
        self._table = drawn.by(distinct(spec.strata))
        self._drawn, self._used = self._table.sums.T
        if (lone := (self._drawn == 1) & (self._used > 0)).any():
            raise self._lone(int(lone.argmax()))
        self._factors = self._drawn / np.maximum(self._drawn - 1, 1)

    def work(self, residuals: Residuals) -> Any:
        """The total scores by key; and without clusters, the rows' own squares."""
        totals = score_totals(residuals, distinct(self._strata, self._cluster))
        if self._cluster:
            return totals, 0.0
        rows = residuals.rows
        score = rows.each.counted(residuals.score)
        squares = self._factors[self._table.find(rows.frame)] * score[:, None] * score
        return totals, residuals.stack.gram(rows.pool(squares))

    def merge(self, results: Sequence[Any]) -> Any:
        totals, squares = zip(*results, strict=True)
        return Keyed.merge(totals), add(squares)

    def finish(self, total: Any, batches: Batches[Residuals]) -> Spread:
        totals, matrix = total
        if self._cluster:
            matrix = squared(totals.sums, self._factors[self._table.find(totals.keys)])
        strata = totals.by(distinct(self._strata))
        places = self._table.find(strata.keys)
        matrix = matrix - squared(strata.sums, self._factors[places] / self._drawn[places])
        units = int(self._used.sum())
        unit = f"each value of {quote(self._cluster)}" if self._cluster else "each row"
        where = f", in {len(strata):,} strata of {quote(self._strata)}" if self._strata else ""
        text = f"design-based; the independent unit is {unit} ({units:,} of them{where})"
        return Spread(matrix, text, units - len(strata))

    def _lone(self, stratum: int) -> Unsupported:
        if self._strata is None:
            return Unsupported(ONE_CLUSTER)
        label = cell(self._table.keys[self._strata].tolist()[stratum])
        return Unsupported(
            f"The stratum {label} of {quote(self._strata)} has only one cluster, so nothing shows "
            "how its clusters vary.\nHint: merge it with a similar stratum."
        )
