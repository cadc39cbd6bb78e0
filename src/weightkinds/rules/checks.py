"""A layout's rule as a named Pandera check."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from copy import copy
from dataclasses import fields
from functools import lru_cache, partial
from typing import Any, Protocol

import numpy as np
import pandas as pd
from pandera.api.checks import Check
from pandera.errors import SchemaError

from weightkinds.blocks import Array
from weightkinds.display import quote
from weightkinds.errors import InvalidLayout
from weightkinds.rules.evaluation import RuleEvaluator
from weightkinds.rules.numbers import Numbers, polars_columns
from weightkinds.rules.rule import Rule

# The name of our checks in a schema's YAML and JSON.
STORED_NAME = "weightkinds_rule"


class HasRules(Hashable, Protocol):
    """What a schema needs from a layout."""

    @property
    def columns(self) -> tuple[str, ...]: ...

    @property
    def survey(self) -> object: ...

    def role(self, column: str) -> Any: ...

    def rules(self) -> list[Rule]: ...

    def read(self, column: "pd.Series[Any]") -> Numbers: ...

    def to_toml(self) -> str: ...


@lru_cache(maxsize=64)
def rules_of(layout: HasRules, toml: str) -> list[Rule]:
    """A layout's rules, cached. Its TOML is in the key because the labels 1 and True are equal."""
    return layout.rules()


class RuleCheck(Check):
    """A Pandera check for the rules of a layout that have one code and read the same columns.

    It holds the layout and not the rules, so that it can be pickled and stored. Schemas stored by
    0.1.0 name no columns, and then all rules with the code are checked.
    """

    def __init__(
        self, layout: HasRules, code: str, columns: Sequence[str] | None, toml: str
    ) -> None:
        rules = rules_of(layout, toml)
        indices = [
            index
            for index, rule in enumerate(rules)
            if rule.code == code and (columns is None or rule.columns == tuple(columns))
        ]
        if not indices:
            raise InvalidLayout(f"{layout!r} has no rule {quote(code)}.")
        super().__init__(
            partial(_passing_rows, layout, toml, indices),
            name=code,
            error=code,
            description="; ".join(rules[index].demand for index in indices),
            ignore_na=False,
            statistics={
                "layout": toml,
                "layout_class": type(layout).__qualname__,
                "rule": code,
                "columns": None if columns is None else list(columns),
            },
        )
        self.layout = layout
        self.toml = toml
        self.indices = indices
        self.reads = rules[indices[0]].columns
        self.on_whole_table = rules[indices[0]].subject == "table"

    def __call__(self, check_obj: Any, column: str | None = None) -> Any:
        """Run the check, and cut its failure cases down to the columns that the rule reads."""
        result = super().__call__(check_obj, column)
        rows = result.failure_cases
        if column is None and _is_polars(rows):
            import polars as pl

            read = [i for i, name in enumerate(rows.collect_schema()) if name in self.reads]
            return result._replace(failure_cases=rows.select(pl.nth(read)))
        if isinstance(rows, pd.Series) and isinstance(rows.dtype, pd.ArrowDtype):
            # Pandera joins the cases of all columns, and Arrow refuses to round a long integer.
            return result._replace(failure_cases=rows.astype(object))
        if not isinstance(rows, pd.DataFrame):
            return result
        # Pandera's own list would have every column, and fails if the rows' labels repeat.
        labels = rows.index.to_flat_index()
        cases = [
            pd.DataFrame({"column": name, "index": labels, "failure_case": _objects(rows[name])})
            for name in self.reads
        ]
        return result._replace(failure_cases=pd.concat(cases, ignore_index=True))

    def __deepcopy__(self, memo: object) -> "RuleCheck":
        """Pandera copies a column for each validation. A layout never changes, so it is shared."""
        return copy(self)

    @classmethod
    def get_backend(cls, check_obj: Any) -> Any:
        """Pandera registers its backends for its own classes, and not for their subclasses."""
        return Check.get_backend(check_obj)

    @property
    def registry_name(self) -> str:
        return STORED_NAME

    def __repr__(self) -> str:
        return f"<Check {self.name} ({self.description})>"


