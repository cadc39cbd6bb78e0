"""Describe a table, score predictions against it, and diagnose an unexplained weight."""

from weightkinds.analysis.description import describe
from weightkinds.analysis.diagnosis import Diagnosis, Reading, diagnose
from weightkinds.analysis.evaluation import Scores, evaluate

__all__ = ["Diagnosis", "Reading", "Scores", "describe", "diagnose", "evaluate"]
