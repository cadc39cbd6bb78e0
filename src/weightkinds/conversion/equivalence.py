"""`equivalent`: do two tables have the same likelihood? Decided without a fit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.conversion.partials import concatenate
from weightkinds.conversion.pooling import Names, as_names, chosen_covariates
from weightkinds.display import Readable, counted, listing, text_table
from weightkinds.errors import Unsupported
from weightkinds.grouping.groups import Groups, group
from weightkinds.layouts import Layout
from weightkinds.layouts.layout import fresh_name
from weightkinds.records import Values
from weightkinds.records.base import Records, or_ones
from weightkinds.rules.numbers import LARGEST_COUNT
from weightkinds.validation import Dataset
from weightkinds.validation.dataset import unpack

_OF_THE_KERNEL = ("coef", "information", "se at a fixed dispersion", "log_kernel")
_OF_THE_CONSTANT = ("log_likelihood", "aic")
_OF_THE_UNIT = ("deviance", "pearson_chi2", "n_obs", "df_resid", "bic", "HC errors")
_EVERYTHING = _OF_THE_KERNEL + _OF_THE_CONSTANT + _OF_THE_UNIT


@dataclass(frozen=True, repr=False, eq=False)
class Equivalence(Readable):
    """The verdict of `equivalent`. It is true if the log-likelihoods differ only by a constant.

    Attributes:
        equivalent: The verdict.
        reason: Why, in words.
        log_likelihood_shift: The first log-likelihood minus the second; None if not constant.
        differences: The covariate patterns that differ, with each side's sufficient statistics.
        same: The statistics that every fit of the two shares.
        changed: The statistics that may differ.

    >>> groups = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> "deviance" in wk.equivalent(groups, wk.expand(groups)).changed
    True
    """

    equivalent: bool
    reason: str
    log_likelihood_shift: float | None = None
    differences: pd.DataFrame = field(default_factory=pd.DataFrame)
    same: tuple[str, ...] = ()

    @property
    def changed(self) -> tuple[str, ...]:
        return tuple(name for name in _EVERYTHING if name not in self.same)

    def __bool__(self) -> bool:
        return self.equivalent

    def __str__(self) -> str:
        if self.equivalent:
            return (
                f"Equivalent: {self.reason}.\n"
                f"Log-likelihood, first minus second: {self.log_likelihood_shift:.7g}\n"
                f"Same: {', '.join(self.same)}\n"
                f"Changed: {', '.join(self.changed) or 'nothing'}"
            )
        text = f"Not equivalent: {self.reason}."
        if len(self.differences):
            head = self.differences.head(10).astype(str).itertuples(index=False, name=None)
            text += "\n" + text_table(list(self.differences.columns), head, left=0)
        return text


def equivalent(a: Dataset[Layout], b: Dataset[Layout], *, on: Names = None) -> Equivalence:
    """Whether two datasets' log-likelihoods differ only by a constant, in every model.

    Args:
        a: One dataset.
        b: The other.
        on: The covariates that the models may use; all by default.

    >>> groups = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> verdict = wk.equivalent(groups, wk.expand(groups))
    >>> bool(verdict), round(verdict.log_likelihood_shift, 4)
    (True, 167.5203)
    """
    first, second = unpack(a)[1], unpack(b)[1]
    if first.sampling is not None or second.sampling is not None:
        raise Unsupported("Data with sampling weights have no likelihood to compare.")
    if type(first) is not type(second):
        return Equivalence(False, f"one holds {first.noun} and the other {second.noun}")
    if first.known_dispersion != second.known_dispersion:
        return Equivalence(False, "the variances are known in one, and not in the other")
    names = as_names([*a.covariates, *b.covariates] if on is None else on)
    chosen_covariates(a, [name for name in names if name not in b.covariates])
    if lone := [name for name in names if (name in a.covariates) != (name in b.covariates)]:
        return Equivalence(
            False, f"only one side has {listing(lone)}. To compare without that, pass on="
        )
    return _Comparison(a, b, names).verdict()


class _Comparison:
    """Two tables' rows, sorted into the patterns that either of them has."""

    def __init__(self, a: Dataset[Layout], b: Dataset[Layout], names: Sequence[Any]) -> None:
        frames, self.records = [], []
        for frame, records in (unpack(a), unpack(b)):
            frame, carries = frame[list(names)], records.informative()
            frames.append(frame if carries.all() else frame[carries])
            self.records.append(records if carries.all() else records.take(carries))
        self.keys = concatenate(_comparable(frames))
        self.patterns = group(self.keys, names)
        self.codes = np.split(self.patterns.codes, [len(frames[0])])
        self.groups = [Groups(codes, len(self.patterns)) for codes in self.codes]

    def verdict(self) -> Equivalence:
        # Imported here because it needs SciPy, which checking and converting do not wait for.
        from weightkinds.records.sufficient import beyond_gaussian, log_constant, sufficient

        found = [sufficient(*side) for side in zip(self.records, self.groups, strict=True)]
        by_pattern = self._align([each.by_pattern for each in found])
        if (differs := _differing(by_pattern)).any():
            return self._failure(differs, by_pattern, "the sufficient statistics differ")
        extras = [each.in_total for each in found]
        a, b = self.records
        scope, shift = "", log_constant(a) - log_constant(b)
        if isinstance(a, Values) and isinstance(b, Values):
            if a.known_dispersion:
                shift -= (extras[0]["squares"].value.sum() - extras[1]["squares"].value.sum()) / 2
            elif a.n is not None or b.n is not None or max(a.mean.min(), b.mean.min()) <= 0:
                scope = ", for Gaussian models"
            elif min(a.mean.min(), b.mean.min()) <= 0:
                return Equivalence(False, "a gamma model fits only the side with positive values")
            elif not _same_multiset([{"weight": a.weight}, {"weight": b.weight}], self.records):
                return Equivalence(False, "the precisions differ, and so do gamma likelihoods")
            else:
                for extra, side, groups in zip(extras, (a, b), self.groups, strict=True):
                    extra |= beyond_gaussian(side, groups)
        in_total = self._align(extras)
        totals = {name: both.sum(axis=-1, keepdims=True) for name, both in in_total.items()}
        if not a.known_dispersion and _differing(totals).any():
            why = "the means agree, but the values are spread otherwise"
            return self._failure(_differing(in_total), in_total, why)
        summarised = any(side.scatter is not None for side in self.records)
        if self._same_records() or (summarised and not _differing(in_total).any()):
            reason = f"both hold the same records{scope}"
            return Equivalence(True, reason, 0.0, same=_EVERYTHING)
        reason = f"the sufficient statistics agree in {counted(len(self.patterns), 'pattern')}"
        same = _OF_THE_KERNEL + (_OF_THE_CONSTANT if shift == 0 else ())
        return Equivalence(True, reason + scope, float(shift), same=same)

    def _align(self, sides: Sequence[dict[str, Any]]) -> dict[str, Array]:
        """For each statistic, an array of (side, value or error, pattern)."""
        aligned = {name: np.zeros((2, 2, len(self.patterns))) for name in sides[0]}
        for side, (codes, groups) in enumerate(zip(self.codes, self.groups, strict=True)):
            for name, statistic in sides[side].items():
                aligned[name][side, 0, codes[groups.first]] = statistic.value
                aligned[name][side, 1, codes[groups.first]] = statistic.error
        return aligned

    def _failure(self, differs: Array, statistics: dict[str, Array], why: str) -> Equivalence:
        table = self.keys.take(self.patterns.first[differs]).reset_index(drop=True)
        for name, both in statistics.items():
            for side, values in zip("ab", both[:, 0, differs], strict=True):
                table[fresh_name(f"{name}_{side}", list(table))] = values
        where = f"{len(table):,} of {counted(len(self.patterns), 'pattern')}"
        return Equivalence(False, f"{why} in {where}", differences=table)

    def _same_records(self) -> bool:
        described = [
            {"pattern": codes, "amount": records.amount, "weight": records.weight}
            for codes, records in zip(self.codes, self.records, strict=True)
        ]
        plain = all(records.scatter is None for records in self.records)
        return plain and _same_multiset(described, self.records)


