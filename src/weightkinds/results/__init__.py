"""What a user gets from a fit."""

from weightkinds.effects.tables import Averages, Table
from weightkinds.effects.wald import HypothesisTest
from weightkinds.inference.goodness import GoodnessOfFit
from weightkinds.results.comparison import compare
from weightkinds.results.doses import EffectiveDose
from weightkinds.results.estimate import Estimate, load
from weightkinds.results.fitted import Fit
from weightkinds.results.pipeline import fit

__all__ = [
    "Averages",
    "EffectiveDose",
    "Estimate",
    "Fit",
    "GoodnessOfFit",
    "HypothesisTest",
    "Table",
    "compare",
    "fit",
    "load",
]
