"""Run a user's Pandera schema on a pandas frame, and find the position of each row that fails.

Pandera cites a row by its label, and labels may repeat. So Pandera is given numbered rows, and the
user's own checks and parsers are wrapped, so that they still see the real index.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pandera.pandas as pa
import pyarrow
from pandera.api.dataframe.container import DataFrameSchema

from weightkinds.blocks import Array
from weightkinds.errors import InvalidLayout
from weightkinds.validation.arrow import ARROW_ERRORS, stays_in_arrow


def validate_lazily(schema: Any, frame: Any) -> tuple[Any, list[Any]]:
    """The frame as the schema left it, and Pandera's errors."""
    try:
        return schema.validate(frame, lazy=True), []
    except pa.errors.SchemaErrors as failure:
        return failure.data, failure.schema_errors
    except pa.errors.SchemaError as error:
        return frame, [error]
    except Exception as error:
        # Pandera catches what a check raises, but not what a parser does.
        reason = f"{type(error).__name__}: {error}"
        return frame, [pa.errors.SchemaError(schema, None, reason, check="own-schema")]


def on_pandas(
    schema: Any, frame: pd.DataFrame, roles: tuple[str, ...]
) -> tuple[pd.DataFrame, list[tuple[Any, Array]]]:
    """The frame as the schema left it, and each error with its rows. The schema is changed."""
    index_schema = pa.DataFrameSchema(index=schema.index, coerce=schema.coerce)
    only_index, index_errors = validate_lazily(index_schema, pd.DataFrame(index=frame.index))
    schema.index = None

    labels = _Labels(frame, roles, coerced=only_index.index)
    labels.show_to(schema)
    numbered = frame.set_axis(labels.numbers)
    in_arrow = _arrow_columns_declared_as_objects(schema, numbered)
    for name, column in in_arrow.items():
        with suppress(*ARROW_ERRORS):  # Python has no object for an infinite date.
            numbered[name] = pyarrow.array(column).to_pandas()

    checked, errors = validate_lazily(schema, numbered)
    if labels.rows_moved or not checked.index.equals(labels.numbers):
        raise rows_moved()
    failures = [(error, _failed_rows(error, checked)) for error in errors]
    failures += [(error, _failed_rows(error, only_index)) for error in index_errors]
    for name, column in in_arrow.items():
        if name in checked and _has_same_values(checked[name], column):
            checked[name] = column
    return checked.set_axis(only_index.index), failures


