"""The order of a factor's levels: that of its categories, or else sorted."""

from collections.abc import Collection, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd


def level_order(column: "pd.Series[Any]") -> list[Any]:
    """The distinct values that are not missing, in the order that a fit gives them."""
    values = tuple(dict.fromkeys(python_scalars(column.dropna().drop_duplicates())))
    orders = []
    if isinstance(column.dtype, pd.CategoricalDtype):
        orders.append(python_scalars(column.dtype.categories.to_series()))
    return list(sort_levels(values, orders))


def python_scalars(values: "pd.Series[Any]") -> tuple[Any, ...]:
    """Python's own scalars, with one zero, so that a level's name is the same in any batch."""
    plain = (
        v.item() if isinstance(v, np.number | np.bool_ | np.str_) else v for v in values.tolist()
    )
    return tuple(value + 0.0 if isinstance(value, float) else value for value in plain)


def sort_levels(values: Sequence[Any], orders: Collection[tuple[Any, ...]]) -> tuple[Any, ...]:
    """The values in the order of the categories that held them, or else sorted."""
    if order := _common_order(orders, set(values)):
        return order
    try:
        return tuple(sorted(values))
    except TypeError:
        return tuple(sorted(values, key=str))


def _common_order(orders: Collection[tuple[Any, ...]], values: set[Any]) -> tuple[Any, ...]:
    """The order of these values, if the batches' categories agree on exactly one.

    That is a topological sort (Kahn 1962) in which no two of the values are ever ready together.
    """
    if len(orders) <= 1:
        found = tuple(value for order in orders for value in order if value in values)
        return found if len(found) == len(values) else ()
    sorter: TopologicalSorter[Any] = TopologicalSorter(dict.fromkeys(values, ()))
    for order in orders:
        for earlier, later in pairwise(order):
            sorter.add(later, earlier)
    try:
        sorter.prepare()
    except CycleError:
        return ()
    result = []
    waiting: list[Any] = []
    while sorter.is_active():
        ready = sorter.get_ready()
        waiting += [each for each in ready if each in values]
        if unused := [each for each in ready if each not in values]:
            sorter.done(*unused)
        elif len(waiting) > 1:
            return ()
        else:
            result.append(waiting.pop())
            sorter.done(result[-1])
    return tuple(result)
