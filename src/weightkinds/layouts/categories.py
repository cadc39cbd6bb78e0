"""Layouts for trials with several outcomes, one at a time or in groups."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import reduce
from typing import Annotated, Any, Self, TypeAlias

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import cell, listing, quote
from weightkinds.errors import InvalidLayout
from weightkinds.layouts.declaration import Role, Setting, cells, listed, require_flag
from weightkinds.layouts.labels import (
    plain_label,
    split_by_outcome,
    write_labels,
)
from weightkinds.layouts.layout import Layout, fresh_name
from weightkinds.layouts.outcome_matching import match_outcomes
from weightkinds.layouts.survey import Sampling
from weightkinds.layouts.trials import TRIALS, limit_rule, remainder
from weightkinds.records import Label, Outcomes, Records, refuse
from weightkinds.rules.rule import Hint, Rule, outcome_rules

Ordered: TypeAlias = Annotated[bool, Setting("The outcomes run from low to high.")]


class OutcomesLayout(Layout):
    """The base class of the layouts whose rows are trials with one of several outcomes.

    A subclass declares its columns as dataclass fields, names its `outcomes`, and defines
    `to_records` and `to_columns` for `wk.records.Outcomes`.

    >>> isinstance(wk.Multinomial(["poor", "fair", "good"]), wk.OutcomesLayout)
    True
    """

    record_type = Outcomes
    ordered: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_flag("ordered", self.ordered)
        if len(self.outcomes) < 2:
            raise InvalidLayout(
                f"{type(self).__name__} needs at least 2 outcomes, not {len(self.outcomes)}."
            )

    @property
    @abstractmethod
    def outcomes(self) -> tuple[Label, ...]:
        """The outcomes' names, in order."""

    @property
    def record(self) -> str:
        return "one group of trials"

    def adopt(self, source: Layout, records: Records) -> Outcomes:
        given = records.as_kind(Outcomes)
        assert isinstance(given, Outcomes)
        places = match_outcomes(self, source)
        moved = places != sorted(places)
        order_changes = given.ordered != self.ordered or (given.ordered and moved)
        # Two outcomes have the same model, whether they are ordered or not.
        if order_changes and len(places) > 2:
            raise refuse(
                f"convert {source!r} to {self!r}",
                f"the order of the outcomes would be {'lost' if given.ordered else 'invented'}",
                "keep ordered= and the order as they are. If they were declared wrongly, "
                "validate the frame again with the right layout",
            )
        if not moved and (given.levels, given.ordered) == (self.outcomes, self.ordered):
            return given
        return replace(given.rearranged(places), levels=self.outcomes, ordered=self.ordered)

    def expanded(self, taken: Collection[Any]) -> "Categorical":
        return Categorical(fresh_name("outcome", taken), levels=self.outcomes, ordered=self.ordered)

    def aggregated(self, taken: Collection[Any]) -> "Multinomial":
        names = [str(level) for level in self.outcomes]
        for place, name in enumerate(names):
            if name in taken or not name:
                names[place] = fresh_name(name or "blank", {*taken, *names})
        return Multinomial(names, ordered=self.ordered)

    def story(self) -> list[str]:
        return [
            "Each row is m independent trials that share the probabilities p1, p2, ... of the "
            "outcomes, which occurred y1, y2, ... times. Its likelihood is "
            "m! / (y1! y2! ...) p1^y1 p2^y2 ...",
            self._order_story(),
            "Doubling every count claims twice the evidence: standard errors shrink by the "
            "square root of 2, and the row is still one record.",
        ]

    def _order_story(self) -> str:
        """The paragraph of `explain` about the outcomes."""
        if self.ordered:
            return (
                f"The outcomes run from low to high: {cells(self.outcomes)}. A model is for "
                "the chance of each outcome or a lower one."
            )
        return (
            f"The outcomes have no order: {cells(self.outcomes)}. A model is for the odds of "
            "each against the first."
        )


