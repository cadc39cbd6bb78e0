"""What a table holds, and how well some predictions match it."""

from weightkinds.description.describing import describe
from weightkinds.description.scoring import Scores, evaluate

__all__ = ["Scores", "describe", "evaluate"]
