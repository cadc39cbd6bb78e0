"""The layouts: what each weight means, and the rules that follow from it."""

from weightkinds.layouts.amount import Amount
from weightkinds.layouts.categories import Categorical, Multinomial
from weightkinds.layouts.counts import Count
from weightkinds.layouts.layout import Layout
from weightkinds.layouts.measurements import Measurement, Summary
from weightkinds.layouts.proportion import Proportion
from weightkinds.layouts.rate import Rate
from weightkinds.layouts.survey import Survey
from weightkinds.layouts.trials import Bernoulli, Binomial
from weightkinds.rules.violation import Violation

__all__ = [
    "Amount",
    "Bernoulli",
    "Binomial",
    "Categorical",
    "Count",
    "Layout",
    "Measurement",
    "Multinomial",
    "Proportion",
    "Rate",
    "Summary",
    "Survey",
    "Violation",
]
