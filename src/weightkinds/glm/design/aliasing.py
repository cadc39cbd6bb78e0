"""Find aliased (collinear) columns to drop, and a well-conditioned basis for the rest.

A Cholesky factorisation of X′WX, in the order of the columns, shows which columns the earlier ones
almost explain. For each it gives the combination c that is the column's residual from them. X′WX
has too few digits to say whether that residual is 0, so it is computed from the rows themselves:

    the column is aliased if max |Xc| ≤ 10⁻¹² × (the size of the terms that cancel in Xc).

Otherwise the residual replaces the column in the `Basis`, and the factorisation is repeated. This
is Cholesky QR with reorthogonalisation (Fukaya and others 2020), on only the columns that need it.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from weightkinds.blocks import Array, extremes, serial_blas
from weightkinds.display import counted
from weightkinds.engines.batches import Batches, add, greatest
from weightkinds.errors import TooLarge
from weightkinds.glm.design.basis import Basis
from weightkinds.glm.design.cholesky import Cholesky
from weightkinds.glm.design.matrix import DesignBounds, DesignMatrix
from weightkinds.glm.design.structured import ArrowheadMatrix
from weightkinds.memory import memory_limit

_ALIASED_RTOL = 1e-12  # The rounding error of a combination, relative to its terms.
# A column may be dropped only if its term is this large beside the combination's largest.
_R_TERM_RATIO = 1e-7  # R's QR also ignores a smaller one.
_STABLE_TERM_RATIO = 1e-2  # For the second choice of columns, which is better conditioned.
_MAX_CANCELLATION = 1e8  # Terms this much larger than their sum leave it half of its digits.
_WORTH_CHANGING = 100  # R's choice stands unless the other one gains two digits.
_RIDGE = 1e-11  # Above the rounding error of X′WX, so the factorisation survives an aliased column.
_MAX_ROUNDS = 10  # Each round gains about five digits, so few are ever needed.
_FEW_COLUMNS = 3  # If more are ill-conditioned, one column may be the cause of them all.
_FAR_FROM_ZERO = 10  # A covariate is centred if its middle lies this many ranges from 0.

WeightedDesign: TypeAlias = tuple[DesignMatrix, Array]


class Reduction(NamedTuple):
    """A design, reduced to full rank.

    Attributes:
        kept: The columns that are not aliased.
        null: A basis of the null space: the combinations of all the columns that are 0 in each row.
        basis: A well-conditioned basis of the kept columns.
    """

    kept: Array
    null: Array
    basis: Basis


def full_rank(designs: Batches[WeightedDesign], columns: int) -> Reduction:
    """Drop the last column of each dependency, as R does, unless that leaves no accuracy.

    Suppose that a covariate far from 0, such as a timestamp, is constant within each level of a
    factor. Keeping it in place of one level's indicator needs huge coefficients. With two such
    covariates all accuracy can be lost. Then the last column with a large term in the dependency
    is dropped instead.
    """
    usual = _reduce(designs, columns, _R_TERM_RATIO)
    if len(usual.kept) == columns or not usual.basis:
        return usual
    stable = _reduce(designs, columns, _STABLE_TERM_RATIO)
    if np.array_equal(usual.kept, stable.kept):
        return usual
    if len(usual.kept) != len(stable.kept):
        return stable
    allowed = max(_MAX_CANCELLATION, _WORTH_CHANGING * _cancellation(designs, stable))
    return usual if _cancellation(designs, usual) <= allowed else stable


def well_conditioned_basis(designs: Batches[WeightedDesign]) -> Basis:
    """A well-conditioned basis for a design that is known to have full rank."""
    basis, _, _ = _orthogonalise(designs, _R_TERM_RATIO)
    return basis


def _reduce(designs: Batches[WeightedDesign], columns: int, min_term_ratio: float) -> Reduction:
    kept = np.arange(columns)
    null = np.zeros((columns, 0))
    while len(kept):
        basis, aliased, combinations = _orthogonalise(
            designs.map(partial(_select, kept)), min_term_ratio
        )
        if not len(aliased):
            return Reduction(kept, null, basis)
        found = np.zeros((columns, len(aliased)))
        found[kept] = combinations
        null = np.hstack([null, found])
        kept = np.delete(kept, aliased)
    return Reduction(kept, null, Basis())


def _cancellation(designs: Batches[WeightedDesign], reduction: Reduction) -> float:
    """How many times larger than a column of the new basis its terms can be."""
    if not reduction.basis:
        return 1.0
    kept = designs.map(partial(_select, reduction.kept))
    _, term_sizes, max_residuals = kept.fold(
        partial(_sizes, reduction.basis.combinations), greatest
    )
    return float((term_sizes / max_residuals).max())


def _orthogonalise(
    designs: Batches[WeightedDesign], min_term_ratio: float
) -> tuple[Basis, Array, Array]:
    """Improve the basis until it is well conditioned, or until some columns prove to be aliased.

    Returns the basis, the columns to drop, and the combinations that show them to be aliased.
    """
    basis = Basis()
    tried_first_alone = False
    for _ in range(_MAX_ROUNDS):
        gram, bounds = designs.fold(partial(_gram, basis), add)
        columns, residuals = _ill_conditioned_columns(gram)
        if not len(columns):
            break
        if not basis:
            # The norms of the original columns. Later rounds use them too.
            norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
            basis = _centring(designs)
            if basis:
                continue
        combinations = basis.to_original(residuals)
        batch_rows, term_sizes, max_residuals = designs.fold(
            partial(_sizes, combinations), greatest
        )
        aliased = max_residuals <= _ALIASED_RTOL * term_sizes
        if aliased.any():
            dropped, null = _to_drop(
                combinations[:, aliased], max_residuals[aliased], bounds, norms, min_term_ratio
            )
            return basis, dropped, null
        if len(columns) > _FEW_COLUMNS and not tried_first_alone:
            # One ill-conditioned column can make all the later ones seem so.
            columns = columns[:1]
            combinations = combinations[:, :1]
            max_residuals = max_residuals[:1]
            tried_first_alone = True
        _require_memory(batch_rows[0], len(columns))
        # Scaling by a power of 2 rounds nothing, so what cancels in a combination does so exactly.
        exponents = np.frexp(max_residuals)[1]
        basis = basis.replacing(columns, np.ldexp(combinations, -exponents))
    # If the rounds ran out, the fit refuses an information matrix that is still singular.
    return basis, np.zeros(0, int), np.zeros((len(gram), 0))


def _ill_conditioned_columns(gram: Array | ArrowheadMatrix) -> tuple[Array, Array]:
    """The columns that earlier ones almost explain, and the combination for each one's residual."""
    factor = Cholesky(gram, _RIDGE)
    if factor.root is None:
        raise TooLarge(
            "The squares of the covariates, times the weights, overflow a float.\n"
            "Hint: use larger units."
        )
    # The border has the columns that are not the levels of an eliminated factor.
    positions = np.flatnonzero(factor.ill_conditioned[factor.border])
    columns = factor.border[positions]
    # A column of the inverse Cholesky factor is a multiple of that column's residual.
    residuals = factor.root[:, positions] / factor.root[columns, positions]
    if len(columns):
        # One step of iterative refinement removes the bias that the ridge causes.
        is_earlier = np.arange(len(factor.border))[:, None] < positions
        with serial_blas(factor.root.size):
            residuals -= factor.solve(gram @ residuals, among=is_earlier)
        # A column whose term is only rounding error has no part in the combination.
        terms = np.abs(residuals) * np.sqrt(gram.diagonal())[:, None]
        residuals[terms < _ALIASED_RTOL * terms.max(axis=0)] = 0
    return columns, residuals


