"""Fitting: the contract for fitters, their registry, and the optimiser."""

from weightkinds.glm.fitting.contract import Fitter, Solution, Support
from weightkinds.glm.fitting.problem import Problem
from weightkinds.glm.fitting.registry import FitterInfo, fitters
from weightkinds.glm.model.evaluation import Evaluation
from weightkinds.glm.model.likelihood import Likelihood

__all__ = [
    "Evaluation",
    "Fitter",
    "FitterInfo",
    "Likelihood",
    "Problem",
    "Solution",
    "Support",
    "fitters",
]
