"""`cut`: a number as the interval that it falls in."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import inf

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import counted
from weightkinds.formula.values import Undefined


@dataclass(frozen=True)
class Bins:
    """An inner edge belongs to the interval below it if `right`. Both outer edges are inside."""

    edges: Sequence[float]
    right: bool = True
    labels: Sequence[str] | None = None

    def __post_init__(self) -> None:
        edges, labels = self.edges, self.labels
        if not isinstance(edges, list | tuple) or not all(type(e) in (int, float) for e in edges):
            raise ValueError("the edges must be a list of numbers, such as [0, 18, 65, inf]")
        if len(edges) < 3:
            raise ValueError("it needs the outer edges and one between, as in [-inf, 0, inf]")
        if not all(float(low) < float(high) for low, high in pairwise(edges)):
            raise ValueError("the edges must rise")
        if not isinstance(self.right, bool):
            raise ValueError("right must be True or False")
        if labels is not None and not (
            isinstance(labels, list | tuple)
            and all(isinstance(label, str) for label in labels)
            and len(set(labels)) == len(labels) == len(edges) - 1
        ):
            raise ValueError(f"labels must be {counted(len(edges) - 1, 'different text')}")

    @property
    def names(self) -> list[str]:
        first, last = self.edges[0], self.edges[-1]
        return list(self.labels or ()) or [
            ("[" if low > -inf and (low == first or not self.right) else "(")
            + f"{low}, {high}"
            + ("]" if high < inf and (high == last or self.right) else ")")
            for low, high in pairwise(self.edges)
        ]

    def apply(self, x: Array) -> "pd.Categorical[str]":
        """A missing number stays missing."""
        first, *inner, last = self.edges
        if (outside := (x < first) | (x > last) | np.isinf(x)).any():
            raise Undefined(
                outside,
                "within-bounds",
                f"must have finite values between the edges {first} and {last}",
                "the outer edges can be -inf and inf.",
            )
        codes = np.searchsorted(np.array(inner, float), x, "left" if self.right else "right")
        codes[np.isnan(x)] = -1
        return pd.Categorical.from_codes(codes, pd.Index(self.names), ordered=True, validate=False)