class _Labels:
    """Shows the real index to the user's functions, while Pandera sees the rows' numbers."""

    def __init__(
        self, frame: pd.DataFrame, roles: tuple[str, ...], coerced: "pd.Index[Any]"
    ) -> None:
        self.numbers = pd.RangeIndex(len(frame))
        self.rows_moved = False
        self._frame = frame
        self._roles = roles
        # Pandera runs the frame's parsers, then coerces the index, and then runs the rest.
        self._for_parsers = frame.index
        self._for_checks = coerced

    def show_to(self, schema: Any) -> None:
        """Wrap every function that the user wrote in a schema."""
        for parser in schema.parsers:
            if not parser.element_wise:
                parser._parser_fn = self._frame_parser(parser._parser_fn)
        if schema.parsers:
            schema.parsers = [*schema.parsers, pa.Parser(self._note_moved_rows)]
        schema.checks = [self._frame_check(check) for check in schema.checks]
        for column in schema.columns.values():
            for parser in column.parsers:
                if not parser.element_wise:
                    parser._parser_fn = self._column_function(parser._parser_fn)
            for check in column.checks:
                is_built_in = check.is_builtin_check(getattr(check._check_fn, "__name__", ""))
                if not (check.element_wise or is_built_in):
                    check._check_fn = self._column_function(check._check_fn)

    def _frame_parser(self, parse: Callable[..., Any]) -> Callable[..., Any]:
        def wrapped(numbered: Any, **options: Any) -> Any:
            labelled = numbered.set_axis(self._for_parsers)
            parsed = parse(labelled, **options)
            if not isinstance(parsed, pd.DataFrame | pd.Series):
                return parsed
            if parsed.index.is_(self._for_parsers):
                return parsed.set_axis(numbered.index)
            if not parsed.index.equals(self._for_parsers):
                if not parsed.index.equals(self.numbers):
                    self.rows_moved = True
                    return parsed
                self._for_parsers = self._for_checks = parsed.index  # The parser reset the index.
            return parsed.reset_index(drop=True)

        return wrapped

    def _note_moved_rows(self, parsed: pd.DataFrame) -> pd.DataFrame:
        """Rows that a parser gave a new index are known only by the layout's columns."""

        def role_values(frame: pd.DataFrame) -> pd.DataFrame:
            return frame[names].astype(object).reset_index(drop=True)

        names = [name for name in self._roles if name in self._frame.columns]
        if not parsed.index.is_(self.numbers) and not (
            all(name in parsed for name in names)
            and role_values(parsed).equals(role_values(self._frame))
        ):
            self.rows_moved = True
        return parsed

    def _frame_check(self, check: Any) -> Any:
        def passes(numbered: pd.DataFrame) -> Any:
            result = check(numbered.set_axis(self._for_checks))
            passed = result.check_output
            if isinstance(passed, pd.DataFrame):
                passed = passed.all(axis="columns")
            if isinstance(passed, pd.Series) and passed.index.equals(self._for_checks):
                return passed.set_axis(numbered.index)
            return bool(result.check_passed)

        check.n_failure_cases = None  # Pandera fails to shorten the list if labels repeat.
        return pa.Check(
            passes,
            ignore_na=False,
            n_failure_cases=1,
            name=check.name,
            error=check.error,
            raise_warning=check.raise_warning,
        )

    def _column_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a check or a parser of one column. It may get only some rows, or groups of rows."""

        def wrapped(numbered: Any, **options: Any) -> Any:
            if isinstance(numbered, dict):
                groups = {key: self._labelled(group) for key, group in numbered.items()}
                return function(groups, **options)
            labelled = self._labelled(numbered)
            result = function(labelled, **options)
            if not isinstance(result, pd.Series):
                return result
            if result.index.equals(labelled.index):
                return result.set_axis(numbered.index)
            if result.index.is_unique and labelled.index.isin(result.index).all():
                return result.reindex(labelled.index).set_axis(numbered.index)
            if result.dtype.kind == "b":
                return bool(result.all())  # Its labels are not those of the rows.
            self.rows_moved = True
            return result

        return wrapped

    def _labelled(self, numbered: Any) -> Any:
        if numbered.index.equals(self.numbers):
            return numbered.set_axis(self._for_checks)
        return numbered.set_axis(self._for_checks.take(numbered.index))


def _arrow_columns_declared_as_objects(
    schema: Any, frame: pd.DataFrame
) -> dict[Any, "pd.Series[Any]"]:
    """The Arrow columns whose type in the schema, such as `date`, means Python objects."""
    found = {}
    for name, column in schema.columns.items():
        if column.dtype is None or name not in frame.columns:
            continue
        arrow_type = getattr(frame[name].dtype, "pyarrow_dtype", None)
        is_declared_as_arrow = isinstance(getattr(column.dtype, "type", None), pd.ArrowDtype)
        if arrow_type is not None and stays_in_arrow(arrow_type) and not is_declared_as_arrow:
            found[name] = frame[name]
    return found


def _has_same_values(objects: "pd.Series[Any]", original: "pd.Series[Any]") -> bool:
    if objects.dtype != object:
        return False
    before = pyarrow.chunked_array(pyarrow.array(original))
    try:
        return bool(pyarrow.chunked_array([pyarrow.array(objects, before.type)]).equals(before))
    except ARROW_ERRORS:
        return False


def _failed_rows(error: Any, frame: pd.DataFrame) -> Array:
    """Mark the rows that one of Pandera's errors cites. It may cite none."""
    # Only in a column of objects does each cell have a type of its own.
    if is_type_error(error) and frame.dtypes.get(column_of(error)) != np.dtype(object):
        return np.zeros(len(frame), bool)
    passed, cases = error.check_output, error.failure_cases
    labels = []
    if isinstance(passed, pd.Series):
        failed: Array = ~passed.to_numpy(bool, na_value=False)
        if passed.index.equals(frame.index):
            return failed
        labels = list(passed.index[failed])
    elif isinstance(cases, pd.DataFrame) and {"index", "failure_case"} <= set(cases.columns):
        if is_type_error(error):
            # Pandera cites what it could not coerce, but a missing value has no wrong type.
            cases = cases[cases["failure_case"].notna()]
        labels = cases["index"].dropna().tolist()
    return frame.index.to_flat_index().isin(labels)


def is_type_error(error: Any) -> bool:
    """Whether Pandera's error is about a column's type."""
    return error.reason_code is pa.errors.SchemaErrorReason.WRONG_DATATYPE


def is_coercion_error(error: Any) -> bool:
    """Whether Pandera's error is about cells that it could not coerce."""
    return error.reason_code is pa.errors.SchemaErrorReason.DATATYPE_COERCION


def column_of(error: Any) -> Any:
    """The name of the column that Pandera's error is about; None if it is about the frame."""
    if name := getattr(error, "column_name", None):
        return name
    return None if isinstance(error.schema, DataFrameSchema) else error.schema.name


def rows_moved() -> InvalidLayout:
    """The error for a parser that did not keep the rows in place."""
    return InvalidLayout(
        "A parser in columns= removed, moved or rewrote rows that the layout's rules had judged.\n"
        "Hint: run that schema first, and pass its result."
    )
