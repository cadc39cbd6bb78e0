"""Run the user's own Pandera schema, and put what it finds in our terms.

It runs apart from the layout's rules, so that its coercion cannot hide 2.7 from them.
"""

from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pandera.pandas as pa
from pandera.api.base.model import BaseModel
from pandera.api.dataframe.components import ComponentSchema
from pandera.api.dataframe.container import DataFrameSchema
from pandera.config import ValidationDepth, config_context, get_config_global

from weightkinds.blocks import Array
from weightkinds.display import kind_of, printable, quote
from weightkinds.errors import InvalidLayout
from weightkinds.rules.violation import Finding, Violation, rows_violation
from weightkinds.validation.frames import Table, to_pandas
from weightkinds.validation.subsets import among

Columns: TypeAlias = Mapping[str, ComponentSchema[Any]] | DataFrameSchema[Any] | type[BaseModel]

_COLUMNS_SHOWN = 6
_TEXT = ("str", "string", "large_string")


@dataclass(frozen=True)
class Outcome:
    """What a schema found, and the table as it left it: None unless that was asked for."""

    findings: list[Finding]
    frame: pd.DataFrame | None = None


def run_schema(
    columns: Columns, table: Table, roles: tuple[str, ...], excused: Array, parse: bool
) -> Outcome:
    """Run all of the schema. With `parse`, give the table that it coerced and filled.

    The rows that are `excused` need pass no check, but must be coerced with their columns.
    """
    outcome = _run_once(columns, table, roles, excused, parse)
    stuck = [(v, mask) for v, mask in outcome.findings if v.rule.startswith("coerce_") and v.rows]
    if not stuck:
        return outcome
    # One cell leaves its whole column uncoerced, and every later check of it fails. So the other
    # rows are judged without these.
    marks = np.logical_or.reduce([mask for _, mask in stuck])
    rest = np.flatnonzero(~marks)
    if not len(rest):
        return Outcome(stuck)
    others = replace(table, rows=rest if table.rows is None else table.rows[rest])
    later = run_schema(columns, others, roles, excused[rest], parse=False).findings
    return Outcome(stuck + [among(finding, rest, len(marks)) for finding in later])


def _run_once(
    columns: Columns, table: Table, roles: tuple[str, ...], excused: Array, parse: bool
) -> Outcome:
    schema = deepcopy(_as_schema(columns))
    for part in (schema, *schema.columns.values()):
        # A row that fails is reported, never dropped.
        part.drop_invalid_rows = False
        for check in part.checks:
            # We read the check's mask. Pandera's list of the failures is slow to make.
            check.n_failure_cases = 1
    # The environment can switch Pandera off.
    with config_context(True, ValidationDepth.SCHEMA_AND_DATA):
        if _backend(schema) == "polars":
            return _on_polars(schema, table, roles, excused, parse)
        # Pandera expects the types that Arrow gives pandas by default.
        frame = table.to_pandas(None if parse else _columns_read(schema), types=None)
        return _on_pandas(schema, frame, roles, excused)


def _backend(part: object) -> str | None:
    modules = {cls.__module__.rpartition(".")[0] for cls in type(part).__mro__}
    return next((name for name in ("pandas", "polars") if f"pandera.api.{name}" in modules), None)


def _as_schema(columns: Any) -> Any:
    if isinstance(columns, type) and issubclass(columns, BaseModel):
        columns = columns.to_schema()
    if isinstance(columns, DataFrameSchema) and _backend(columns):
        return columns
    if isinstance(columns, Mapping):
        backends = {isinstance(c, ComponentSchema) and _backend(c) for c in columns.values()}
        if backends in (set(), {"pandas"}, {"polars"}):
            backend = next(iter(backends), "pandas")
            return import_module(f"pandera.{backend}").DataFrameSchema(dict(columns))
        raise InvalidLayout("columns= must map names to Pandera Column objects of one backend.")
    raise InvalidLayout(
        "columns= takes a Pandera DataFrameSchema, a DataFrameModel or a dict of Columns, for "
        f"pandas or Polars, not {kind_of(columns)}."
    )


