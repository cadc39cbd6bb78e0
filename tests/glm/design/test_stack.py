"""Sums over a stacked design equal those over the matrices written out."""

import numpy as np
import pytest
from scipy.linalg import block_diag

from weightkinds.glm.design.matrix import DesignMatrix, DesignPart
from weightkinds.glm.design.stack import StackedDesign


@pytest.mark.parametrize(("count", "constants"), [(1, 0), (2, 0), (1, 2)])
@pytest.mark.parametrize("n_groups", [1, 7, 500])
def test_each_group_gets_the_gram_matrix_of_its_own_rows(count, constants, n_groups, monkeypatch):
    monkeypatch.setattr("weightkinds.glm.design.stack._CACHED_CELLS", 2000)
    rng = np.random.default_rng(0)
    factor = DesignPart(codes=rng.integers(3, size=40), size=3)
    design = DesignMatrix(40, [DesignPart(rng.normal(size=40)), factor], np.eye(4))
    stack = StackedDesign(design, count, constants)
    rows, groups = rng.integers(40, size=300), rng.integers(n_groups, size=300)
    weight = rng.normal(size=(stack.dimension, stack.dimension, 300))
    weight = weight + weight.swapaxes(0, 1)

    expected = np.zeros((n_groups, stack.size, stack.size))
    for entry, x in enumerate(design.matrix()[rows]):
        jacobian = block_diag(*[x] * count, np.eye(constants))
        expected[groups[entry]] += jacobian.T @ weight[..., entry] @ jacobian
    found = stack.group_grams(weight, groups, n_groups, rows)
    np.testing.assert_allclose(found, expected, atol=1e-11)
