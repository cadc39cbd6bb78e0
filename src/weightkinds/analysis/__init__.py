"""Tabulate a dataset, score predictions against it, and diagnose an unexplained weight."""

from weightkinds.analysis.contingency import Crosstab, crosstab
from weightkinds.analysis.description import describe
from weightkinds.analysis.diagnosis import Diagnosis, Reading, diagnose
from weightkinds.analysis.evaluation import Scores, evaluate
from weightkinds.analysis.independence import IndependenceTest
from weightkinds.analysis.quantile_table import quantiles
from weightkinds.analysis.total_table import totals

__all__ = [
    "Crosstab",
    "Diagnosis",
    "IndependenceTest",
    "Reading",
    "Scores",
    "crosstab",
    "describe",
    "diagnose",
    "evaluate",
    "quantiles",
    "totals",
]