def _to_drop(
    combinations: Array,
    max_residuals: Array,
    bounds: DesignBounds,
    norms: Array,
    min_term_ratio: float,
) -> tuple[Array, Array]:
    """The last column with a large enough term in each combination, and the combinations used.

    A combination may only seem to be 0, because it contains a huge multiple of an earlier one. So
    Gaussian elimination takes each dropped column out of the later ones, and they are tested again.
    """
    dropped: list[int] = []
    used: list[int] = []
    for k, combination in enumerate(combinations.T):
        if dropped and not max_residuals[k] <= _ALIASED_RTOL * bounds.bound(combination):
            continue
        terms = np.abs(combination) * norms
        column = np.flatnonzero(terms >= min_term_ratio * terms.max())[-1]
        dropped.append(column)
        used.append(k)
        later = k + 1 + np.flatnonzero(combinations[column, k + 1 :])
        multiples = combinations[column, later] / combination[column]
        combinations[:, later] -= np.outer(combination, multiples)
        max_residuals[later] += np.abs(multiples) * max_residuals[k]
    return np.array(dropped), combinations[:, used]


def _require_memory(rows: float, columns: int) -> None:
    """Each replaced column is stored in full."""
    if 8 * rows * columns > memory_limit() / 4:
        raise TooLarge(
            f"The design has {counted(columns, 'nearly collinear column')}. An accurate fit would "
            "then take more than a quarter of the memory.\n"
            "Hint: products of covariates that lie far from 0 cause this. Put them in center()."
        )


