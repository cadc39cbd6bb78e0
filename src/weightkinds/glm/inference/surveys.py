"""Design-based covariances, by linearisation."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import cell, quote
from weightkinds.engines.batches import Batches, add
from weightkinds.errors import InvalidLayout, Unsupported
from weightkinds.glm.inference.residuals import Residuals
from weightkinds.glm.inference.sandwich import ONE_CLUSTER, Recipe, Spread, score_totals, squared
from weightkinds.glm.model.keyed_sums import Keyed
from weightkinds.glm.model.specification import Specification, distinct


class Strata:
    """Σ over strata of (1 − G / population) × G / (G − 1) × the scatter of the G units' totals.

    A unit is a cluster, or else a row. G counts all that were drawn, with a usable row or not.
    """

    def __init__(
        self, strata: str | None, cluster: str | None, population: str | None, drawn: Keyed
    ) -> None:
        """`drawn` counts the rows, and the used ones, by stratum, cluster and population."""
        self._strata, self._cluster = strata, cluster
        self._population = population
        self.keys = distinct(self._strata, self._cluster)
        if self._cluster:
            named = drawn.keys[self._cluster].notna().to_numpy()
            drawn = Keyed(drawn.keys[named], drawn.sums[named].clip(max=1))
        self._table = drawn.by(distinct(self._strata))
        self._drawn, self._used = self._table.sums.T
        left = 1 - self._drawn / self._populations(drawn)
        if (lone := (self._drawn == 1) & (self._used > 0) & (left > 0)).any():
            raise self._lone(int(lone.argmax()))
        self._factors = left * self._drawn / np.maximum(self._drawn - 1, 1)
        self.has_census = not self._factors[self._used > 0].all()

    def factors(self, frame: pd.DataFrame) -> Array:
        """What multiplies the scatter in each row's stratum."""
        return np.asarray(self._factors[self._table.find(frame)])

    def variance(self, totals: Keyed, own: Any, square: Callable[[Any, Array], Any]) -> Any:
        """The variance of the sum of `totals`, which are by `keys`.

        `square` adds up the squares of a matrix's rows, each times a factor. Without clusters,
        `own` is that sum for the rows themselves, with their `factors`.
        """
        if self._cluster:
            own = square(totals.sums, self.factors(totals.keys))
        strata = totals.by(distinct(self._strata))
        places = self._table.find(strata.keys)
        return own - square(strata.sums, (self._factors / self._drawn)[places])

    def spread(self, matrix: Any) -> Spread:
        """A variance, with the design's degrees of freedom and its story."""
        units, factors = int(self._used.sum()), self._factors[self._used > 0]
        unit = f"each value of {quote(self._cluster)}" if self._cluster else "each row"
        where = f", in {len(factors):,} strata of {quote(self._strata)}" if self._strata else ""
        text = f"design-based; the independent unit is {unit} ({units:,} of them{where})"
        if self._population:
            text += f", out of as many as {quote(self._population)} says"
        return Spread(matrix, text, units - len(factors))

    def _populations(self, drawn: Keyed) -> Any:
        """How many units each stratum has in all."""
        if self._population is None:
            return np.inf
        pairs = drawn.by(distinct(self._strata, self._population)).keys
        sizes, places = pairs[self._population].to_numpy(float), self._table.find(pairs)
        name, units = quote(self._population), "clusters" if self._cluster else "rows"
        if (several := np.bincount(places) > 1).any():
            first, second = sizes[places == several.argmax()][:2]
            raise InvalidLayout(
                f"{name} is both {first:g} and {second:g} in {self._name(int(several.argmax()))}, "
                f"but it must be one number: how many {units} that has in the population."
            )
        if (short := sizes < self._drawn).any():
            place = int(short.argmax())
            raise InvalidLayout(
                f"{name} is {sizes[place]:g} in {self._name(place)}, from which "
                f"{self._drawn[place]:,.0f} {units} were drawn.\nHint: population= is the number "
                f"of {units} to draw from, and not the fraction that was drawn."
            )
        return sizes

    def _name(self, stratum: int) -> str:
        if self._strata is None:
            return "the sample"
        label = cell(self._table.keys[self._strata].tolist()[stratum])
        return f"the stratum {label} of {quote(self._strata)}"

    def _lone(self, stratum: int) -> Unsupported:
        if self._strata is None:
            return Unsupported(ONE_CLUSTER)
        causes = [
            "If rows were taken out of the sample, keep them all and use data.filter.",
            "If only one was drawn, merge the stratum with a similar one.",
        ]
        if self._population is None:
            causes.insert(1, "If it has no other, say so with Survey(population=).")
        if self._cluster and (self._drawn == 1).all() and len(self._drawn) > 1:
            causes = ["Every stratum has one, so strata and clusters may be swapped."]
        name, advice = self._name(stratum), " ".join(causes)
        return Unsupported(
            f"T{name[1:]} has only one cluster, so nothing shows how its clusters vary.\n"
            f"Hint: {advice[0].lower()}{advice[1:]}"
        )


class WithinStrata(Recipe):
    """The design's variance of the total score."""

    def __init__(self, spec: Specification, drawn: Keyed) -> None:
        assert spec.layout.survey is not None
        self._cluster = spec.cluster
        self._design = Strata(spec.strata, spec.cluster, spec.layout.survey.population, drawn)

    def work(self, residuals: Residuals) -> Any:
        """The total scores by key; and without clusters, the rows' own squares."""
        totals = score_totals(residuals, self._design.keys)
        if self._cluster:
            return totals, 0.0
        rows = residuals.rows
        score = rows.each.counted(residuals.score)
        squares = self._design.factors(rows.frame) * score[:, None] * score
        return totals, residuals.stack.gram(rows.pool(squares))

    def merge(self, results: Sequence[Any]) -> Any:
        totals, squares = zip(*results, strict=True)
        return Keyed.merge(totals), add(squares)

    def finish(self, total: Any, batches: Batches[Residuals]) -> Spread:
        totals, own = total
        sampled = batches.fold(self._sampled, add) if self._design.has_census else None
        spread = self._design.spread(self._design.variance(totals, own, squared))
        return replace(spread, sampled=sampled)

    def _sampled(self, residuals: Residuals) -> Any:
        """A stratum taken whole counts as a little less than none, to outweigh rounding."""
        rows = residuals.rows
        shares = np.where(self._design.factors(rows.frame) > 0, 1, -1e-9)
        return residuals.stack.gram(rows.pool(shares * rows.each.counted(residuals.information)))
