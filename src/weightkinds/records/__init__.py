"""What the rows of a table claim, whichever columns said it."""

from weightkinds.records.amounts import Amounts
from weightkinds.records.base import Records, or_ones, refuse
from weightkinds.records.events import Events
from weightkinds.records.outcomes import Label, Outcomes
from weightkinds.records.rows import RowRecords
from weightkinds.records.sufficient import Grouping, Statistic, Sufficient
from weightkinds.records.trials import Trials
from weightkinds.records.values import Values

__all__ = [
    "Amounts",
    "Events",
    "Grouping",
    "Label",
    "Outcomes",
    "Records",
    "RowRecords",
    "Statistic",
    "Sufficient",
    "Trials",
    "Values",
    "or_ones",
    "refuse",
]
