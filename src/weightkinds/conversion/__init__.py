"""Conversions that are exact or refused, and the proof that two tables say the same."""

from weightkinds.conversion.converting import convert, expand
from weightkinds.conversion.equivalence import Equivalence, equivalent
from weightkinds.conversion.pooling import aggregate, compress
from weightkinds.conversion.splitting import folds, split
from weightkinds.conversion.stacking import concat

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
]
