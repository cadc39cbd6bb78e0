"""A survey's errors for the means of its subpopulations."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from weightkinds.blocks import Array
from weightkinds.conversion.grouping.groups import Groups, group
from weightkinds.errors import Unsupported
from weightkinds.glm.inference.surveys import DesignTotals, StratifiedDesign
from weightkinds.glm.model.keyed_sums import Keyed
from weightkinds.glm.model.specification import distinct
from weightkinds.layouts import Survey


class Design:
    """The `used` rows of a survey's frame, in groups. The others still count as drawn."""

    def __init__(self, survey: Survey, frame: pd.DataFrame, used: Array, groups: Groups) -> None:
        self._survey, self._groups = survey, groups
        self._frame = frame[list(survey.columns)][used]
        self._refusal = ""
        if survey.replicates:
            self.reason = "A mean has no error if some replicate leaves out all of its rows."
            return
        self.reason = "A mean has no error if all of its rows are in one cluster."
        keys = distinct(survey.strata, survey.cluster, survey.population)
        drawn = Keyed.of(frame, keys, [None, used])
        try:
            self._strata = StratifiedDesign(survey, drawn)
        except Unsupported as error:
            self.reason = self._refusal = str(error)
            return
        self._factors = self._strata.factors(self._frame)
        units = group(self._frame, self._strata.keys)
        self._keys = self._frame[self._strata.keys].take(units.first)
        self._cells = group(pd.DataFrame({0: units.codes, 1: groups.codes}, copy=False), [0, 1])
        self._places = units.codes[self._cells.first], groups.codes[self._cells.first]

    def errors(self, gaps: Array, weight: Array) -> Array:
        """The error of each group's mean, from its rows' weight × (value − mean). See `reason`."""
        if self._refusal:
            return np.full(len(self._groups), np.nan)
        variance = self._replicated if self._survey.replicates else self._linearised
        return np.asarray(np.sqrt(variance(gaps, weight).clip(0)))

    def _replicated(self, gaps: Array, weight: Array) -> Array:
        full = self._frame[self._survey.weight].to_numpy(float)
        gaps, weight, squares = gaps / full, weight / full, np.zeros(len(self._groups))
        for name in self._survey.replicates:
            other = self._frame[name].to_numpy(float)
            squares += (self._groups.sum(other * gaps) / self._groups.sum(other * weight)) ** 2
        return self._survey.variance_scale * squares

    def _linearised(self, gaps: Array, weight: Array) -> Array:
        groups, shape = self._groups, (len(self._keys), len(self._groups))
        totals = Keyed(self._keys, sparse.csr_array((self._cells.sum(gaps), self._places), shape))
        own = None if self._survey.cluster else groups.sum(self._factors * gaps**2)
        variance = self._strata.variance(DesignTotals(totals, own)) / groups.sum(weight) ** 2
        if not self._survey.cluster:
            return np.asarray(variance)
        # One cluster's gaps add up to 0, which is an error only if its stratum was taken whole.
        clusters = np.bincount(self._places[1], self._cells.sum(weight) > 0)
        return np.where(
            (clusters == 1) & (groups.sum(self._factors * weight) > 0), np.nan, variance
        )


def _squares(totals: Any, factors: Array) -> Array:
    return np.asarray(factors @ totals.power(2))
