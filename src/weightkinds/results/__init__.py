"""What a user gets from a fit."""

from weightkinds.inference.goodness import GoodnessOfFit
from weightkinds.results.comparison import compare
from weightkinds.results.doses import EffectiveDose
from weightkinds.results.estimate import Estimate, load
from weightkinds.results.fitted import Fit
from weightkinds.results.pipeline import fit

__all__ = ["EffectiveDose", "Estimate", "Fit", "GoodnessOfFit", "compare", "fit", "load"]
