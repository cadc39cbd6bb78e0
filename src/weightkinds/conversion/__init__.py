"""Conversions that are exact or refused, and the proof that two tables say the same."""

from weightkinds.conversion.aggregation import aggregate, compress
from weightkinds.conversion.concatenation import concat
from weightkinds.conversion.converting import convert, expand
from weightkinds.conversion.equivalence import Equivalence, equivalent
from weightkinds.conversion.splitting import folds, split
from weightkinds.conversion.stacking import stack

__all__ = [
    "Equivalence",
    "aggregate",
    "compress",
    "concat",
    "convert",
    "equivalent",
    "expand",
    "folds",
    "split",
    "stack",
]
