"""Run the user's own Pandera schema, and report what it finds as violations.

It runs apart from the layout's rules, so that its coercion cannot hide 2.7 from them.
"""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandera.api.base.model import BaseModel
from pandera.api.dataframe.components import ComponentSchema
from pandera.api.dataframe.container import DataFrameSchema
from pandera.config import ValidationDepth, config_context, get_config_global
from pandera.errors import SchemaErrorReason

from weightkinds.blocks import Array
from weightkinds.display import kind_of, listing, printable, quote
from weightkinds.errors import InvalidLayout
from weightkinds.rules.schema import backend_of
from weightkinds.rules.violation import Finding, Violation, rows_violation
from weightkinds.validation import pandera_run
from weightkinds.validation.frames import InputTable, to_pandas
from weightkinds.validation.models import own_schema
from weightkinds.validation.pandera_run import column_of, is_coercion_error, is_type_error
from weightkinds.validation.subsets import in_whole_table

Columns: TypeAlias = Mapping[str, ComponentSchema[Any]] | DataFrameSchema[Any] | type[BaseModel]

_COLUMNS_SHOWN = 6
_UNIQUENESS_RULES = ("field_uniqueness", "multiple_fields_uniqueness")
_TEXT_TYPES = ("str", "string", "large_string")


@dataclass(frozen=True)
class SchemaResult:
    """What a schema found, and the table as it left it (None unless that was asked for)."""

    findings: list[Finding]
    frame: pd.DataFrame | None = None


def as_schema(columns: Any) -> Any:
    """The Pandera schema that a value of `columns=` stands for."""
    if isinstance(columns, type) and issubclass(columns, BaseModel):
        columns = own_schema(columns)
    if isinstance(columns, DataFrameSchema) and backend_of(columns):
        return columns
    if not isinstance(columns, Mapping):
        raise InvalidLayout(
            "columns= takes a Pandera DataFrameSchema, a DataFrameModel or a dict of Columns, for "
            f"pandas or Polars, not {kind_of(columns)}."
        )
    backends = {backend_of(c) if isinstance(c, ComponentSchema) else None for c in columns.values()}
    if None in backends or len(backends) > 1:
        raise InvalidLayout("columns= must map names to Pandera Column objects of one backend.")
    backend = backends.pop() if backends else "pandas"
    return import_module(f"pandera.{backend}").DataFrameSchema(dict(columns))


def text_columns(columns: Columns) -> list[str]:
    """The columns that the schema declares as text, so that a reader leaves 1.10 as it is."""
    types = {name: str(column.dtype) for name, column in as_schema(columns).columns.items()}
    return [name for name, text in types.items() if text.lower().partition("[")[0] in _TEXT_TYPES]


def run_schema(
    columns: Columns, table: InputTable, roles: tuple[str, ...], excused: Array, parse: bool
) -> SchemaResult:
    """Run all of a schema.

    Args:
        columns: The schema.
        table: The table.
        roles: The layout's columns.
        excused: Marks rows that need not pass any check. Their cells must still be coercible.
        parse: Also give the table as the schema coerced, filled and parsed it.
    """
    outcome = _run_once(columns, table, roles, excused, parse)
    not_coerced = [
        (violation, mask)
        for violation, mask in outcome.findings
        if violation.rule.startswith("coerce_") and violation.rows
    ]
    if not not_coerced:
        return outcome
    # One bad cell leaves its whole column uncoerced, and every later check of the column fails.
    # So the other rows are checked again without these.
    bad = np.logical_or.reduce([mask for _, mask in not_coerced])
    rest = np.flatnonzero(~bad)
    later = []
    if len(rest):
        others = replace(table, rows=rest if table.rows is None else table.rows[rest])
        found = run_schema(columns, others, roles, excused[rest], parse=False).findings
        later = [in_whole_table(finding, rest, len(bad)) for finding in found]
    return SchemaResult(not_coerced + _with_duplicates(later, outcome.findings, table))


def _with_duplicates(
    later: list[Finding], first: list[Finding], table: InputTable
) -> list[Finding]:
    """Add the duplicates of the first run. A row that cannot be coerced still repeats its key."""
    findings = list(later)
    for violation, mask in first:
        if violation.rule not in _UNIQUENESS_RULES or not violation.rows:
            continue
        for place, (other, other_mask) in enumerate(findings):
            if (other.rule, other.columns) == (violation.rule, violation.columns):
                mask = mask | other_mask
                del findings[place]
                break
        shown = list(violation.columns)
        frame = table.to_pandas(shown)
        findings.append(
            (rows_violation(violation.rule, frame, shown, violation.demand, mask, ""), mask)
        )
    return findings


