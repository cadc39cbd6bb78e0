"""Centre covariates that lie far from 0, in the basis and so without changing any coefficient.

A time crossed with a factor gives a column for each level that the level's own indicator almost
explains. Taking one origin off the time cures them all at once, and they stay one coded part.
"""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from weightkinds.blocks import Array, extremes
from weightkinds.glm.design.matrix import DesignMatrix, DesignPart
from weightkinds.glm.design.structured import selection_matrix

_FAR = 10  # The distance from 0, in ranges, from which a covariate is centred.


def value_ranges(design: DesignMatrix) -> Array:
    """Minus the least, and the greatest, of each part's values."""
    ends = [np.zeros(2) if part.values is None else extremes(part.values) for part in design.parts]
    return np.asarray(np.array(ends) * [-1, 1])


def centring(design: DesignMatrix, ranges: Array) -> tuple[Array, Array]:
    """The columns that can be centred, and the combinations that do it."""
    middles, widths = (ranges[:, 1] - ranges[:, 0]) / 2, ranges.sum(axis=1)
    shapes = list(_shapes(design))
    plain = {shape: column for part, column, shape in shapes if design.parts[part].values is None}
    found = sorted(
        (column, plain[shape], middles[part])
        for part, column, shape in shapes
        if shape in plain and abs(middles[part]) > _FAR * widths[part] > 0
    )
    combinations = np.zeros((design.columns, len(found)))
    for place, (column, twin, origin) in enumerate(found):
        combinations[[column, twin], place] = 1, -origin
    return np.array([column for column, _, _ in found], int), combinations


def _shapes(design: DesignMatrix) -> Iterator[tuple[int, int, Hashable]]:
    """Each part's columns, with what tells them apart but for the part's values."""
    coding: Any = sparse.csr_array(design.coding)
    for place, (part, rows) in enumerate(zip(design.parts, design.part_rows, strict=True)):
        own = coding[rows].tocsc()
        table = None if part.table is None else part.table.tobytes()
        for column in np.flatnonzero(np.diff(own.indptr)).tolist():
            entries = slice(*own.indptr[column : column + 2])
            pattern = own.indices[entries].tobytes(), own.data[entries].tobytes()
            yield place, column, (id(part.codes), table, pattern)


def replacing(design: DesignMatrix, columns: Array, combinations: Array) -> DesignMatrix:
    """The design with these columns replaced by combinations of its columns."""
    coded, placing = design.coding @ combinations, selection_matrix(columns, design.columns)
    staying = ~np.isin(np.arange(design.columns), columns)
    others = sparse.csr_array(sparse.csr_array(design.coding) * staying)
    kept = [(part, others[rows]) for part, rows in zip(design.parts, design.part_rows, strict=True)]
    written, centred = np.ones(len(columns), bool), []
    for part, rows, origin, places in _centred(design, coded):
        assert part.values is not None
        coding = sparse.csr_array(coded[rows, places]) @ placing[places]
        centred.append((_part(part.values - origin, part), coding))
        written[places] = False
    copies = [
        (_part(design.times(combinations[:, place]), DesignPart()), placing[[place]])
        for place in np.flatnonzero(written)
    ]
    used = [(part, coding) for part, coding in kept if coding.count_nonzero()]
    parts, codings = zip(*copies, *used, *centred, strict=True)
    return DesignMatrix(design.rows, parts, sparse.vstack(codings))


def _centred(
    design: DesignMatrix, coded: Array
) -> Iterator[tuple[DesignPart, slice, float, Array]]:
    """The factors' parts of which some combinations only take an origin off the values."""
    factors, used = list(zip(design.factors, design.spans, strict=True)), (coded != 0).sum(axis=0)
    for part, rows in factors:
        for twin, twin_rows in factors:
            if part.values is None or twin.values is not None or twin.codes is not part.codes:
                continue
            own, plain = coded[rows], coded[twin_rows]
            places = np.flatnonzero((used == 2 * (own != 0).sum(axis=0)) & plain.any(axis=0))
            if len(places):
                row = np.abs(own[:, places[0]]).argmax()
                origin = -plain[row, places[0]] / own[row, places[0]]
                same = np.isclose(plain[:, places], -origin * own[:, places], 1e-15, 0).all(axis=0)
                yield part, rows, origin, places[same]


def _part(values: Array, like: DesignPart) -> DesignPart:
    return replace(like, values=values, reach=float(np.abs(values).max(initial=0)))