def text_columns(columns: Columns) -> list[str]:
    """Those that the schema declares as text, so that a reader leaves 1.10 as it is."""
    parts = _as_schema(columns).columns.items()
    return [name for name, part in parts if str(part.dtype).lower().partition("[")[0] in _TEXT]


def _columns_read(schema: Any) -> list[Any] | None:
    """None if the schema can see columns that it does not name."""
    wide = (schema.checks, schema.parsers, schema.strict, schema.unique, schema.dtype, schema.index)
    parts = schema.columns.values()
    peeking = any(part.regex or any(check.groupby for check in part.checks) for part in parts)
    return None if any(wide) or peeking else list(schema.columns)


def _validate(schema: Any, frame: Any) -> tuple[Any, list[Any]]:
    """The frame as the schema left it, and its errors."""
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


def _on_pandas(schema: Any, frame: pd.DataFrame, roles: tuple[str, ...], excused: Array) -> Outcome:
    # Pandera cites a cell by its label, so it is given labels that are distinct.
    distinct = frame.index.is_unique and not isinstance(frame.index, pd.MultiIndex)
    labelled = frame.copy(deep=False) if distinct else frame.reset_index(drop=True)
    of_index = pa.DataFrameSchema(index=schema.index, coerce=schema.coerce)
    schema.index = None
    schema.checks = [_with_index(check, frame.index) for check in schema.checks]
    moved = []

    def watch(parsed: pd.DataFrame) -> pd.DataFrame:
        """Rows that a parser numbered afresh are known only by their role values."""
        renumbered = not parsed.index.is_(labelled.index)
        moved.append(renumbered and not _values(parsed, roles).equals(_values(frame, roles)))
        return parsed

    schema.parsers = schema.parsers and [*schema.parsers, pa.Parser(watch)]
    checked, errors = _validate(schema, labelled)
    if any(moved) or not checked.index.equals(labelled.index):
        raise _rows_moved()
    failures = [(error, _failed_labels(error, checked)) for error in errors]
    indexed, errors = _validate(of_index, pd.DataFrame(index=frame.index))
    failures += [(error, _failed_labels(error, indexed)) for error in errors]
    findings = _findings(failures, excused, Table.of(frame), schema)
    return Outcome(findings, checked.set_axis(indexed.index))


def _values(frame: pd.DataFrame, names: tuple[str, ...]) -> pd.DataFrame:
    return frame.filter(names).astype(object).reset_index(drop=True)


def _with_index(check: Any, index: "pd.Index[Any]") -> Any:
    """A check of the frame that sees the user's index, and answers under the one it was given."""

    def passes(frame: pd.DataFrame) -> Any:
        result = check(frame.set_axis(index))
        passed = result.check_output
        if isinstance(passed, pd.DataFrame):
            passed = passed.all(axis="columns")
        if isinstance(passed, pd.Series) and passed.index.equals(index):
            return passed.set_axis(frame.index)
        return bool(result.check_passed)

    check.n_failure_cases = None
    kept = {name: getattr(check, name) for name in ("name", "error", "raise_warning")}
    return pa.Check(passes, ignore_na=False, n_failure_cases=1, **kept)


def _failed_labels(error: Any, frame: pd.DataFrame) -> Array:
    index, passed, labels = frame.index, error.check_output, []
    # Only among objects has each cell a type of its own.
    if _is_of_type(error) and frame.dtypes.get(_column_of(error)) != np.dtype(object):
        return np.zeros(len(index), bool)
    if isinstance(passed, pd.Series):
        failed: Array = ~passed.to_numpy(bool, na_value=False)
        if passed.index.equals(index):
            return failed
        labels = list(passed.index[failed])
    elif isinstance(error.failure_cases, pd.DataFrame):
        with suppress(KeyError):
            cases = error.failure_cases
            if _is_of_type(error):
                # Pandera cites what it could not coerce, but a gap has no type to be wrong.
                cases = cases[cases["failure_case"].notna()]
            labels = cases["index"].dropna().tolist()
    return index.to_flat_index().isin(labels)


