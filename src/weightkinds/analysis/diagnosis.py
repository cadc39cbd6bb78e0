"""`diagnose`: every reading of an unexplained weight column, side by side."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.display import Readable, html_table, html_text, quote, text_table
from weightkinds.errors import InvalidData, InvalidModel, NotEstimable, TooLarge, Unsupported
from weightkinds.glm.fitting.options import Dispersion
from weightkinds.glm.formula.parsing import named_columns
from weightkinds.glm.results import Fit, fit
from weightkinds.layouts import Bernoulli, Binomial, Count, Layout, Measurement, Proportion
from weightkinds.records import Label
from weightkinds.validation import check, validate
from weightkinds.validation.dataset import trusted
from weightkinds.validation.frames import Frame, to_pandas

_QUESTIONS = {
    "frequency": "Was the row seen {w} times, as that many separate, identical records?",
    "precision": "Is the row one value, whose variance is proportional to 1 / {w}?",
    "trials behind a count": "Were there {w} attempts, of which {y} succeeded?",
    "trials behind a proportion": "Is {y} the share of {w} attempts that succeeded?",
    "exposure": "Is {y} a number of events during a time, or in a population, of size {w}?",
    "sampling": "Was the row sampled by a survey, to represent {w} units of a population?",
    "ignored": "Is {w} unrelated to how much evidence the row holds?",
}


@dataclass(frozen=True, eq=False)
class Reading:
    """One meaning that the weight could have.

    Attributes:
        name: The meaning.
        layout: Its declaration.
        ruled_out: The codes of the rules that the data break under it.
        note: Why there is no fit, where no rule is to blame.
        n_obs: The records that it claims.
        mean: The overall probability, rate or mean.
        coef: The coefficients, on the link's scale.
        se: Their standard errors.
        link: That link.
        dispersion: The dispersion.
        df_resid: The residual degrees of freedom.
    """

    name: str
    layout: Layout
    ruled_out: tuple[str, ...] = ()
    note: str = ""
    n_obs: int | None = None
    mean: float | None = None
    coef: dict[str, float] | None = None
    se: dict[str, float] | None = None
    link: str | None = None
    dispersion: float | None = None
    df_resid: int | None = None

    @property
    def declaration(self) -> str:
        """The layout as code to paste."""
        return f"wk.{self.layout!r}"


@dataclass(frozen=True, repr=False)
class Diagnosis(Readable):
    """The readings of a weight column, and the questions that decide among them.

    Attributes:
        readings: Every reading, whether it is ruled out or not.
        questions: For each reading that is left, a question to which it is the answer "yes".
    """

    readings: tuple[Reading, ...]
    questions: dict[str, str]

    def to_dict(self) -> dict[str, Any]:
        """The diagnosis as values that JSON can hold.

        Returns:
            The `readings` and the `questions`.

        >>> frame = pd.DataFrame({"y": [1, 0], "w": [3, 2]})
        >>> wk.diagnose(frame, response="y", weight="w").to_dict()["readings"][1]["declaration"]
        'wk.Bernoulli("y", frequency="w")'
        """
        readings = [
            vars(each) | {"layout": each.layout.to_dict(), "declaration": each.declaration}
            for each in self.readings
        ]
        return {"readings": readings, "questions": self.questions}

    def to_frame(self) -> pd.DataFrame:
        """The readings as a table.

        Returns:
            A frame with a row for each reading.

        >>> frame = pd.DataFrame({"y": [1, 0], "w": [3, 2]})
        >>> wk.diagnose(frame, response="y", weight="w").to_frame()["name"].head(2).tolist()
        ['ignored', 'frequency']
        """
        return pd.DataFrame(self.to_dict()["readings"]).drop(columns="layout")

    def __str__(self) -> str:
        return f"{text_table(*self._table(), left=3)}\n\n{self._advice()}"

    def _repr_html_(self) -> str:
        return html_table(*self._table()) + html_text(self._advice())

    def _table(self) -> tuple[list[str], list[list[Any]]]:
        rows: list[list[Any]] = []
        for number, each in enumerate(self.readings, 1):
            label = f"{number}. {each.name}"
            if each.ruled_out:
                label += " (ruled out)"
            left = [label, each.link]
            right = [each.mean, each.n_obs, each.dispersion, each.df_resid]
            for term, coef in (each.coef or {}).items():
                rows.append([*left, term, coef, (each.se or {}).get(term), *right])
                # Only a reading's first row shows what all its terms share.
                left, right = ["", ""], [None, None, None, None]
        header = ["reading", "link", "term", "coef", "se", "mean", "records", "dispersion", "df"]
        return header, rows

    def _advice(self) -> str:
        lines = []
        for number, each in enumerate(self.readings, 1):
            lines.append(f"{number}. {each.name}: {each.declaration}")
            if each.ruled_out:
                claim = "; the table shows what it would claim" if each.se else ""
                lines.append(f"   ruled out by {', '.join(map(quote, each.ruled_out))}{claim}")
            elif each.note:
                lines.append(fill(each.note, 100, initial_indent="   ", subsequent_indent="   "))
        lines += ["", "The numbers alone cannot decide among these. Ask how the data arose:"]
        lines += [f"- {question} Then: {name}." for name, question in self.questions.items()]
        return "\n".join(lines)


def diagnose(
    frame: Frame,
    *,
    response: str,
    weight: str,
    terms: str = "1",
    dispersion: Dispersion = "auto",
    event: Label | None = None,
    nonevent: Label | None = None,
) -> Diagnosis:
    """Show what each meaning of a weight column would claim. It never picks one.

    Args:
        frame: A pandas, Polars or Arrow table.
        response: The column of the response.
        weight: The column whose meaning is unknown.
        terms: The model's formula.
        dispersion: The rule of `fit`, for each reading that can take it.
        event: The label of a success, if the response has two labels.
        nonevent: The label of a failure.

    Returns:
        The fit under each reading, the rules that exclude some, and the questions that decide.

    Raises:
        InvalidData: The weight is not a number, or the data break a rule under every reading.
        InvalidModel: The formula is wrong under every reading.

    >>> frame = pd.DataFrame({"y": [1, 0], "w": [3, 2]})
    >>> readings = wk.diagnose(frame, response="y", weight="w").readings
    >>> {each.name: each.mean for each in readings if each.link == "logit"}
    {'ignored': 0.5, 'frequency': 0.6, 'trials behind a count': 0.2,
     'trials behind a proportion': 0.6, 'sampling': 0.6}
    """
    table = to_pandas(frame)
    outcome = Bernoulli(response, event=event, nonevent=nonevent)
    layouts = list(_layouts(table, outcome, weight))
    # A model that names the weight would mean something else under each reading.
    if named_columns(terms)[1]:
        terms = f"{terms} - `{weight}`"
    readings, faults = [], []
    for name, layout in layouts:
        try:
            readings.append(_read(table, name, layout, terms, dispersion))
        except (InvalidModel, InvalidData) as fault:
            faults.append(fault)
            readings.append(Reading(name, layout, note=str(fault).partition("\n")[0]))
    # An error under every reading, such as a misspelt column, is the caller's to fix.
    if not any(each.coef for each in readings):
        if faults:
            raise faults[0]
        if all(each.ruled_out for each in readings):
            validate(table, layouts[0][1])
    left = {each.name for each in readings if not each.ruled_out}
    names = {"y": quote(response), "w": quote(weight)}
    questions = {name: text.format(**names) for name, text in _QUESTIONS.items() if name in left}
    return Diagnosis(tuple(readings), questions)


def _layouts(frame: pd.DataFrame, outcome: Bernoulli, w: str) -> Iterator[tuple[str, Layout]]:
    """Where the weight leaves the response's own kind open, each possible kind is shown."""
    y = outcome.outcome
    validate(frame, Measurement(w))
    kinds: list[Any] = [outcome]
    given = frame.dropna(subset=[y]) if y in frame else frame
    if outcome.event is None and not check(given, outcome) and check(given, Measurement(y)):
        values = validate(given, Measurement(y)).frame[y]
        kinds = [outcome] if values.between(0, 1).all() else []
        kinds.append(Measurement(y))
        if check(given, Count(y)).ok:
            kinds.append(Count(y))
    yield from (("ignored", kind) for kind in kinds)
    yield from (("frequency", replace(kind, frequency=w)) for kind in kinds)
    yield "precision", Measurement(y, precision=w)
    yield "trials behind a count", Binomial(y, trials=w)
    yield "trials behind a proportion", Proportion(y, trials=w)
    yield "exposure", Count(y, exposure=w)
    yield from (("sampling", replace(kind, sampling=w)) for kind in kinds)


