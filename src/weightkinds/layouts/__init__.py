"""The layouts: what each weight means, and the rules that follow from it."""

from weightkinds.hooks import hookimpl
from weightkinds.layouts.categories import Categorical, Multinomial, OutcomesLayout
from weightkinds.layouts.declaration import Role, Setting
from weightkinds.layouts.exposure import Amount, Count, EventsLayout
from weightkinds.layouts.layout import Layout
from weightkinds.layouts.measurements import Measurement, Summary, ValuesLayout
from weightkinds.layouts.proportion import Proportion
from weightkinds.layouts.rate import Rate
from weightkinds.layouts.rows import Rows
from weightkinds.layouts.survey import Sampling, Survey
from weightkinds.layouts.trials import Bernoulli, Binomial, TrialsLayout
from weightkinds.rules.rule import Rule
from weightkinds.rules.violation import Violation

__all__ = [
    "Amount",
    "Bernoulli",
    "Binomial",
    "Categorical",
    "Count",
    "EventsLayout",
    "Layout",
    "Measurement",
    "Multinomial",
    "OutcomesLayout",
    "Proportion",
    "Rate",
    "Role",
    "Rows",
    "Rule",
    "Sampling",
    "Setting",
    "Summary",
    "Survey",
    "TrialsLayout",
    "ValuesLayout",
    "Violation",
]


@hookimpl
def weightkinds_layouts() -> list[type[Layout]]:
    return [
        Bernoulli,
        Binomial,
        Proportion,
        Categorical,
        Multinomial,
        Count,
        Rate,
        Amount,
        Measurement,
        Summary,
    ]