def _is_of_type(error: Any) -> bool:
    return error.reason_code is pa.errors.SchemaErrorReason.WRONG_DATATYPE


def _is_of_coercion(error: Any) -> bool:
    return error.reason_code is pa.errors.SchemaErrorReason.DATATYPE_COERCION


def _column_of(error: Any) -> Any:
    of_frame = isinstance(error.schema, DataFrameSchema)
    return getattr(error, "column_name", None) or (None if of_frame else error.schema.name)


def _on_polars(
    schema: Any, table: Table, roles: tuple[str, ...], excused: Array, parse: bool
) -> Outcome:
    given = table.to_polars()
    checked, errors = _validate(schema, given)
    checked = checked.lazy().collect()
    failures = [(error, _failed_rows(error, given)) for error in errors]
    findings = _findings(failures, excused, table, schema)
    if schema.parsers and not findings:
        # A Polars row has no label. It is known by its role values, which are all that is ours.
        present = [name for name in roles if name in given.columns]
        if not set(present) <= set(checked.columns) or not checked[present].equals(given[present]):
            raise _rows_moved()
    if findings or not parse:
        return Outcome(findings)
    # What the schema left alone keeps its pandas type.
    frame = table.to_pandas()
    labels = {str(name): name for name in frame.columns.tolist()}
    result = frame[[labels[name] for name in checked.columns if name in labels]]
    for column in checked:
        if column.name not in labels or not column.equals(given[column.name], check_dtypes=True):
            values = to_pandas(column.to_frame()).iloc[:, 0].set_axis(frame.index)
            result[labels.get(column.name, column.name)] = values
    return Outcome([], result)


def _failed_rows(error: Any, frame: Any) -> Array:
    passed, rows = error.check_output, len(frame)
    # Some of the Narwhals backend's masks mark the rows that fail, and others those that pass.
    unclear = get_config_global().use_narwhals_backend
    if unclear or error.failure_cases is False or not hasattr(passed, "lazy"):
        return np.zeros(rows, bool)
    column = passed.lazy().collect()["check_output"]
    failed: Array = ~column.fill_null(False).to_numpy()
    if len(failed) != rows:
        return np.zeros(rows, bool)
    if _is_of_coercion(error) and (name := _column_of(error)) in frame.columns:
        failed &= frame[name].is_not_null().to_numpy()  # A gap needs no coercion.
    return failed


def _findings(
    failures: list[tuple[Any, Array]], excused: Array, table: Table, schema: Any
) -> list[Finding]:
    found = []
    for error, broken in failures:
        if not broken.any() or _is_of_coercion(error) or _is_of_type(error):
            found.append(_finding(error, broken, table, schema))
        elif (judged := broken & ~excused).any():
            found.append(_finding(error, judged, table, schema))
    return found


def _finding(error: Any, broken: Array, table: Table, schema: Any) -> Finding:
    """One of Pandera's errors. If it cites no row, it condemns them all."""
    check = error.check
    rule = str(getattr(check, "error", None) or getattr(check, "name", check))
    of_frame, name = isinstance(error.schema, DataFrameSchema), _column_of(error)
    columns = (name,) if name else ()
    if not broken.any():
        demand = printable(str(error).partition("\n")[0].rstrip("."))
        hint = "Hint: to convert the column, give it coerce=True." if _is_of_type(error) else ""
        return Violation(rule, columns, demand, hint=hint), np.ones(len(broken), bool)
    if name in table.names:
        demand, shown = f"{quote(name)} must pass your own check", [name]
    else:
        demand = f"{'each row' if of_frame else 'the index'} must pass your own check"
        shown = [each for each in schema.columns if each in table.names] or table.names
    shown = shown[:_COLUMNS_SHOWN]
    return rows_violation(rule, table.to_pandas(shown), shown, demand, broken, ""), broken


def _rows_moved() -> InvalidLayout:
    return InvalidLayout(
        "A parser in columns= removed, moved or rewrote rows that the layout's rules had judged.\n"
        "Hint: run that schema first, and pass its result."
    )
