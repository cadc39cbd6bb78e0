"""Build the Pandera schema of a layout, for pandas or Polars."""

from collections.abc import Iterable
from copy import deepcopy
from importlib import import_module
from typing import Any

from weightkinds.display import cell
from weightkinds.errors import InvalidOption
from weightkinds.extras import require
from weightkinds.rules.checks import HasRules, RuleCheck, rules_of
from weightkinds.rules.layout_schema import coercing_typed_columns, shallow_copy, with_rules

_BACKENDS = ("pandas", "polars")


def schema_for(layout: HasRules, backend: str | None, user_schema: Any = None) -> Any:
    """A schema with the layout's rules, and with all of the user's schema if there is one.

    A rule on one column is a check of that column. Any other rule is a check of the frame.
    """
    if backend not in _BACKENDS:
        raise InvalidOption(f'A schema is for "pandas" or "polars", not {cell(backend)}.')
    if backend == "polars":
        require("polars", "polars", "A Polars schema")
    schema_class = import_module(f"weightkinds.rules.{backend}_schema").DataFrameSchema
    schema = schema_class()
    if user_schema is not None:
        vars(schema).update(vars(deepcopy(user_schema)))

    column_rules, frame_rules = _rule_checks(layout)
    for name, rules in column_rules.items():
        # Our own column has no dtype. One would reject 2.0, or with coercion accept 2.7 as 2.
        column = schema.columns.get(name) or schema_class.column_class(name=name, nullable=True)
        schema.columns[name] = with_rules(column, rules)
    schema.checks = frame_rules + list(schema.checks)
    schema.unique_column_names = backend == "pandas"
    schema.is_survey = layout.survey is not None
    return schema


def _rule_checks(layout: HasRules) -> tuple[dict[str, list[RuleCheck]], list[RuleCheck]]:
    """The checks of each column, and those of the frame."""
    toml = layout.to_toml()
    of_column: dict[str, list[RuleCheck]] = {name: [] for name in layout.columns}
    of_frame: list[RuleCheck] = []
    # Pandera itself requires each column to be present.
    rules = {(r.code, r.columns): r for r in rules_of(layout, toml) if r.subject != "name"}
    for rule in rules.values():
        check = RuleCheck(layout, rule.code, rule.columns, toml)
        if len(rule.columns) == 1 and rule.subject != "table":
            of_column.setdefault(rule.columns[0], []).append(check)
        else:
            of_frame.append(check)
    return of_column, of_frame


def allowing(schema: Any, names: Iterable[str]) -> Any:
    """A user's schema that accepts these columns too, even if it is strict."""
    if not schema.strict:
        return schema
    column_class = import_module(f"pandera.{backend_of(schema)}").Column
    result = shallow_copy(schema)
    result.columns = dict(schema.columns)
    for name in names:
        result.columns.setdefault(name, column_class(name=name, nullable=True, required=False))
    return coercing_typed_columns(result) if backend_of(schema) == "polars" else result


def backend_of(part: object) -> str | None:
    """The library that a Pandera model, schema or column is for; None if it is not one of ours."""
    part_class = part if isinstance(part, type) else type(part)
    packages = {cls.__module__.rpartition(".")[0] for cls in part_class.__mro__}
    return next((name for name in _BACKENDS if f"pandera.api.{name}" in packages), None)
