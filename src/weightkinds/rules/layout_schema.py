"""What a layout's schemas add to Pandera's, for pandas and Polars alike."""

from collections.abc import Callable
from contextlib import suppress
from copy import copy
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import pandas as pd
from pandera.api.checks import Check
from pandera.errors import SchemaErrors

from weightkinds.blocks import Array
from weightkinds.display import printable_lines, quote
from weightkinds.rules.checks import RuleCheck, all_pass
from weightkinds.rules.numbers import printed_decimals
from weightkinds.rules.violation import warn_of_shrinking

# Pandera's own validation of a table by a schema, with the caller's options.
Validate: TypeAlias = Callable[[Any, Any], Any]


class LayoutSchema:
    """A mixin for Pandera's `DataFrameSchema`. It must come first among the bases."""

    pandera_class: ClassVar[Any]
    column_class: ClassVar[Any]
    is_survey = False

    # These are Pandera's.
    columns: dict[Any, Any]
    checks: Any
    parsers: Any
    drop_invalid_rows: bool

    @classmethod
    def get_backend(cls, *arguments: Any, **options: Any) -> Any:
        """Pandera registers its backends for its own classes, and not for their subclasses."""
        return cls.pandera_class.get_backend(*arguments, **options)

    def __repr__(self) -> str:
        return printable_lines(super().__repr__() + self._column_checks_text())

    def __str__(self) -> str:
        return printable_lines(super().__str__() + self._column_checks_text())

    def _column_checks_text(self) -> str:
        """Pandera prints only the checks of the frame."""
        lines = []
        for name, column in self.columns.items():
            if column.checks:
                lines.append(f"\nChecks of {name!r}:")
                lines += [f"\n    {check}" for check in column.checks]
        return "".join(lines)

    def add_columns(self, extra_schema_cols: dict[str, Any]) -> Self:
        """As in Pandera, but a column that replaces one of the layout's keeps its rules."""
        return self._keeping_rules(self.pandera_class.add_columns(self, extra_schema_cols))

    def update_column(self, column_name: str, **kwargs: Any) -> Self:
        """As in Pandera, but new checks are added to the layout's rules."""
        return self._keeping_rules(self.pandera_class.update_column(self, column_name, **kwargs))

    def update_columns(self, update_dict: dict[str, dict[str, Any]]) -> Self:
        """As in Pandera, but new checks are added to the layout's rules."""
        return self._keeping_rules(self.pandera_class.update_columns(self, update_dict))

    def _keeping_rules(self, changed: Self) -> Self:
        for name, rules in self._column_rules().items():
            column = changed.columns[name]
            if not _rule_checks(column):
                changed.columns[name] = with_rules(column, rules)
        return changed

    def _validate_with(self, validate: Validate, table: Any) -> Any:
        """Validate an eager frame, so that the rules see the layout's columns as given."""
        given = table
        if self._may_change_role_column():
            table = self._check_rules_first(validate, table)
            checked = self._validate_keeping_roles(validate, table)
        elif self._rules_hold(table):
            checked = validate(self._without_rules(), table)
        else:
            checked = validate(self, table)
        if self.is_survey and len(checked) < len(given):
            warn_of_shrinking("drop_invalid_rows")
        return checked

    def _check_rules_first(self, validate: Validate, table: Any) -> Any:
        """Check only the rules. If they fail, a lazy error also lists the schema's other faults."""
        try:
            return validate(self._only_rules(), table)
        except SchemaErrors as failure:
            try:
                validate(self._without_rules(), table)
            except SchemaErrors as others:
                errors = failure.schema_errors + others.schema_errors
                raise SchemaErrors(self, errors, others.data) from None
            raise

    def _may_change_role_column(self) -> bool:
        """Whether Pandera may coerce, fill or parse one of the layout's columns."""
        schema: Any = self
        if self.parsers:
            return True
        roles = self._column_rules()
        for name, column in self.columns.items():
            if name not in roles and not column.regex:
                continue
            has_type = column.dtype is not None or schema.dtype is not None
            coerces = has_type and (column.coerce or schema.coerce)
            if coerces or column.parsers or column.default is not None:
                return True
        return False

    def _validate_keeping_roles(self, validate: Validate, table: Any) -> Any:
        """Validate, and fail if that changes a value in one of the layout's columns."""
        rules = self._column_rules()
        given = {name: table[name] for name in rules if name in table.columns}
        n_rows = len(table)
        checked = parsed = validate(self, table)
        if self.drop_invalid_rows and len(checked) < n_rows:
            parsed = self._parsed_with_all_rows(validate, table)
        for name, column in given.items():
            is_same = _same_groups if _is_design_label(rules[name][0]) else _same_values
            if name not in parsed.columns or not is_same(column, parsed[name]):
                problem = (
                    "role-unchanged: the schema's coercion, default or parser would change the "
                    f"values of {quote(name)}, which is one of the layout's columns"
                )
                # A check that fails gives the error that the caller expects, lazy or not.
                check = Check(lambda _: False, name="role-unchanged", error=problem)
                validate(self.pandera_class(checks=[check]), table)
        return checked

    def _parsed_with_all_rows(self, validate: Validate, table: Any) -> Any:
        reporting = shallow_copy(self)
        reporting.drop_invalid_rows = False
        try:
            return validate(reporting, table)
        except SchemaErrors as failure:
            return failure.data

    def _rules_hold(self, table: Any) -> bool:
        """Whether one pass over the table shows that every rule would pass in Pandera.

        Pandera calls each check by itself, which reads a column once for each of its rules.
        """
        checks = _rule_checks(self)
        for name, rules in self._column_rules().items():
            column = self.columns[name]
            is_renamed = any(check.reads != (name,) for check in rules)
            if is_renamed or column.regex:
                return False
            checks += rules
        return all_pass(checks, table)

    def _column_rules(self) -> dict[Any, list[RuleCheck]]:
        rules = {name: _rule_checks(column) for name, column in self.columns.items()}
        return {name: checks for name, checks in rules.items() if checks}

    def _only_rules(self) -> Any:
        columns = {
            name: self.column_class(checks=rules, nullable=True)
            for name, rules in self._column_rules().items()
        }
        schema_class: Any = type(self)
        return schema_class(columns, _rule_checks(self), drop_invalid_rows=self.drop_invalid_rows)

    def _without_rules(self) -> Any:
        schema = _without_rule_checks(self)
        schema.columns = {name: _without_rule_checks(each) for name, each in self.columns.items()}
        return schema


