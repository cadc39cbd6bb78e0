"""Fitters find the coefficients. Here are their contract, their registry and the native one."""

from weightkinds.fitting.contract import Fitter, Solution, Support
from weightkinds.fitting.problem import Problem
from weightkinds.fitting.registry import FitterInfo, fitters
from weightkinds.model.evaluation import Evaluation
from weightkinds.model.likelihood import Likelihood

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
