"""Predicted means from a model or a vector, checked and lined up with a dataset's rows."""

from collections.abc import Sized
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.analysis.units import UsedRows
from weightkinds.blocks import Array
from weightkinds.display import listing, printable, quote
from weightkinds.errors import InvalidLayout, InvalidModel, Unsupported
from weightkinds.expressions.values import as_numbers
from weightkinds.families import Family
from weightkinds.glm.results import Estimate
from weightkinds.layouts import Layout
from weightkinds.validation.columns import as_column
from weightkinds.validation.frames import to_pandas
from weightkinds.validation.sklearn_rows import weighted_rows

# Probabilities in single precision add up to 1, and repeat for equal rows, about this exactly.
_TOLERANCE = 1e-5


def predicted(used: UsedRows, name: str, model: Any, family: Family) -> Array:
    """A row of means for each outcome, or a single row, with a column for each used row."""
    subject = f"The prediction {quote(name)}"
    given = _of_model(used, name, model) if isinstance(model, Estimate) else model
    if family.outcomes:
        columns = _by_outcome(given, family.outcomes, subject)
    else:
        columns = [_of_event(given) if used.is_binary else given]
    means = np.array([_aligned(used, column, subject, given is model) for column in columns])
    low, high = family.bounds
    good = family.allows(means)
    demand = "a finite number"
    if high < np.inf:
        demand = f"from {low:g} to {high:g}"
    elif low > -np.inf:
        demand += f" above {low:g}" if family.positive else f", {low:g} or more"
    if family.outcomes:
        good &= np.abs(means.sum(axis=0) - 1) < _TOLERANCE
        demand += ", and add up to 1 over the outcomes"
    shown = dict(zip(family.outcomes or [name], means, strict=True))
    demand = f"the prediction {quote(name)} must be {demand}"
    used.require(np.asarray(good.all(axis=0)), "possible-mean", demand, shown)
    return means


def _of_model(used: UsedRows, name: str, model: Estimate) -> Any:
    _require_same_response(name, model, used.layout)
    if model.predicts not in ("mean", "conditional"):
        raise Unsupported(
            f"The model {quote(name)} predicts the {printable(model.predicts)}, but the deviance "
            "and the other scores judge predictions of the mean."
        )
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
    binary = bool(its.outcomes) and not model.model.family.outcomes
    swapped = binary and its.outcomes == ours.outcomes[::-1]
    if other_event or swapped:
        raise InvalidModel(
            f"The model {quote(name)} predicts {quote(its.outcomes[-1])}, but the data's event is "
            f"{quote(ours.outcomes[-1])}."
        )
    if ("exposure" in its.roles) != ("exposure" in ours.roles):
        has = "the data" if "exposure" in ours.roles else "the model"
        lacks = "the model" if "exposure" in ours.roles else "the data"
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


def _of_event(given: Any) -> Any:
    """scikit-learn's `predict_proba` has a column for the failures, and then one for the event."""
    is_pair = isinstance(given, np.ndarray) and given.shape[1:] == (2,) and given.dtype.kind == "f"
    if is_pair and (np.abs(given.sum(axis=1) - 1) < _TOLERANCE).all():
        return given[:, 1]
    return given


def _aligned(used: UsedRows, given: Any, subject: str, from_user: bool) -> Array:
    """One value for each used row.

    The user may give one for all, or one for each row of the frame, of `fit.predict()` or of
    `to_sklearn()`.
    """
    if isinstance(given, Real):
        return np.full(len(used.records), float(given))
    index = used.frame.index
    length = len(given) if isinstance(given, Sized) and not isinstance(given, str) else None
    if length == len(used.records):
        index = used.pick(index)
    elif from_user and length and used.outcomes and used.records.size is not None:
        found = _from_sklearn_rows(used, given, subject)
        if found is not None:
            return found
    return _numbers(used.pick(as_column(given, index, subject)), subject)


def _from_sklearn_rows(used: UsedRows, given: Any, subject: str) -> Array | None:
    """`to_sklearn()` has a row for each outcome of a row of trials. None if these are not those."""
    sources = weighted_rows(used.records)[0]
    index = used.pick(used.frame.index).take(sources)
    could_be_whole = len(given) == len(used.frame)
    if len(given) != len(sources):
        return None
    if isinstance(given, pd.Series) and given.index.equals(used.frame.index):
        return None
    if isinstance(given, pd.Series) and not given.index.equals(index):
        if could_be_whole or not given.index.equals(pd.RangeIndex(len(given))):
            return None
        given = given.to_numpy()
    values = _numbers(as_column(given, index, subject), subject)
    found = values[np.searchsorted(sources, np.arange(len(used.records)))]
    consistent = np.allclose(values, found[sources], rtol=_TOLERANCE, atol=0, equal_nan=True)
    if could_be_whole and not consistent:
        return None
    if not consistent:
        raise InvalidLayout(
            f"{subject} has a value for each row of to_sklearn(), but gives the outcomes of one "
            "row different values. Cross-validation on those rows does that, and leaks the "
            "response.\nHint: make the folds with wk.split, and predict each fold's rows."
        )
    labelled = isinstance(given, pd.Series)
    if could_be_whole and not labelled and not np.array_equal(found, used.pick(values)):
        raise InvalidLayout(
            f"{subject} could be for the dataset's rows or for those of to_sklearn(), because "
            f"both are {len(values):,}.\nHint: pass a Series with the index of data.frame or of X."
        )
    return found


def _numbers(column: "pd.Series[Any]", subject: str) -> Array:
    return np.asarray(as_numbers(column.rename(subject)))