def with_rules(column: Any, rules: list[RuleCheck]) -> Any:
    """A copy of a user's Pandera column that is required, and has these rules first."""
    column = shallow_copy(column)
    column.checks = rules + list(column.checks)
    column.required = True
    return column


def coercing_typed_columns(schema: Any) -> Any:
    """A Polars schema that coerces only its columns with a dtype. Pandera fails on the others."""
    if not schema.coerce or schema.dtype is not None:
        return schema
    result = shallow_copy(schema)
    result.coerce = False
    result.columns = {name: shallow_copy(column) for name, column in schema.columns.items()}
    for column in result.columns.values():
        column.coerce = column.dtype is not None
    return result


def shallow_copy(part: Any) -> Any:
    """A copy of a schema or a column. With `copy` alone, the two would share one `__dict__`."""
    result = copy(part)
    result.__dict__ = dict(vars(part))
    return result


def _is_design_label(check: RuleCheck) -> bool:
    """Whether the check's column labels a survey's strata or clusters."""
    return bool(check.layout.role(check.reads[0]).domain == "label")


def _same_groups(given: Any, parsed: Any) -> bool:
    """Whether two columns of labels divide the rows in the same way, however they are spelt."""
    return np.array_equal(pd.factorize(given.to_numpy())[0], pd.factorize(parsed.to_numpy())[0])


def _as_printed(values: Array) -> Array:
    return printed_decimals(values) if values.itemsize < 8 else values


def _same_values(given: Any, parsed: Any) -> bool:
    """Whether two pandas or Polars columns hold the same values, whatever their types."""
    if given.dtype == parsed.dtype and given.equals(parsed):
        return True
    before, after = given.to_numpy(), parsed.to_numpy()
    present = ~pd.isna(before)
    if len(before) != len(after) or (present == pd.isna(after)).any():
        return False
    before, after = before[present], after[present]
    if before.dtype == object and after.dtype.kind == "f":
        with suppress(TypeError, ValueError):
            before = before.astype(float)  # The rules, too, read a decimal as its nearest float.
    if before.dtype.kind == "f" and pd.api.types.infer_dtype(after) == "decimal":
        after = after.astype(float)
    if before.dtype.kind == after.dtype.kind == "f":
        # A float32 is also the same as the decimal that it prints as.
        return bool(((before == after) | (_as_printed(before) == _as_printed(after))).all())
    if not (before == after).all():
        return False
    # NumPy compares an integer with a float by rounding the integer.
    return bool((after.astype(before.dtype) == before).all())


def _rule_checks(part: Any) -> list[RuleCheck]:
    return [check for check in part.checks if isinstance(check, RuleCheck)]


def _without_rule_checks(part: Any) -> Any:
    result = shallow_copy(part)
    result.checks = [check for check in part.checks if not isinstance(check, RuleCheck)]
    return result