def _differing(statistics: dict[str, Array]) -> Array:
    marks = [np.abs(a[0] - b[0]) > a[1] + b[1] for a, b in statistics.values()]
    return np.asarray(np.any(marks, axis=0))


def _same_multiset(columns: Sequence[dict[str, Any]], sides: Sequence[Records]) -> bool:
    """Whether each combination of values has as many copies on one side as on the other."""
    copies = [or_ones(side.copies, len(side)) for side in sides]
    if copies[0].sum() != copies[1].sum():
        return False
    stacked = {
        name: np.concatenate(
            [or_ones(c[name], len(s)) for c, s in zip(columns, sides, strict=True)]
        )
        for name in columns[0]
    }
    if any(isinstance(side, Values) and side.variance is not None for side in sides):
        # A standard error, squared, is its variance only to the last digit.
        weights, places = np.unique(stacked["weight"], return_inverse=True)
        stacked["weight"] = np.cumsum(np.diff(weights, prepend=0) > 1e-15 * weights)[places]
    groups = group(pd.DataFrame(stacked, copy=False), list(stacked))
    return not groups.sum(np.concatenate([copies[0], -copies[1]])).any()


def _comparable(frames: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """Compare covariates by their values, however each side stores them."""
    for name in frames[0]:
        kinds = [isinstance(frame[name].dtype, pd.CategoricalDtype) for frame in frames]
        if kinds[0] != kinds[1]:
            frame = frames[kinds.index(True)]
            levels = frame[name].cat.categories.array
            frame[name] = levels.take(frame[name].cat.codes.to_numpy(), allow_fill=True)
        letters = {frame[name].dtype.kind for frame in frames}
        mixed = len(letters) > 1 and letters <= set("iuf")
        if mixed and any((frame[name].abs() >= LARGEST_COUNT).any() for frame in frames):
            # Their common type is a float, which would merge large integers.
            for frame in frames:
                exact = [int(v) if pd.notna(v) and v % 1 == 0 else v for v in frame[name].tolist()]
                frame[name] = pd.Series(exact, frame.index, object)
    return frames
