"""Predicted means from a model or a vector, checked and lined up with a dataset's rows."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.analysis.units import Used
from weightkinds.blocks import Array
from weightkinds.display import listing, quote
from weightkinds.errors import InvalidModel
from weightkinds.expressions.values import as_numbers
from weightkinds.families import Family
from weightkinds.glm.results import Estimate
from weightkinds.layouts import Layout
from weightkinds.records import Trials
from weightkinds.validation.columns import as_column
from weightkinds.validation.frames import to_pandas


def predicted(used: Used, name: str, model: Any, family: Family) -> Array:
    """A row of means for each outcome, or a single row, with a column for each used row."""
    subject = f"The prediction {quote(name)}"
    given = _of_model(used, name, model) if isinstance(model, Estimate) else model
    columns = _by_outcome(given, family.outcomes, subject) if family.outcomes else [given]
    means = np.array([_aligned(used, column, subject) for column in columns])
    low, high = family.bounds
    good = family.allows(means)
    demand = "a finite number"
    if high < np.inf:
        demand = f"from {low:g} to {high:g}"
    elif low > -np.inf:
        demand += f" above {low:g}" if family.positive else f", {low:g} or more"
    if family.outcomes:
        good &= np.abs(means.sum(axis=0) - 1) < 1e-5
        demand += ", and add up to 1 over the outcomes"
    shown = dict(zip(family.outcomes or [name], means, strict=True))
    demand = f"the prediction {quote(name)} must be {demand}"
    used.require(np.asarray(good.all(axis=0)), "possible-mean", demand, shown)
    return means


def _of_model(used: Used, name: str, model: Estimate) -> Any:
    _require_same_response(name, model, used.layout)
    if used.marks.all():
        return model.predict(used.frame)
    found = model.predict(used.frame, invalid="missing")
    made = pd.DataFrame(found).notna().all(axis=1).to_numpy()
    if not made[used.marks].all():
        # This raises the cause. A good row stands in for the empty ones, to keep the numbering.
        model.predict(used.frame.take(np.where(used.marks, np.arange(len(made)), made.argmax())))
    return found


def _require_same_response(name: str, model: Estimate, ours: Layout) -> None:
    its = model.layout
    if its.record_type is not ours.record_type:
        raise InvalidModel(
            f"The model {quote(name)} is of {its.record_type.noun}, but the data are "
            f"{ours.record_type.noun}.\nHint: if its predictions are their means, pass those."
        )
    labelled = ours.labelled and its.labelled and not model.model.family.outcomes
    other_event = labelled and its.outcomes[-1] != ours.outcomes[-1]
    if other_event or (its.record_type is Trials and its.outcomes == ours.outcomes[::-1]):
        raise InvalidModel(
            f"The model {quote(name)} predicts {quote(its.outcomes[-1])}, but the data's event is "
            f"{quote(ours.outcomes[-1])}."
        )
    if ("exposure" in its.roles) != ("exposure" in ours.roles):
        has, lacks = ("the model", "the data")
        if "exposure" in ours.roles:
            has, lacks = lacks, has
        raise InvalidModel(
            f"The means of {quote(name)} may be in another unit than the data's: there is an "
            f"exposure in {has}, but none in {lacks}.\nHint: declare it for both. If a row is one "
            "unit of exposure, pass model.predict(data.frame)."
        )


def _by_outcome(given: Any, outcomes: tuple[Any, ...], subject: str) -> list[Any]:
    """A frame's columns go by name, and an array's by position."""
    if hasattr(given, "columns"):
        frame = given if isinstance(given, pd.DataFrame) else to_pandas(given)
        columns = {str(label): column for label, column in frame.items()}
        if sorted(columns) == sorted(map(str, outcomes)):
            own_index = frame is given
            return [columns[str(o)] if own_index else columns[str(o)].array for o in outcomes]
    elif (array := np.asarray(given, object)).shape[1:] == (len(outcomes),):
        return list(array.T)
    raise InvalidModel(f"{subject} needs a column for each outcome: {listing(outcomes)}.")


def _aligned(used: Used, given: Any, subject: str) -> Array:
    """One value for each row; or for each used row, as `fit.predict()` gives; or one for all."""
    if isinstance(given, Real):
        return np.full(len(used.records), float(given))
    index = used.frame.index
    if pd.api.types.is_list_like(given) and len(given) == len(used.records):
        index = used.pick(index)
    return np.asarray(as_numbers(used.pick(as_column(given, index, subject)).rename(subject)))
