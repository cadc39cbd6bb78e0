"""`split` and `folds`: divide the records into those to fit and those to test."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from numbers import Integral, Real
from typing import Generic, TypeAlias, overload

import numpy as np

from weightkinds.blocks import Array
from weightkinds.conversion.aggregation import Names, chosen_covariates
from weightkinds.conversion.grouping.groups import Groups, group
from weightkinds.conversion.random_split import assign_parts, draw_copies
from weightkinds.display import cell, counted
from weightkinds.errors import InvalidOption, TooLarge, Unsupported
from weightkinds.records.base import exact_total, or_ones
from weightkinds.validation import Dataset
from weightkinds.validation.columns import as_names
from weightkinds.validation.dataset import L, trusted, unpack
from weightkinds.validation.subsets import subset

Seed: TypeAlias = int | np.random.Generator
Pair: TypeAlias = tuple[Dataset[L], Dataset[L]]

_MAX_FOLDS = 10_000


def split(data: Dataset[L], test: float = 0.2, *, by: Names = None, seed: Seed) -> Pair[L]:
    """Divide the records at random into a training set and a test set.

    The copies of a row are divided as the repeated rows would be, but are never written out. A
    group of trials, a count and a `Summary` row each stay whole. A survey is divided by its
    clusters, and each part keeps the other's rows with a weight of 0.

    Args:
        data: The dataset to divide.
        test: The share of the records to hold out, or of the units that `by` identifies.
        by: Covariates that identify a unit, such as a patient, whose rows must stay together.
        seed: A whole number or a NumPy generator.

    Returns:
        The pair `(train, test)`.

    Raises:
        InvalidOption: An option has a wrong value.
        Unsupported: The data have fewer than two units.

    >>> frame = pd.DataFrame({"y": [0, 1], "n": [700, 300]})
    >>> data = wk.validate(frame, wk.Bernoulli("y", frequency="n"))
    >>> [(len(part), int(part.frame.n.sum())) for part in wk.split(data, seed=1)]
    [(2, 800), (2, 200)]
    """
    if not (isinstance(test, Real) and 0 < test < 1):
        raise InvalidOption(f"test= must be a share between 0 and 1, not {cell(test)}.")
    units = _Units(data, by)
    units.require(2, "A split")
    nearest = round(Fraction(float(test)) * units.total)
    held = min(max(nearest, 1), units.total - 1)
    return units.divide([held, units.total - held], seed)[0]


def folds(data: Dataset[L], k: int, *, by: Names = None, seed: Seed) -> Sequence[Pair[L]]:
    """Divide the records for k-fold cross-validation, in the same way as `split`.

    Args:
        data: The dataset to divide.
        k: The number of folds. They differ in size by one record, or one unit, at most.
        by: Covariates that identify a unit, such as a patient, whose rows must stay together.
        seed: A whole number or a NumPy generator.

    Returns:
        `k` pairs `(train, test)`, in which every record is tested once. A pair is made when it is
        asked for, so memory never holds `k` tables.

    Raises:
        InvalidOption: An option has a wrong value.
        TooLarge: `k` is above 10,000.
        Unsupported: The data have fewer than `k` units.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> [(len(train), len(test)) for train, test in wk.folds(data, 3, seed=1)]
    [(5, 3), (5, 3), (6, 2)]
    """
    if not (isinstance(k, Integral) and k >= 2):
        raise InvalidOption(f"k must be a whole number of folds, 2 or more, not {cell(k)}.")
    if k > _MAX_FOLDS:
        raise TooLarge(f"{k:,} folds are too many. The limit is {_MAX_FOLDS:,}.")
    units = _Units(data, by)
    units.require(k, f"A division into {k:,} folds")
    size, larger = divmod(units.total, int(k))
    return units.divide([size + 1] * larger + [size] * (int(k) - larger), seed)


class _Units(Generic[L]):
    """The units to be divided: the copies of rows, or else whole groups of rows.

    Rows that hold no information are not counted, and go with the last part.
    """

    def __init__(self, data: Dataset[L], by: Names) -> None:
        self._data = data
        self._frame, records = unpack(data)
        self._groups, self._noun = _kept_whole(data, by)
        self._copies = or_ones(records.frequency, len(records))
        # How many units each row, or each group, is.
        informative = records.informative()
        if self._groups is None:
            self._counts = np.where(informative, self._copies, 0)
        else:
            self._counts = (self._groups.sum(informative) > 0).astype(np.int64)
        self.total = exact_total(len(self._counts), self._counts, what="copies")

    def require(self, least: int, what: str) -> None:
        if self.total < least:
            hint = (
                "choose smaller units, or fewer parts"
                if self._groups
                else "a group of trials, a count or a Summary row stays whole. To divide single "
                "trials, first convert to a layout with one trial per row and a frequency"
            )
            raise Unsupported(
                f"{what} needs at least {counted(least, self._noun)}, but the data have "
                f"{self.total:,}.\nHint: {hint}."
            )

    def divide(self, sizes: Sequence[int], seed: Seed) -> "_Pairs[L]":
        try:
            random = np.random.default_rng(seed)
        except (TypeError, ValueError) as error:
            raise InvalidOption(
                f"seed= must be a whole number of 0 or more, or a generator, not {cell(seed)}."
            ) from error
        assign = self._assign_units if self._counts.max() == 1 else self._assign_copies
        copies_in = assign(random, sizes)

        def pair(part: int) -> Pair[L]:
            test = copies_in(part)
            return _part(self._data, self._copies - test), _part(self._data, test)

        return _Pairs(pair, range(len(sizes)))

    def _assign_units(
        self, random: np.random.Generator, sizes: Sequence[int]
    ) -> Callable[[int], Array]:
        """A function that gives the copies of each row in a part, if each unit has one copy."""
        survey, units, strata = self._data.layout.survey, np.flatnonzero(self._counts), None
        if survey and survey.strata:
            rows = units if self._groups is None else self._groups.first[units]
            strata = group(self._frame, [survey.strata]).codes[rows]
        parts = np.full(len(self._counts), len(sizes) - 1)
        parts[units] = assign_parts(random, sizes, strata)
        of_rows = parts if self._groups is None else self._groups.spread(parts)
        return lambda part: np.where(of_rows == part, self._copies, 0)

    def _assign_copies(
        self, random: np.random.Generator, sizes: Sequence[int]
    ) -> Callable[[int], Array]:
        """A function that gives the copies of each row in a part. Parts are stored sparsely."""
        from scipy.sparse import coo_array

        left, parts = self._counts.copy(), []
        for size in sizes[:-1]:
            drawn = draw_copies(random, left, size)
            left -= drawn
            parts.append(coo_array(drawn))
        parts.append(coo_array(left + self._copies - self._counts))
        return lambda part: parts[part].toarray()


class _Pairs(Sequence[Pair[L]]):
    """Pairs of `(train, test)`, each made when it is asked for."""

    def __init__(self, pair: Callable[[int], Pair[L]], parts: range) -> None:
        self._pair, self._parts = pair, parts

    def __len__(self) -> int:
        return len(self._parts)

    @overload
    def __getitem__(self, index: int) -> Pair[L]: ...
    @overload
    def __getitem__(self, index: slice) -> "_Pairs[L]": ...
    def __getitem__(self, index: int | slice) -> "Pair[L] | _Pairs[L]":
        chosen = self._parts[index]
        return _Pairs(self._pair, chosen) if isinstance(chosen, range) else self._pair(chosen)

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'pair')} of (train, test)>"


def _kept_whole(data: Dataset[L], by: Names) -> tuple[Groups | None, str]:
    """The groups of rows that must stay together, if there are any, and what to call a unit."""
    frame, survey = unpack(data)[0], data.layout.survey
    names = [] if by is None else as_names(by)
    chosen_covariates(data, [name for name in names if name not in data.layout.design_columns])
    units = group(frame, names) if names else None
    if not (survey and survey.cluster):
        return units, "unit" if names else "record"
    clusters = group(frame, [name for name in (survey.strata, survey.cluster) if name])
    return (clusters, "cluster") if units is None else (_linked(units, clusters), "unit")


def _linked(a: Groups, b: Groups) -> Groups:
    """The smallest groups that split no group of `a` and no group of `b`."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    nodes = len(a) + len(b)
    edges = (np.ones(len(a.codes)), (a.codes, len(a) + b.codes))
    count, labels = connected_components(coo_array(edges, (nodes, nodes)), directed=False)
    return Groups(a.spread(labels[: len(a)]), count)


def _part(data: Dataset[L], copies: Array) -> Dataset[L]:
    """The data with so many copies of each row."""
    frame, layout = unpack(data)[0], data.layout
    part = subset(frame, layout, copies > 0)
    if layout.frequency:
        part[layout.frequency] = copies[copies > 0]
    return trusted(part, layout)
