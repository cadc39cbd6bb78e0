"""`equivalent`: decide without a fit whether two tables have the same likelihood.

By the factorisation theorem, two log-likelihoods differ by a constant if the tables have the same
sufficient statistics in each covariate pattern.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import isnan
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.blocks import CACHED_ROWS, Array, over_blocks
from weightkinds.conversion.aggregation import Names, chosen_covariates
from weightkinds.conversion.assembly import concatenate
from weightkinds.conversion.common_type import comparable
from weightkinds.conversion.grouping.groups import Groups, group
from weightkinds.display import Readable, counted, listing, quote, text_table
from weightkinds.errors import InexactConversion, Unsupported
from weightkinds.expressions.level_order import level_order
from weightkinds.expressions.values import holds_labels
from weightkinds.layouts import Layout
from weightkinds.layouts.layout import fresh_name
from weightkinds.layouts.outcome_matching import is_reordered
from weightkinds.layouts.rows import paired_responses
from weightkinds.records.base import Records, or_ones, product
from weightkinds.validation import Dataset
from weightkinds.validation.columns import as_names
from weightkinds.validation.dataset import trusted, unpack

# The statistics of a fit, by what they depend on.
_DEPEND_ON_KERNEL = ("coef", "information", "se at a fixed dispersion", "log_kernel")
_DEPEND_ON_CONSTANT = ("log_likelihood", "aic")
_DEPEND_ON_RECORDS = ("deviance", "pearson_chi2", "n_obs", "df_resid", "bic", "HC errors")
_EVERYTHING = (
    *_DEPEND_ON_KERNEL,
    *_DEPEND_ON_CONSTANT,
    *_DEPEND_ON_RECORDS,
    "estimated dispersion",
)
_DEPEND_ON_CODING = ("coef", "information", "se at a fixed dispersion", "HC errors")
_STATEFUL_TRANSFORMS = "every fit with a transform that learns"
_PATTERNS_SHOWN = 10


@dataclass(frozen=True, repr=False, eq=False)
class Equivalence(Readable):
    """The verdict of `equivalent`. It is true if the log-likelihoods differ only by a constant.

    Attributes:
        equivalent: The verdict.
        reason: Why, in words.
        log_likelihood_shift: The first log-likelihood minus the second; None if that depends on
            a parameter.
        differences: The covariate patterns that differ, with each side's sufficient statistics.
        same: The statistics that the two share in every fit, except the fits named in `changed`.
        changed: The statistics that may differ, and the fits in which anything may. It is empty
            only if both hold the same records.
        same_records: Whether both hold the same records, however their covariates are coded.

    >>> groups = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> "deviance" in wk.equivalent(groups, wk.expand(groups)).changed
    True
    """

    equivalent: bool
    reason: str
    log_likelihood_shift: float | None = None
    differences: pd.DataFrame = field(default_factory=pd.DataFrame)
    same: tuple[str, ...] = ()
    changed: tuple[str, ...] = _EVERYTHING
    same_records: bool = False

    def __bool__(self) -> bool:
        return self.equivalent

    def __str__(self) -> str:
        if self.equivalent:
            shift = self.log_likelihood_shift
            difference = "depends on the dispersion" if shift is None else f"{shift:.7g}"
            return (
                f"Equivalent: {self.reason}.\n"
                f"Log-likelihood, first minus second: {difference}\n"
                f"Same: {', '.join(self.same)}\n"
                f"Changed: {', '.join(self.changed) or 'nothing'}"
            )
        text = f"Not equivalent: {self.reason}."
        if len(self.differences):
            head = (
                self.differences.head(_PATTERNS_SHOWN)
                .astype(str)
                .itertuples(index=False, name=None)
            )
            text += "\n" + text_table(list(self.differences.columns), head, left=0)
        return text


def equivalent(a: Dataset[Layout], b: Dataset[Layout], *, on: Names = None) -> Equivalence:
    """Whether two datasets' log-likelihoods differ only by a constant, in every model.

    `Rows` are compared one response at a time. With no response, the copies of each covariate
    pattern are compared.

    Args:
        a: One dataset.
        b: The other.
        on: The covariates that the models may use; all by default.

    Returns:
        A verdict that is true or false. Its `changed` names the exceptions: families that see how
        records are grouped, and formulas that learn from the rows or from the order of levels.

    Raises:
        InvalidOption: `on` names a column that is a covariate of neither dataset.
        Unsupported: The data have sampling weights, and so no likelihood.

    >>> groups = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> verdict = wk.equivalent(groups, wk.expand(groups))
    >>> bool(verdict), round(verdict.log_likelihood_shift, 4)
    (True, 167.5203)
    """
    if unpack(a)[1].sampling is not None or unpack(b)[1].sampling is not None:
        raise Unsupported("Data with sampling weights have no likelihood to compare.")
    try:
        responses = paired_responses(a.layout, b.layout)
    except InexactConversion:
        return Equivalence(False, "their responses differ. To compare one, use data.response(...)")
    names = as_names([*a.covariates, *b.covariates] if on is None else on)
    if not responses:
        return _compare(a, b, names)
    verdicts = {}
    for name, (ours, theirs) in responses.items():
        verdicts[name] = _compare(_with_response(a, ours), _with_response(b, theirs), names)
    return _combined(verdicts)


def _with_response(data: Dataset[Layout], layout: Layout) -> Dataset[Layout]:
    """The data of one of the responses. Unlike `Dataset.response`, it may hold no record."""
    if layout is data.layout:
        return data
    return trusted(data.frame[[*data.covariates, *layout.columns]], layout)


def _combined(verdicts: dict[str, Equivalence]) -> Equivalence:
    """Several responses are equivalent if each one is."""
    each = list(verdicts.values())
    if len(each) == 1:
        return each[0]
    same_records = all(verdict.same_records for verdict in each)
    for name, verdict in verdicts.items():
        if not verdict:
            reason = f"for {quote(name)}, {verdict.reason}"
            return replace(verdict, reason=reason, same_records=same_records)
    reasons = {verdict.reason for verdict in each}
    if len(reasons) == 1:
        reason = f"for each response, {each[0].reason}"
    else:
        reason = "; ".join(f"for {quote(name)}, {v.reason}" for name, v in verdicts.items())
    shifts = [v.log_likelihood_shift for v in each if v.log_likelihood_shift is not None]
    changed = tuple(dict.fromkeys(name for verdict in each for name in verdict.changed))
    return Equivalence(
        True,
        reason,
        sum(shifts) if len(shifts) == len(each) else None,
        same=tuple(name for name in each[0].same if name not in changed),
        changed=changed,
        same_records=same_records,
    )


def _compare(a: Dataset[Layout], b: Dataset[Layout], names: list[Any]) -> Equivalence:
    """The verdict on two datasets that have one response, or none."""
    first, second = unpack(a)[1], unpack(b)[1]
    try:
        adopted = a.layout.adopt(b.layout, second)
    except InexactConversion:
        if first.noun == second.noun:
            return Equivalence(False, "their outcomes differ, or are not ordered alike")
        return Equivalence(False, f"one holds {first.noun} and the other {second.noun}")
    if first.known_dispersion != adopted.known_dispersion:
        return Equivalence(False, "the variances are known in one, and not in the other")
    chosen_covariates(a, [name for name in names if name not in b.covariates])
    if lone := [name for name in names if (name in a.covariates) != (name in b.covariates)]:
        return Equivalence(
            False, f"only one side has {listing(lone)}. To compare without that, pass on="
        )
    comparison = _Comparison([a.frame[names], b.frame[names]], [first, adopted])
    verdict = _with_factor_coding(comparison.verdict(), *comparison.frames)
    if verdict and adopted is not second and _has_other_baseline(a.layout, b.layout):
        return _recoded(verdict, "the outcomes")
    return verdict


class _Comparison:
    """Two tables' rows, sorted into the patterns that either of them has."""

    def __init__(self, frames: Sequence[pd.DataFrame], sides: Sequence[Records]) -> None:
        self.frames, self.records = [], []
        for frame, records in zip(frames, sides, strict=True):
            informative = records.informative()
            self.frames.append(frame if informative.all() else frame[informative])
            self.records.append(records if informative.all() else records.take(informative))
        self.keys = _stacked_covariates(*self.frames)
        self.patterns = group(self.keys, list(self.keys))
        self.codes = np.split(self.patterns.codes, [len(self.records[0])])
        self.groups = [_in_pattern_order(codes, len(self.patterns)) for codes in self.codes]
        # The pattern of each of a side's groups.
        self.places = [c[groups.first] for c, groups in zip(self.codes, self.groups, strict=True)]

    def verdict(self) -> Equivalence:
        a, b = self.records
        # One response among several may have no trials or exposure in any row.
        if len(a) == 0 and len(b) == 0:
            return _same("neither side has a record")
        if len(a) == 0 or len(b) == 0:
            return Equivalence(False, "only one side has records")
        found = [a.sufficient(self.groups[0]), b.sufficient(self.groups[1])]
        by_pattern = self._align([each.by_pattern for each in found])
        if (differs := _differing(by_pattern)).any():
            return self._failure(differs, by_pattern, "the sufficient statistics differ")
        agreement = a.agreement(b, self.groups, found)
        if agreement.obstacle:
            return Equivalence(False, agreement.obstacle)
        if agreement.if_weights_differ and not self._same_weights():
            return Equivalence(False, agreement.if_weights_differ)
        in_total = self._align(agreement.in_total)
        totals = {name: both.sum(axis=-1, keepdims=True) for name, both in in_total.items()}
        if _differing(totals).any():
            why = "the means agree, but the spread of the values differs"
            return self._failure(_differing(in_total), in_total, why)
        scope = f", for {agreement.scope}" if agreement.scope else ""
        if not _differing(in_total).any() and self._same_records():
            return _same(f"both hold the same records{scope}")
        shift = float(_log_constant(a) - _log_constant(b) + agreement.shift)
        same = _DEPEND_ON_KERNEL + (_DEPEND_ON_CONSTANT if shift == 0 else ())
        changed = (*(name for name in _EVERYTHING if name not in same), *a.pooling_changes)
        return Equivalence(
            True,
            f"the sufficient statistics agree in {counted(len(self.patterns), 'pattern')}{scope}",
            None if isnan(shift) else shift,
            same=same,
            changed=changed if self._same_expanded_rows() else (*changed, _STATEFUL_TRANSFORMS),
        )

    def _same_weights(self) -> bool:
        return self._same_multiset([[or_ones(side.weight, len(side))] for side in self.records])

    def _same_records(self) -> bool:
        """Whether each pattern holds the same records on both sides, in any order."""
        a, b = self.records
        sides = zip(self.codes, a.identifying_columns(b), strict=True)
        return self._same_multiset([[patterns, *columns] for patterns, columns in sides])

    def _same_multiset(self, columns: Sequence[Sequence[Array]]) -> bool:
        """Whether each combination of values has as many copies on one side as on the other."""
        first, second = (or_ones(side.copies, len(side)) for side in self.records)
        if first.sum() != second.sum():
            return False
        stacked = dict(enumerate(np.concatenate(pair) for pair in zip(*columns, strict=True)))
        groups = group(pd.DataFrame(stacked, copy=False), list(stacked))
        return not groups.sum(np.concatenate([first, -second])).any()

    def _same_expanded_rows(self) -> bool:
        """Whether each pattern has as many expanded rows on both sides. Transforms count those."""
        rows = np.zeros((2, len(self.patterns)))
        for side, records in enumerate(self.records):
            sizes = product(records.frequency, records.size)
            rows[side][self.places[side]] = self.groups[side].sum(sizes)
        return np.array_equal(*rows)

    def _align(self, sides: Sequence[dict[str, Any]]) -> dict[str, Array]:
        """For each statistic, an array indexed by side, then value or error, then pattern."""
        aligned: dict[str, Array] = {}
        for side, (statistics, places) in enumerate(zip(sides, self.places, strict=False)):
            for name, statistic in statistics.items():
                if name not in aligned:
                    aligned[name] = np.zeros((2, 2, len(self.patterns)))
                aligned[name][side, 0][places] = statistic.value
                if np.any(statistic.error):
                    aligned[name][side, 1][places] = statistic.error
        return aligned

    def _failure(self, differs: Array, statistics: dict[str, Array], why: str) -> Equivalence:
        table = self.keys.take(self.patterns.first[differs]).reset_index(drop=True)
        for name, both in statistics.items():
            for side, values in zip("ab", both[:, 0, differs], strict=True):
                table[fresh_name(f"{name}_{side}", list(table))] = values
        where = f"{len(table):,} of {counted(len(self.patterns), 'pattern')}"
        return Equivalence(False, f"{why} in {where}", differences=table)


