"""Counts and totals of the rows that a model uses. They need no design."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from weightkinds.blocks import Array
from weightkinds.engines.batches import Batches, Total, Totals, add
from weightkinds.glm.model.keyed_sums import KeyedSums
from weightkinds.glm.model.rows import ModelRows, count_rows
from weightkinds.glm.model.specification import Specification, distinct
from weightkinds.records.base import exact_total
from weightkinds.validation.dataset import unpack


class DataSummary:
    """Totals over all the batches. On a stream, one pass finds them all.

    Args:
        rows: The rows that the model uses.
        spec: The model's specification.
        others: More totals to find in the same pass. They are in `totals`, by name.
    """

    def __init__(
        self, rows: Batches[ModelRows], spec: Specification, others: Mapping[str, Total]
    ) -> None:
        totals: dict[str, Total] = {
            "rows": (_rows, add),
            "dropped": (attrgetter("dropped"), add),
            "separated": (attrgetter("separated"), add),
            "records": (_records, add),
            "single trials": (_single_trials, all),
            "response": (_response, add),
            "signs": (_signs, add),
        }
        if spec.sampled:
            totals |= {"sampling": (_sampling, add), "drawn": (_drawn, KeyedSums.merge)}
        self.rows = rows
        self._is_survey = spec.sampled
        self.totals = Totals(rows, totals | dict(others))

    @property
    def n_rows(self) -> int:
        """The number of rows that are used."""
        return int(self.totals["rows"])

    @property
    def n_dropped(self) -> int:
        """The number of rows that were left out, for a missing covariate or for separation."""
        return int(self.totals["dropped"]) + self.n_separated

    @property
    def n_separated(self) -> int:
        """The number of rows that were left out for separation."""
        return int(self.totals["separated"])

    @property
    def n_obs(self) -> int:
        """The number of records. Raises `TooLarge` if it cannot be counted exactly."""
        return exact_total(1, np.array([self.totals["records"]], float), what="records")

    @property
    def single_trials(self) -> bool:
        """Whether every record is one trial."""
        return bool(self.totals["single trials"])

    @property
    def average(self) -> Array:
        """The mean response."""
        total, weight = self.totals["response"]
        return np.asarray(total / weight)

    @property
    def sign(self) -> int:
        """+1 if every pattern's response is positive, −1 if every one is negative, or else 0."""
        not_positive, not_negative = self.totals["signs"]
        if not_positive == 0:
            return 1
        if not_negative == 0:
            return -1
        return 0

    @property
    def mean_sampling_weight(self) -> float:
        """The mean sampling weight of the rows, or 1 outside a survey."""
        return float(self.totals["sampling"] / self.n_rows) if self._is_survey else 1.0

    @property
    def drawn(self) -> KeyedSums:
        """The number of a survey's rows, and of its used rows, by stratum, cluster and size."""
        drawn: KeyedSums = self.totals["drawn"]
        return drawn


def _rows(rows: ModelRows) -> int:
    return count_rows(rows.frame)


def _records(rows: ModelRows) -> int:
    return exact_total(len(rows), rows.records.copies, what="records")


def _single_trials(rows: ModelRows) -> bool:
    of_trials = rows.spec.family.bounds == (0, 1) and rows.spec.family.discrete
    trials = rows.records.weight
    return of_trials and (trials is None or bool((trials == 1).all()))


def _response(rows: ModelRows) -> Sequence[Any]:
    """The weighted total of the response, and the total weight."""
    if not len(rows):
        return 0.0, 0.0
    weight = rows.response.total_weight
    return weight @ rows.response.y, weight.sum()


def _signs(rows: ModelRows) -> Sequence[Any]:
    """How many responses are not positive, and how many are not negative."""
    y = rows.response.y if len(rows) else np.zeros(0)
    return np.count_nonzero(y <= 0), np.count_nonzero(y >= 0)


def _sampling(rows: ModelRows) -> float:
    assert rows.records.sampling is not None
    return float(rows.records.sampling.sum(dtype=float))


def _drawn(rows: ModelRows) -> KeyedSums:
    """It counts the rows of the source, because a cluster with no usable row was still drawn."""
    spec, frame = rows.spec, unpack(rows.source)[0]
    assert spec.layout.survey is not None
    keys = distinct(spec.strata, spec.cluster, spec.layout.survey.population)
    return KeyedSums.of(frame, keys, [None, rows.in_source(np.ones(len(rows), bool))])