@dataclass(frozen=True, repr=False)
class Categorical(OutcomesLayout):
    """One trial per row, with one of several outcomes.

    With a `frequency` it is a contingency table in long form.

    Args:
        outcome: The column with the outcome of the trial.
        levels: The possible outcomes. The first is the baseline of a model, or the lowest if they
            are `ordered`. Of two, the second is the success.
        ordered: Whether the outcomes run from low to high.
        sampling: The column of survey weights, or a `Survey`. It excludes `frequency`.
        frequency: The column that counts the copies of each row.

    Raises:
        InvalidLayout: There are fewer than two levels, a level is repeated, or one column has
            two roles.

    >>> frame = pd.DataFrame({"rating": ["good", "poor", "good"], "people": [3, 2, 1]})
    >>> layout = wk.Categorical("rating", levels=["poor", "fair", "good"], frequency="people")
    >>> wk.aggregate(wk.validate(frame, layout)).frame
       poor  fair  good
    0     2     0     4
    """

    kind = "categorical"

    outcome: Annotated[str, Role("Column with the outcome of one trial.", "real")]
    _: KW_ONLY
    levels: Annotated[Sequence[Label], Setting("The possible outcomes, in order.")]
    ordered: Ordered = False
    sampling: Sampling = None

    def __post_init__(self) -> None:
        given = listed("levels", self.levels, "outcomes")
        self.settle("levels", tuple(plain_label("Each of levels=", level) for level in given))
        super().__post_init__()
        # As columns of counts, 1 and "1" would have one name.
        for names in (self.levels, map(str, self.levels)):
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise InvalidLayout(f"levels= has {cell(repeated[0])} more than once.")

    @property
    def outcomes(self) -> tuple[Label, ...]:
        return tuple(self.levels)

    @property
    def record(self) -> str:
        return "one trial"

    @property
    def labelled(self) -> bool:
        return all(isinstance(level, str) for level in self.levels)

    def labels_in(self, column: str) -> tuple[Label, ...] | None:
        return self.outcomes if column == self.outcome else None

    def stored_type(self, column: "pd.Series[Any]", values: Array) -> Any:
        return None if column.name == self.outcome else super().stored_type(column, values)

    def expanded(self, taken: Collection[Any]) -> Self:
        return replace(self, frequency=None)

    def split(self, records: Outcomes) -> tuple[Records, Array | None]:
        """A group becomes a piece for each outcome, in order. A single trial stays one row.

        Args:
            records: An instance of `record_type`.

        Returns:
            The pieces, and a mask of those to keep. The mask is None to keep them all.
        """
        if records.counts is None:
            return records, None
        copies, kept = split_by_outcome(records, list(records.counts.T), bool(self.frequency))
        codes = np.tile(np.arange(len(self.levels)), len(records))
        return replace(self.to_records(codes), frequency=copies), kept

    def to_records(self, outcome: Array) -> Outcomes:
        codes = outcome.astype(np.min_scalar_type(len(self.levels)), copy=False)
        return Outcomes(levels=self.outcomes, ordered=self.ordered, codes=codes)

    def to_columns(self, records: Outcomes) -> dict[str, Any]:
        assert records.codes is not None
        return {"outcome": write_labels(records.codes, self.levels)}

    def column_rules(self, column: str) -> list[Rule]:
        if column != self.outcome:
            return super().column_rules(column)
        demand = f"{quote(column)} must be one of {cells(self.levels)}"
        return outcome_rules(column, demand, self._label_hint)

    def _label_hint(self, sample: pd.DataFrame) -> str:
        column = sample[self.outcome]
        for value in column[np.isnan(self.read(column).values)].dropna().tolist()[:10]:
            for level in self.levels:
                if str(value) == str(level):
                    return f"{cell(value)} is not {cell(level)}: one is text, and the other is not."
                if str(value).strip().casefold() == str(level).strip().casefold():
                    return f"{cell(value)} is not {cell(level)}: capitals and spaces count."
        return "list every outcome in levels=."

    def story(self) -> list[str]:
        return [
            f"Each row is one trial, whose outcome is in {quote(self.outcome)}. Its likelihood is "
            "the probability of that outcome. Doubling the rows doubles the evidence.",
            self._order_story(),
        ]


@dataclass(frozen=True, repr=False)
class Multinomial(OutcomesLayout):
    """A group of trials per row, with a column of counts for each outcome.

    Args:
        counts: The columns of counts, in order. Their names are the outcomes' names.
        trials: An optional column that must equal the sum of the counts.
        ordered: Whether the outcomes run from low to high.
        frequency: The column that counts the copies of each row.

    Raises:
        InvalidLayout: There are fewer than two columns of counts, or one column has two roles.

    >>> frame = pd.DataFrame({"poor": [1], "fair": [0], "good": [2]})
    >>> wk.expand(wk.validate(frame, wk.Multinomial(["poor", "fair", "good"]))).frame
      outcome
    0    poor
    1    good
    2    good
    """

    kind = "multinomial"

    counts: Annotated[
        Sequence[str], Role("Column that counts one outcome.", "count", many=True, is_total=True)
    ]
    _: KW_ONLY
    trials: Annotated[str | None, replace(TRIALS, meaning="counts multinomial trials")] = None
    ordered: Ordered = False

    @property
    def outcomes(self) -> tuple[str, ...]:
        return tuple(self.counts)

    @property
    def response_columns(self) -> tuple[str, ...]:
        return self.outcomes

    @property
    def size_columns(self) -> tuple[str, ...]:
        return super().size_columns or self.outcomes

    def meanings(self) -> list[str]:
        return [f"{listing(self.counts)} count the trials with each outcome", *super().meanings()]

    def carried(self, source: Layout) -> dict[str, str]:
        """A column's name says which outcome it counts, so none is carried to another place.

        Args:
            source: The layout that is converted from.

        Returns:
            For each column that is copied unchanged, its name in the source.

        Raises:
            InexactConversion: A survey's design would be lost, invented or changed.
        """
        carried = super().carried(source)
        return carried if self.outcomes == source.outcomes else {}

    def aggregated(self, taken: Collection[Any]) -> Self:
        return replace(self, frequency=None)

    def to_records(self, counts: list[Array], trials: Array | None = None) -> Outcomes:
        return Outcomes(
            levels=self.outcomes,
            ordered=self.ordered,
            counts=np.array(counts, np.int64).T,
            trials=reduce(np.add, counts) if trials is None else trials,
        )

    def to_columns(self, records: Outcomes) -> dict[str, Any]:
        counts = [records.count_of(place).astype(np.int64) for place in range(len(self.counts))]
        return {"counts": counts, "trials": records.trials}

    def hint(self, column: str) -> Hint:
        if column in self.counts:
            return "each column counts trials. If these are shares, only the counts will do."
        return super().hint(column)

    def row_rules(self) -> list[Rule]:
        if not self.trials:
            return [limit_rule(self.outcomes)]
        return [
            Rule(
                "counts-sum-to-trials",
                (self.trials, *self.counts),
                f"{quote(self.trials)} must be the sum of {listing(self.counts)}",
                lambda trials, *counts: remainder(trials, counts) != 0,
                "counts= needs a column for every outcome, even for one such as no answer.",
            )
        ]

    def empty_rows(self, columns: Mapping[str, Array]) -> Any:
        no_trials = reduce(np.logical_and, (columns[name] == 0 for name in self.counts))
        return super().empty_rows(columns) | no_trials
