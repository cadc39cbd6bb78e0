"""`fit`, and the results that a user gets from it."""

from weightkinds.glm.inference.goodness import GoodnessOfFit
from weightkinds.glm.inference.tables import Averages, Table
from weightkinds.glm.inference.wald import HypothesisTest
from weightkinds.glm.results.comparison import compare
from weightkinds.glm.results.doses import EffectiveDose
from weightkinds.glm.results.estimate import Estimate, load
from weightkinds.glm.results.fitted import Fit
from weightkinds.glm.results.pipeline import fit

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