def _select(columns: Array, batch: WeightedDesign) -> WeightedDesign:
    design, weight = batch
    return batch if len(columns) == design.columns else (design.select(columns), weight)


def _gram(basis: Basis, batch: WeightedDesign) -> list[Any]:
    design, weight = batch
    return [basis.apply(design).gram(weight), design.bounds]


def _sizes(combinations: Array, batch: WeightedDesign) -> Array:
    """For each combination c: the number of rows, the size of its terms, and max |Xc|."""
    design, _ = batch
    found = [
        (design.rows, design.bounds.bound(each), np.abs(design.times(each)).max())
        for each in combinations.T
    ]
    return np.array(found).T


def _centring(designs: Batches[WeightedDesign]) -> Basis:
    """The basis that subtracts an origin from each covariate that lies far from 0.

    A timestamp crossed with a factor gives a column for each level, which that level's indicator
    almost explains. Subtracting one origin corrects all these columns, and keeps the factor stored
    as codes.
    """
    design, lowest, highest = designs.fold(_value_ranges, _merge_ranges)
    middles, widths = (highest + lowest) / 2, highest - lowest
    is_far = (widths > 0) & (np.abs(middles) > _FAR_FROM_ZERO * widths)
    keys = list(_column_keys(design))
    indicators = {key: column for part, column, key in keys if design.parts[part].values is None}
    found = sorted(
        (column, indicators[key], middles[part])
        for part, column, key in keys
        if key in indicators and is_far[part]
    )
    combinations = np.zeros((design.columns, len(found)))
    for k, (column, indicator, origin) in enumerate(found):
        combinations[column, k] = 1
        combinations[indicator, k] = -origin
    return Basis(np.array([column for column, _, _ in found], int), combinations)


class _ValueRanges(NamedTuple):
    """A design without its rows, and the range of each part's covariate."""

    design: DesignMatrix
    lowest: Array
    highest: Array


def _value_ranges(batch: WeightedDesign) -> _ValueRanges:
    design, _ = batch
    ends = [np.zeros(2) if part.values is None else extremes(part.values) for part in design.parts]
    lowest, highest = np.array(ends).T
    return _ValueRanges(design.take(np.zeros(0, int)), lowest, highest)


def _merge_ranges(ranges: Sequence[_ValueRanges]) -> _ValueRanges:
    lowest = np.min([each.lowest for each in ranges], axis=0)
    highest = np.max([each.highest for each in ranges], axis=0)
    return _ValueRanges(ranges[0].design, lowest, highest)


def _column_keys(design: DesignMatrix) -> Iterator[tuple[int, int, Hashable]]:
    """Yield (part, column, key).

    Two columns share a key if they have the same factor and contrast, whatever covariate multiplies
    them.
    """
    coding: Any = sparse.csr_array(design.coding)
    for index, (part, rows) in enumerate(zip(design.parts, design.part_rows, strict=True)):
        block = coding[rows].tocsc()
        table = None if part.table is None else part.table.tobytes()
        for column in np.flatnonzero(np.diff(block.indptr)).tolist():
            entries = slice(block.indptr[column], block.indptr[column + 1])
            contrast = block.indices[entries].tobytes(), block.data[entries].tobytes()
            yield index, column, (id(part.codes), table, contrast)