def _read(
    frame: pd.DataFrame, name: str, layout: Layout, terms: str, dispersion: Dispersion
) -> Reading:
    reading = Reading(name, layout)
    try:
        data = validate(frame, layout)
    except InvalidData as error:
        rules = tuple(dict.fromkeys(each.rule for each in error.report.violations))
        reading = replace(reading, ruled_out=rules)
        only_not_binary = name == "ignored" and rules == ("outcome-binary",)
        if not (only_not_binary and frame[layout.response].between(0, 1).all()):
            return reading
        # A share read as one trial is the commonest mistake, so show what it would claim.
        data = trusted(frame, layout)
    # A survey takes no rule for the dispersion, and only measurements can estimate it by "ml".
    if name == "sampling" or (dispersion == "ml" and not isinstance(layout, Measurement)):
        dispersion = "auto"
    try:
        return _with_fit(reading, fit(data, terms, dispersion=dispersion))
    except (NotEstimable, Unsupported, TooLarge) as error:
        return replace(reading, note=str(error).partition("\n")[0])


def _with_fit(reading: Reading, result: Fit) -> Reading:
    reading = replace(
        reading,
        n_obs=result.n_obs,
        mean=float(result.inference.data_summary.average),
        coef=_known(result.coef),
        link=result.link,
        df_resid=result.df_resid,
    )
    with suppress(Unsupported):
        reading = replace(reading, se=_known(result.se), dispersion=result.dispersion)
    return reading


def _known(values: "pd.Series[float]") -> dict[str, float]:
    return {str(term): value for term, value in values.items() if not np.isnan(value)}
