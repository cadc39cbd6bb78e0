"""`stack`: turn the responses of a wide table into the rows of a long one."""

from typing import Any

import numpy as np
import pandas as pd

from weightkinds.conversion.assembly import assemble, take_rows
from weightkinds.conversion.concatenation import concat
from weightkinds.conversion.converting import convert, require_free_names
from weightkinds.errors import InvalidLayout
from weightkinds.layouts import Layout, Rows
from weightkinds.layouts.layout import fresh_name
from weightkinds.layouts.outcome_matching import require_matched_alike
from weightkinds.records import refuse
from weightkinds.validation import Dataset
from weightkinds.validation.dataset import L, require_dataset, trusted
from weightkinds.validation.models import require_layout


def stack(data: Dataset[Rows], layout: L, name: str = "response") -> Dataset[L]:
    """Reshape responses of one kind from wide to long.

    Each row becomes one row for each response, in order. Each response is converted to `layout`
    exactly, as by `convert`.

    Args:
        data: A dataset whose layout is `Rows`, with named responses.
        layout: The layout of the result. If it has no frequency or sampling weight, it gets that
            of the rows.
        name: The name of a new categorical covariate that holds the responses' names. The first
            response is its first level.

    Returns:
        A dataset with one response and a fresh index.

    Raises:
        InvalidLayout: The data have no named responses.
        InvalidOption: `name` is not the name of a new column.
        InexactConversion: A response cannot be converted exactly; one response's outcome would be
            taken for another's; or the rows are a survey whose design would take the rows of one
            respondent for independent.

    >>> frame = pd.DataFrame({"study": ["x"], "a": [1], "n1": [10], "c": [3], "n2": [12]})
    >>> arms = {"control": wk.Binomial("c", trials="n2"), "treated": wk.Binomial("a", trials="n1")}
    >>> wide = wk.validate(frame, wk.Rows(arms))
    >>> wk.stack(wide, wk.Binomial("events", trials="n"), name="arm").frame
      study      arm  events   n
    0     x  control       3  12
    1     x  treated       1  10
    """
    rows = _stackable_rows(data)
    require_layout(layout)
    layout.require_response("The result of stack")
    if not (layout.frequency or layout.survey):
        layout = rows.response_layout(layout)
    require_free_names(data, layout, name or "", "name")

    # Convert only the role columns, each with the position of its row. Covariates follow later.
    frame = data.frame
    position = fresh_name("position", {*rows.columns, *layout.columns})
    parts = []
    for response in rows.response_layouts().values():
        roles = frame[list(response.columns)].assign(**{position: np.arange(len(frame))})
        parts.append(convert(trusted(roles, response), layout))
    require_matched_alike(layout, rows.response_layouts())
    long = concat(parts).frame

    order = np.argsort(long[position].to_numpy(), kind="stable")
    sources = long[position].to_numpy()[order]
    codes = np.repeat(np.arange(len(parts)), [len(part) for part in parts])[order]
    columns: dict[Any, Any] = take_rows(frame, data.covariates, sources)
    columns[name] = pd.Categorical.from_codes(codes, pd.Index(list(rows.responses)))
    columns |= take_rows(long, layout.columns, order)
    return trusted(assemble(columns, list(columns)), layout)


def _stackable_rows(data: Dataset[Layout]) -> Rows:
    require_dataset(data)
    rows = data.layout
    if not (isinstance(rows, Rows) and rows.responses):
        raise InvalidLayout(
            f"stack needs named responses, but the layout is {rows!r}.\nHint: declare them as "
            'wk.Rows({"treated": ..., "control": ...}). To append tables, use concat.'
        )
    survey = rows.survey
    if survey and len(rows.responses) > 1 and not (survey.cluster or survey.replicates):
        raise refuse(
            "stack the responses of a survey that has no clusters",
            "the rows of one respondent would be taken for independent respondents",
            "declare a column that identifies the respondent as the Survey's cluster=",
        )
    return rows