def _run_once(
    columns: Columns, table: InputTable, roles: tuple[str, ...], excused: Array, parse: bool
) -> SchemaResult:
    schema = deepcopy(as_schema(columns))
    for part in (schema, *schema.columns.values()):
        # A row that fails is reported, never dropped.
        part.drop_invalid_rows = False
        for check in part.checks:
            # We read the check's mask. Pandera's list of all the failures is slow to make.
            check.n_failure_cases = 1
    # Without this, an environment variable could switch Pandera off.
    with config_context(True, ValidationDepth.SCHEMA_AND_DATA):
        if backend_of(schema) == "polars":
            return _on_polars(schema, table, roles, excused, parse)
        frame = table.to_pandas(None if parse else _columns_read(schema))
        checked, failures = pandera_run.on_pandas(schema, frame, roles)
        return SchemaResult(_findings(failures, excused, InputTable.of(frame), schema), checked)


def _columns_read(schema: Any) -> list[Any] | None:
    """The columns that a schema names; None if it can see others too."""
    settings = (
        schema.checks,
        schema.parsers,
        schema.strict,
        schema.unique,
        schema.dtype,
        schema.index,
    )
    if any(settings):
        return None
    for column in schema.columns.values():
        if column.regex or column.parsers or any(check.groupby for check in column.checks):
            return None
    return list(schema.columns)


def _on_polars(
    schema: Any, table: InputTable, roles: tuple[str, ...], excused: Array, parse: bool
) -> SchemaResult:
    given = table.to_polars()
    checked, errors = pandera_run.validate_lazily(schema, given)
    checked = checked.lazy().collect()
    failures = [(error, _failed_polars_rows(error, given)) for error in errors]
    findings = _findings(failures, excused, table, schema)
    if findings:
        return SchemaResult(findings)
    if schema.parsers:
        # A Polars row has no label, so only the values of the layout's columns identify it.
        names = [name for name in roles if name in given.columns]
        if not set(names) <= set(checked.columns) or not checked[names].equals(given[names]):
            raise pandera_run.rows_moved()
    if not parse:
        return SchemaResult([])

    # A column that the schema left alone keeps its pandas type.
    frame = table.to_pandas()
    labels = {str(name): name for name in frame.columns.tolist()}
    result = frame[[labels[name] for name in checked.columns if name in labels]]
    for column in checked:
        if column.name not in labels or not column.equals(given[column.name], check_dtypes=True):
            values = to_pandas(column.to_frame()).iloc[:, 0].set_axis(frame.index)
            result[labels.get(column.name, column.name)] = values
    return SchemaResult([], result)


def _failed_polars_rows(error: Any, frame: Any) -> Array:
    """Mark the rows that one of Pandera's errors cites. It may cite none."""
    no_rows = np.zeros(len(frame), bool)
    # Some of the Narwhals backend's masks mark the rows that fail, and others those that pass.
    if get_config_global().use_narwhals_backend:
        return no_rows
    if error.failure_cases is False or not hasattr(error.check_output, "lazy"):
        return no_rows
    passed = error.check_output.lazy().collect()["check_output"]
    failed: Array = ~passed.fill_null(False).to_numpy()
    if len(failed) != len(frame):
        return no_rows
    if is_coercion_error(error) and column_of(error) in frame.columns:
        # A missing value needs no coercion.
        failed &= frame[column_of(error)].is_not_null().to_numpy()
    return failed


def _findings(
    failures: list[tuple[Any, Array]], excused: Array, table: InputTable, schema: Any
) -> list[Finding]:
    findings = []
    for error, broken in failures:
        if not broken.any():
            findings.append((_table_violation(error), np.ones(len(broken), bool)))
            continue
        if not (is_coercion_error(error) or is_type_error(error)):
            broken = broken & ~excused
        if broken.any():
            findings.append((_rows_violation(error, broken, table, schema), broken))
    return findings


def _rule_of(error: Any) -> str:
    check = error.check
    return str(getattr(check, "error", None) or getattr(check, "name", check))


def _table_violation(error: Any) -> Violation:
    name = column_of(error)
    demand = printable(str(error).partition("\n")[0].rstrip("."))
    hint = "Hint: to convert the column, give it coerce=True." if is_type_error(error) else ""
    return Violation(_rule_of(error), (name,) if name else (), demand, hint=hint)


def _has_one_key(schema: Any) -> bool:
    """`unique=` may also be a list of several keys."""
    return bool(schema.unique) and all(isinstance(name, str) for name in schema.unique)


def _rows_violation(error: Any, broken: Array, table: InputTable, schema: Any) -> Violation:
    name = column_of(error)
    if name in table.names:
        demand = f"{quote(name)} must pass your own check"
        shown = [name]
    elif error.reason_code is SchemaErrorReason.DUPLICATES and _has_one_key(schema):
        demand = f"no two rows may have the same {listing(schema.unique)}"
        shown = [each for each in schema.unique if each in table.names]
    else:
        subject = "each row" if isinstance(error.schema, DataFrameSchema) else "the index"
        demand = f"{subject} must pass your own check"
        shown = [each for each in schema.columns if each in table.names] or table.names
    shown = shown[:_COLUMNS_SHOWN]
    return rows_violation(_rule_of(error), table.to_pandas(shown), shown, demand, broken, "")
