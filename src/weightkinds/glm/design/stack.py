"""Several linear predictors over one design matrix, as in a vector GLM (Yee 2015).

Each row has a vector η. It holds `count` linear predictors x′βₖ, and then some `constants` that all
rows share, such as the thresholds of an ordered outcome. The coefficients come in the same order.
So η = Jβ, where the row's Jacobian J is block diagonal: x′ for each predictor, and 1 for each
constant. If u and W are a row's score and information about η, those about β are

    Σ J′u    and    Σ J′WJ.

Arrays have the entries of η on their first axes, and the rows on their last.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import sparse

from weightkinds.blocks import Array
from weightkinds.glm.design.matrix import DesignBlock, DesignBounds, DesignMatrix
from weightkinds.glm.design.structured import (
    ArrowheadMatrix,
    SparsePlusLowRank,
    leading_block,
    selection_matrix,
    to_dense,
)


@dataclass(frozen=True)
class StackedDesign:
    """The Jacobians J of all the rows.

    Attributes:
        design: The design matrix that the predictors share.
        count: The number of linear predictors.
        constants: The number of further entries of η, which are the same in every row.
        eliminates: Whether a Gram matrix may be an `ArrowheadMatrix`. If not, it is an array.
    """

    design: DesignMatrix
    count: int = 1
    constants: int = 0
    eliminates: bool = False

    @property
    def dimension(self) -> int:
        """The length of a row's η."""
        return self.count + self.constants

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.count * self.design.columns + self.constants

    def times(self, coef: Array) -> Array:
        """Each row's η = Jβ."""
        return np.hstack(list(self.design.over_blocks(self.predictors(coef))))

    def predictors(self, coef: Array) -> Callable[[DesignBlock], Array]:
        """A function that gives η for one block of rows."""
        with np.errstate(all="ignore"):
            coded = [self.design.coding @ coef[self._span(k)] for k in range(self.count)]
        constants = coef[self.size - self.constants :, None]

        def of_block(block: DesignBlock) -> Array:
            if self.dimension == 1:
                return block.times(coded[0])[None]
            eta = np.empty((self.dimension, block.rows.stop - block.rows.start))
            for k in range(self.count):
                eta[k] = block.times(coded[k])
            eta[self.count :] = constants
            return eta

        return of_block

    def accumulate(
        self, terms: Callable[[DesignBlock], tuple[float, Array | None, Array | None]]
    ) -> tuple[float, Any, Any]:
        """Take three sums over the rows in one pass.

        Args:
            terms: Gives a block's total, each row's vector u, and each row's symmetric matrix W.
                Either of the last two may be None.

        Returns:
            The sum of the totals, Σ J′u and Σ J′WJ.
        """
        count = self.count
        # W's entry for two predictors is a weight in X′WX. That for a predictor and a constant is
        # a vector in X′u, and that for two constants is simply summed.
        predictor_pairs = list(combinations_with_replacement(range(count), 2))
        mixed_pairs = [(k, m) for k in range(count) for m in range(count, self.dimension)]

        def of_block(block: DesignBlock) -> tuple[Any, Sequence[Array], Sequence[Array]]:
            total, u, weight = terms(block)
            vectors, weights = [], []
            constants_u = constants_weight = None
            if u is not None:
                vectors += list(u[:count])
                constants_u = u[count:].sum(axis=-1)
            if weight is not None:
                vectors += [weight[pair] for pair in mixed_pairs]
                weights += [weight[pair] for pair in predictor_pairs]
                constants_weight = weight[count:, count:].sum(axis=-1)
            return [total, constants_u, constants_weight], vectors, weights

        totals, dots, grams = self.design.accumulate(of_block, self.dimension**2)
        total, constants_u, corner = totals
        vector = None
        if constants_u is not None:
            vector = np.concatenate([*dots[:count], constants_u])
            dots = dots[count:]
        if corner is None:
            return total, vector, None
        if not self.eliminates:
            grams = [to_dense(gram) for gram in grams]
        if self.dimension == 1:
            return total, vector, grams[0]
        edges = [dot[:, None] for dot in dots]
        if isinstance(grams[0], ArrowheadMatrix):
            return total, vector, grams[0].extended(np.hstack(edges), corner)
        matrix = np.empty((self.size, self.size))
        for (k, m), piece in zip(predictor_pairs + mixed_pairs, grams + edges, strict=True):
            matrix[self._span(k), self._span(m)] = piece
            matrix[self._span(m), self._span(k)] = piece.T
        matrix[self.size - self.constants :, self.size - self.constants :] = corner
        return total, vector, matrix

    def dot(self, u: Array) -> Array:
        """Σ J′u."""
        _, vector, _ = self.accumulate(lambda block: (0.0, u[:, block.rows], None))
        return np.asarray(vector)

    def gram(self, weight: Array) -> Any:
        """Σ J′WJ."""
        _, _, matrix = self.accumulate(lambda block: (0.0, None, weight[..., block.rows]))
        return matrix

    def quadratic_forms(self, matrix: Array | SparsePlusLowRank) -> Array:
        """Each row's JMJ′: the covariance of its η, if M is that of the coefficients."""
        result = np.empty((self.dimension, self.dimension, self.design.rows))
        for k, m in combinations_with_replacement(range(self.dimension), 2):
            piece = self._piece(matrix, k, m)
            if m < self.count:
                values = self.design.quadratic_forms(piece if k == m else (piece + piece.T) / 2)
            elif k < self.count:
                values = self.design.times(piece[:, 0])
            else:
                values = piece[0, 0]
            result[k, m] = result[m, k] = values
        return result

    def group_sums(self, u: Array, groups: Array, n_groups: int, rows: Array) -> Any:
        """Σ J′u for each group, as the rows of a sparse matrix.

        Args:
            u: The vector u of each entry, with the entries on the last axis.
            groups: Each entry's group, as a code from 0.
            n_groups: The number of groups.
            rows: Each entry's row of the design.
        """
        pieces = []
        for values in u[: self.count]:
            summing = sparse.coo_array((values, (groups, rows)), (n_groups, self.design.rows))
            pieces.append(self.design.group_sums(summing))
        for values in u[self.count :]:
            pieces.append(np.bincount(groups, values, n_groups)[:, None])
        return pieces[0] if self.dimension == 1 else sparse.hstack(pieces, format="csr")

    def _piece(self, matrix: Array | SparsePlusLowRank, k: int, m: int) -> Any:
        """The block of a covariance for the coefficients of two entries of η."""
        if not isinstance(matrix, SparsePlusLowRank):
            return matrix[self._span(k), self._span(m)]
        if m == 0:
            return leading_block(matrix, self.design.columns)
        positions = np.arange(self.size)
        first = selection_matrix(positions[self._span(k)], self.size)
        second = selection_matrix(positions[self._span(m)], self.size)
        return matrix.between(first, second)

    def _span(self, k: int) -> slice:
        """The coefficients of entry `k` of η."""
        columns = self.design.columns
        if k < self.count:
            return slice(k * columns, (k + 1) * columns)
        position = self.count * columns + k - self.count
        return slice(position, position + 1)


def eta_bounds(bounds: DesignBounds, coef: Array, constants: int) -> tuple[float, float]:
    """Upper bounds on the size of any linear predictor, and of any constant."""
    first_constant = len(coef) - constants
    by_predictor = coef[:first_constant].reshape(-1, bounds.coding.shape[1])
    of_predictors = max(bounds.bound(each) for each in by_predictor)
    return of_predictors, float(np.abs(coef[first_constant:]).max(initial=0))
