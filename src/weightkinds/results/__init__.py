"""What a user gets from a fit."""

from weightkinds.inference.goodness import GoodnessOfFit
from weightkinds.results.comparison import compare
from weightkinds.results.fitted import Fit
from weightkinds.results.pipeline import fit
from weightkinds.results.prediction import EffectiveDose

__all__ = ["EffectiveDose", "Fit", "GoodnessOfFit", "compare", "fit"]
