"""A layout's rules as a Pandera schema, for pandas or Polars."""

from importlib import import_module
from typing import Any

from weightkinds.display import cell
from weightkinds.errors import Unsupported
from weightkinds.extras import require
from weightkinds.rules.checks import RuleCheck, Ruled, rules_of


def schema_for(layout: Ruled, backend: str) -> Any:
    """A rule on one column is a check of that column; any other is a check of the frame."""
    if backend not in ("pandas", "polars"):
        raise Unsupported(f'A schema is for "pandas" or "polars", not {cell(backend)}.')
    if backend == "polars":
        require("polars", "polars", "A Polars schema")
    module = import_module(f"weightkinds.rules.{backend}_schema")
    toml = layout.to_toml()
    of_column: dict[str, list[RuleCheck]] = {name: [] for name in layout.columns}
    of_frame: list[RuleCheck] = []
    # Pandera itself demands each column.
    rules = {(r.code, r.columns): r for r in rules_of(layout, toml) if r.subject != "name"}
    for (code, names), rule in rules.items():
        alone = len(names) == 1 and rule.subject != "table"
        checks = of_column.setdefault(names[0], []) if alone else of_frame
        checks.append(RuleCheck(layout, code, names, toml))
    # No dtype and no coercion: either would accept 2.7 as 2, or reject 2.0.
    columns = {name: module.Column(checks=each, nullable=True) for name, each in of_column.items()}
    schema = module.DataFrameSchema(columns, of_frame, unique_column_names=backend == "pandas")
    schema.is_survey = layout.survey is not None
    return schema