def _same(reason: str) -> Equivalence:
    return Equivalence(True, reason, 0.0, same=_EVERYTHING, changed=(), same_records=True)


def _in_pattern_order(codes: Array, patterns: int) -> Groups:
    """Groups in the order of the patterns. Any row of a group can stand for its first."""
    # Narrow numbers keep more of the table in the processor's cache.
    members = np.full(patterns, -1, np.min_scalar_type(-len(codes) - 1))
    members[codes] = np.arange(len(codes), dtype=members.dtype)
    return Groups(codes, patterns, members[members >= 0])


def _log_constant(records: Records) -> float:
    return sum(over_blocks(lambda b: records.take(b).log_constant(), len(records), CACHED_ROWS))


def _differing(statistics: dict[str, Array]) -> Array:
    """Marks the patterns in which any statistic differs by more than its rounding errors."""
    marks = []
    for (first, first_error), (second, second_error) in statistics.values():
        marks.append(np.abs(first - second) > first_error + second_error)
    return np.asarray(np.any(marks, axis=0))


def _with_factor_coding(verdict: Equivalence, a: pd.DataFrame, b: pd.DataFrame) -> Equivalence:
    """Correct the verdict for factors that a formula would code differently on the two sides."""
    if not verdict:
        return verdict
    factors = [name for name in a if holds_labels(a[name]) or holds_labels(b[name])]
    if unlike := [name for name in factors if holds_labels(a[name]) != holds_labels(b[name])]:
        reason = f"a formula takes {listing(unlike)} for a factor on only one side"
        return Equivalence(False, reason, same_records=verdict.same_records)
    # Only categories have an order of their own.
    ordered = [name for name in factors if _categories(a[name]) != _categories(b[name])]
    if moved := [name for name in ordered if level_order(a[name]) != level_order(b[name])]:
        what = f"the levels of {listing(moved)}"
        return _recoded(verdict, what, "every fit with a matrix of contrasts")
    return verdict


def _categories(column: "pd.Series[Any]") -> list[Any]:
    return column.cat.categories.tolist() if isinstance(column.dtype, pd.CategoricalDtype) else []


def _has_other_baseline(a: Layout, b: Layout) -> bool:
    return is_reordered(a, b) or getattr(a, "ordered", False) != getattr(b, "ordered", False)


def _recoded(verdict: Equivalence, what: str, *fits: str) -> Equivalence:
    """The verdict where the same models have other coefficients."""
    lost = tuple(name for name in verdict.same if name in _DEPEND_ON_CODING)
    return replace(
        verdict,
        reason=f"{verdict.reason}, but {what} are not ordered alike",
        same=tuple(name for name in verdict.same if name not in lost),
        changed=(*lost, *verdict.changed, *fits),
    )


def _stacked_covariates(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """Both tables' covariates in one frame, to be compared by value, however each stores them."""
    first, second = first.copy(deep=False), second.copy(deep=False)
    for name in first:
        if first[name].dtype != second[name].dtype:
            first[name], second[name] = comparable(first[name], second[name])
    return concatenate([first, second])
