"""Layouts for binomial trials, one at a time or in groups."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, Any

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import cell, listing, quote
from weightkinds.errors import InvalidLayout
from weightkinds.layouts.declaration import Role, Setting
from weightkinds.layouts.labels import plain_label, split_by_outcome, write_labels
from weightkinds.layouts.layout import Layout, fresh_name
from weightkinds.layouts.outcome_matching import is_reordered
from weightkinds.layouts.survey import Sampling
from weightkinds.records import Label, Trials
from weightkinds.records.base import Records, or_ones
from weightkinds.rules.numbers import LARGEST_COUNT, Numbers, read_numbers
from weightkinds.rules.rule import Hint, Rule, is_fractional, outcome_rules

TRIALS = Role(
    "Column that counts the trials of each row.",
    "count",
    "trials are counted. If this is a time or a size at risk, declare Count(..., exposure=).",
    empties=True,
    meaning="counts binomial trials",
    is_size=True,
)


class TrialsLayout(Layout):
    """The base class of the layouts whose rows are successes out of trials.

    A subclass declares its columns as dataclass fields, and defines `to_records` and `to_columns`
    for `wk.records.Trials`. Every verb and every binomial family then works with it.

    >>> isinstance(wk.Proportion("cured", trials="patients"), wk.TrialsLayout)
    True
    """

    record_type = Trials

    @property
    def record(self) -> str:
        return "one group of trials"

    @property
    def outcomes(self) -> tuple[Label | None, ...]:
        return self.roles.get("failures"), self.response

    def adopt(self, source: Layout, records: Records) -> Records:
        trials = records.as_kind(Trials)
        assert isinstance(trials, Trials)
        return trials.flipped() if is_reordered(self, source) else trials

    def carried(self, source: Layout) -> dict[str, str]:
        """If the success and the failure change places, their columns cannot be just renamed.

        Args:
            source: The layout that is converted from.

        Returns:
            For each column that is copied unchanged, its name in the source.

        Raises:
            InexactConversion: A survey's design would be lost, invented or changed.
        """
        carried = super().carried(source)
        if is_reordered(self, source):
            return {name: carried[name] for name in self.design_columns}
        return carried

    def expanded(self, taken: Collection[Any]) -> "Bernoulli":
        return Bernoulli(fresh_name("outcome", taken))

    def aggregated(self, taken: Collection[Any]) -> "Binomial":
        trials = self.roles.get("trials") or fresh_name("trials", taken)
        return Binomial(fresh_name("successes", {*taken, trials}), trials=trials)

    def story(self) -> list[str]:
        return [
            "Each row is m independent trials that share one probability p, of which y succeeded. "
            "Its likelihood is C(m, y) p^y (1 - p)^(m - y).",
            "Doubling the trials at the same share claims twice the evidence: standard errors "
            "shrink by the square root of 2, and the row is still one record.",
        ]


@dataclass(frozen=True, repr=False)
class Bernoulli(TrialsLayout):
    """One trial per row.

    The outcome is 0/1 or boolean. For any other coding, set `event` and `nonevent`. Alphabetical
    order is never used.

    Args:
        outcome: The column with the outcome of the trial.
        event: The value that counts as a success.
        nonevent: The value that counts as a failure.
        sampling: The column of survey weights, or a `Survey`. It excludes `frequency`.
        frequency: The column that counts the copies of each row.

    Raises:
        InvalidLayout: Only one of `event` and `nonevent` is set, they are equal, or one column
            has two roles.

    >>> frame = pd.DataFrame({"admitted": ["yes", "no"], "applicants": [3, 2]})
    >>> layout = wk.Bernoulli("admitted", event="yes", nonevent="no", frequency="applicants")
    >>> len(wk.expand(wk.validate(frame, layout)))
    5
    """

    kind = "bernoulli"
    one_unit_per_row = True

    outcome: Annotated[str, Role("Column with the outcome of one trial.", "count")]
    _: KW_ONLY
    event: Annotated[Label | None, Setting("The outcome that counts as a success.")] = None
    nonevent: Annotated[Label | None, Setting("The outcome that counts as a failure.")] = None
    sampling: Sampling = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.event is None) != (self.nonevent is None):
            raise InvalidLayout(
                "Bernoulli needs both event= and nonevent=, so that a third value cannot pass "
                "for either."
            )
        if self.event is None:
            return
        for argument in ("event", "nonevent"):
            self.settle(argument, plain_label(f"{argument}=", getattr(self, argument)))
        if self.event == self.nonevent:
            raise InvalidLayout(f"event= and nonevent= are both {cell(self.event)}.")

    @property
    def record(self) -> str:
        return "one trial"

    @property
    def outcomes(self) -> tuple[Label, ...]:
        if self.event is None or self.nonevent is None:
            return 0, 1
        return self.nonevent, self.event

    @property
    def labelled(self) -> bool:
        return isinstance(self.event, str) and isinstance(self.nonevent, str)

    def labels_in(self, column: str) -> tuple[Label, ...] | None:
        return self.outcomes if column == self.outcome and self.event is not None else None

    def read(self, column: "pd.Series[Any]") -> Numbers:
        if column.name == self.outcome and self.event is None:
            return read_numbers(column, booleans=True)
        return super().read(column)

    def stored_type(self, column: "pd.Series[Any]", values: Array) -> Any:
        if column.name == self.outcome:
            if self.event is not None or column.dtype.kind == "b":
                return None
            if values.dtype.kind == "i":
                return values.dtype
        return super().stored_type(column, values)

    def expanded(self, taken: Collection[Any]) -> "Bernoulli":
        return replace(self, frequency=None)

    def aggregated(self, taken: Collection[Any]) -> "Binomial":
        if self.event is not None:
            return super().aggregated(taken)
        return Binomial(self.outcome, trials=fresh_name("trials", {*taken, self.outcome}))

    def split(self, records: Trials) -> tuple[Records, Array | None]:
        """A group becomes its successes, then its failures. A single trial stays one row.

        Args:
            records: An instance of `record_type`.

        Returns:
            The pieces, and a mask of those to keep. The mask is None to keep them all.
        """
        if records.trials is None:
            return records, None
        counts = [records.successes, records.failures]
        copies, kept = split_by_outcome(records, counts, bool(self.frequency))
        return Trials(successes=np.tile([1, 0], len(records)), frequency=copies), kept

    def to_records(self, outcome: Array) -> Trials:
        return Trials(successes=outcome)

    def to_columns(self, records: Trials) -> dict[str, Any]:
        if self.event is None:
            return {"outcome": records.successes.astype(np.int64, copy=False)}
        return {"outcome": write_labels(records.successes, self.outcomes)}

    def story(self) -> list[str]:
        success = "1 or true" if self.event is None else cell(self.event)
        return [
            f"Each row is one trial, a success where {quote(self.outcome)} is {success}. Its "
            "likelihood is p for a success and 1 - p for a failure. Doubling the rows doubles "
            "the evidence."
        ]

    def column_rules(self, column: str) -> list[Rule]:
        if column != self.outcome:
            return super().column_rules(column)
        if self.event is not None:
            demand = f"{quote(column)} must be {cell(self.event)} or {cell(self.nonevent)}"
            return outcome_rules(column, demand)
        demand = f"{quote(column)} must be 0 or 1, or boolean"
        return [
            *outcome_rules(column, demand, self._coding_hint),
            Rule(
                "outcome-binary",
                (column,),
                demand,
                lambda y: (y < 0) | (y > 1) | is_fractional(y),
                self._coding_hint,
                interval="integer",
            ),
        ]

    def _coding_hint(self, sample: pd.DataFrame) -> str:
        name = quote(self.outcome)
        column = sample[self.outcome].dropna()
        values = self.read(column).values
        if ((values >= 0) & (values <= 1)).all():
            return f"if these are shares of several trials, declare Proportion({name}, trials=...)."
        labels = sorted({cell(label) for label in column.tolist()}, key=str.casefold)
        if len(labels) == 2:
            return (
                f"say which is the success: Bernoulli({name}, event={labels[1]}, "
                f"nonevent={labels[0]}), or the other way round."
            )
        if np.isnan(values).all():
            return f"name the two labels: Bernoulli({name}, event=..., nonevent=...)."
        if ((values >= 0) & ~is_fractional(values)).all():
            return f"if these are counts, declare Binomial({name}, trials=...) or Count({name})."
        return ""


@dataclass(frozen=True, repr=False)
class Binomial(TrialsLayout):
    """A group of trials per row: its successes, and either its trials or its failures.

    Args:
        successes: The column that counts the successes.
        trials: The column that counts all the trials.
        failures: The column that counts the failures, in place of `trials`.
        frequency: The column that counts the copies of each row.

    Raises:
        InvalidLayout: Both or neither of `trials` and `failures` are set, or one column has
            two roles.

    >>> wk.check(wk.datasets.beetles(), wk.Binomial("killed", trials="n")).ok
    True
    """

    kind = "binomial"

    successes: Annotated[
        str, Role("Column that counts the successes of each row.", "count", is_total=True)
    ]
    _: KW_ONLY
    trials: Annotated[str | None, TRIALS] = None
    failures: Annotated[
        str | None,
        Role(
            "Column that counts its failures.",
            "count",
            meaning="counts the trials that failed",
            is_total=True,
        ),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.trials is None) == (self.failures is None):
            raise InvalidLayout("Binomial needs exactly one of trials= and failures=.")

    @property
    def size_columns(self) -> tuple[str, ...]:
        return (self.successes, self.failures) if self.failures else super().size_columns

    @property
    def reserved_columns(self) -> set[str]:
        reserved = super().reserved_columns
        if self.failures:
            reserved.add(self.failures)
        return reserved

    def expanded(self, taken: Collection[Any]) -> Bernoulli:
        return Bernoulli(self.successes)

    def aggregated(self, taken: Collection[Any]) -> "Binomial":
        trials = self.trials or fresh_name("trials", {*taken, self.successes})
        return Binomial(self.successes, trials=trials)

    def to_records(self, successes: Array, trials: Any = None, failures: Any = None) -> Trials:
        return Trials(successes=successes, trials=trials if self.trials else successes + failures)

    def to_columns(self, records: Trials) -> dict[str, Any]:
        successes = records.successes.astype(np.int64, copy=False)
        if self.trials:
            return {"successes": successes, "trials": records.trials}
        return {"successes": successes, "failures": or_ones(records.trials, 1) - successes}

    def hint(self, column: str) -> Hint:
        def shares(sample: pd.DataFrame) -> str:
            if (self.read(sample[column]).values > 1).any():
                return ""
            trials = quote(self.trials) if self.trials else "..."
            return f"if these are shares, declare Proportion({quote(column)}, trials={trials})."

        return shares if column == self.successes else super().hint(column)

    def row_rules(self) -> list[Rule]:
        successes, other = both = self.columns[:2]
        if self.failures:
            return [limit_rule(both)]
        demand = f"{quote(successes)} cannot exceed {quote(other)}"
        return [Rule("successes-at-most-trials", both, demand, np.greater, self._order_hint)]

    def _order_hint(self, sample: pd.DataFrame) -> str:
        successes, trials = self.columns[:2]
        never_fewer = self.read(sample[successes]).values >= self.read(sample[trials]).values
        if len(sample) > 2 and never_fewer.all():
            return f"the two may be swapped: Binomial({quote(trials)}, trials={quote(successes)})."
        return f"if {quote(trials)} counts only the failures, declare failures={quote(trials)}."

    def empty_rows(self, columns: Mapping[str, Array]) -> Any:
        marks = super().empty_rows(columns)
        if self.failures:
            return marks | ((columns[self.successes] == 0) & (columns[self.failures] == 0))
        return marks


def remainder(total: Any, counts: Iterable[Array]) -> Any:
    """The total minus the counts.

    Their sum could pass 2⁵³ and be rounded. The remainder is exact until it is far below 0.
    """
    for count in counts:
        total = np.subtract(total, count, dtype=float)
    return total


def limit_rule(columns: tuple[str, ...]) -> Rule:
    """The rule that the sum of these counts is small enough to be exact."""
    demand = f"{listing(columns[:-1])} and {quote(columns[-1])} together cannot exceed 2^53"
    return Rule("count-limit", columns, demand, lambda *each: remainder(LARGEST_COUNT, each) < 0)