def _is_polars(table: object) -> bool:
    return type(table).__module__.startswith("polars.")


def _objects(column: "pd.Series[Any]") -> "pd.Series[Any]":
    return pd.Series(column.to_numpy(object), dtype=object)


def all_pass(checks: Sequence[RuleCheck], table: Any) -> bool:
    """Whether a pandas or Polars frame passes these checks. It reads the frame once per layout."""
    by_layout: dict[tuple[HasRules, str], list[int]] = defaultdict(list)
    for check in checks:
        by_layout[check.layout, check.toml] += check.indices
    for (layout, toml), indices in by_layout.items():
        rules = rules_of(layout, toml)
        names = _names_read(rules, indices)
        columns = table if isinstance(table, pd.DataFrame) else polars_columns(table, names)
        evaluator = RuleEvaluator(columns, rules, layout.read, n_rows=len(table))
        if not all(map(evaluator.has_column, names)) or evaluator.broken(indices):
            return False
    return True


def _names_read(rules: Sequence[Rule], indices: Sequence[int]) -> list[str]:
    return list(dict.fromkeys(name for index in indices for name in rules[index].columns))


def _passing_rows(layout: HasRules, toml: str, indices: Sequence[int], data: Any) -> Any:
    """The check's function: True if the rules hold, and otherwise the mask of the good rows."""
    rules = rules_of(layout, toml)
    names = _names_read(rules, indices)
    columns, n_rows = _columns_of(data, names)
    evaluator = RuleEvaluator(columns, rules, layout.read, n_rows)
    for name in names:
        if not evaluator.has_column(name):
            raise _table_failure(f"it needs one column named {quote(name)}")
    masks = list(evaluator.broken(indices).values())
    if not masks:
        return True
    if rules[indices[0]].subject == "table":
        raise _table_failure(rules[indices[0]].demand)
    passing: Array = ~np.logical_or.reduce(masks)
    if isinstance(data, pd.Series | pd.DataFrame):
        return pd.Series(passing, data.index, copy=False)
    import polars as pl

    return pl.LazyFrame({"passing": passing})


def _columns_of(data: Any, names: Sequence[str]) -> tuple[Any, int]:
    """The columns in what Pandera passes to a check, and the number of rows.

    A check of one column gets the rule's name for it, even if the schema has renamed it.
    """
    if isinstance(data, pd.DataFrame):
        return data, len(data)
    if isinstance(data, pd.Series):
        return {names[0]: data.rename(names[0])}, len(data)
    frame = data.lazyframe.collect()
    if data.key != "*":
        frame = frame.get_column(data.key).to_frame(names[0])
    return polars_columns(frame, names), len(frame)


def _table_failure(demand: str) -> SchemaError:
    """A fault of the whole table. Text as its failure case tells Pandera that it has no rows."""
    text = f"The table fails: {demand}."
    return SchemaError(None, None, text, failure_cases=text)


def register_check(from_toml: Callable[[str], HasRules]) -> None:
    """Let Pandera rebuild our checks from YAML and JSON, which hold a layout as TOML."""

    def stored_check(
        layout: str, rule: str, columns: Sequence[str] | None = None, layout_class: str = ""
    ) -> RuleCheck:
        return RuleCheck(_as_class(from_toml(layout), layout_class), rule, columns, layout)

    Check.REGISTERED_CUSTOM_CHECKS[STORED_NAME] = stored_check


def _as_class(layout: Any, name: str) -> Any:
    """TOML names only a kind, which a subclass with rules of its own may share with its parent."""
    if name in ("", type(layout).__qualname__):
        return layout
    found = [each for each in _subclasses(type(layout)) if each.__qualname__ == name]
    if not found:
        raise InvalidLayout(
            f"The stored schema has the rules of the class {quote(name)}, which is not loaded.\n"
            "Hint: import the module that defines it first."
        )
    return found[-1](**{field.name: getattr(layout, field.name) for field in fields(layout)})


def _subclasses(parent: Any) -> Iterator[Any]:
    for child in parent.__subclasses__():
        yield child
        yield from _subclasses(child)
