"""A rule as a named Pandera check, which gives Pandera its mask."""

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
from weightkinds.rules.numbers import Numbers
from weightkinds.rules.rule import Rule

STORED_NAME = "weightkinds_rule"


class Ruled(Hashable, Protocol):
    """What a schema needs of a layout."""

    @property
    def columns(self) -> tuple[str, ...]: ...

    @property
    def survey(self) -> object: ...

    def rules(self) -> list[Rule]: ...

    def read(self, column: "pd.Series[Any]") -> Numbers: ...

    def to_toml(self) -> str: ...


@lru_cache(maxsize=64)
def rules_of(layout: Ruled, toml: str) -> list[Rule]:
    """The text is part of the key because the labels 1, 1.0 and True are equal."""
    return layout.rules()


class RuleCheck(Check):
    """The rules of a layout that have this code and read these columns (any, if None).

    It holds the layout, not the rule, so that it can be pickled and stored.
    """

    def __init__(self, layout: Ruled, code: str, columns: Sequence[str] | None, toml: str) -> None:
        rules = rules_of(layout, toml)
        places = [
            place
            for place, rule in enumerate(rules)
            if rule.code == code and (columns is None or rule.columns == tuple(columns))
        ]
        if not places:
            raise InvalidLayout(f"{layout!r} has no rule {quote(code)}.")
        stored = {"layout": toml, "layout_class": type(layout).__qualname__, "rule": code}
        super().__init__(
            partial(_passing, layout, toml, places),
            name=code,
            error=code,
            description="; ".join(rules[place].demand for place in places),
            ignore_na=False,
            statistics=stored | {"columns": None if columns is None else list(columns)},
        )
        self.layout, self.toml, self.places = layout, toml, places
        self.reads = rules[places[0]].columns
        self.on_whole_table = rules[places[0]].subject == "table"

    def __call__(self, check_obj: Any, column: str | None = None) -> Any:
        result = super().__call__(check_obj, column)
        rows = result.failure_cases
        if column is None and hasattr(type(rows), "collect_schema"):
            import polars as pl

            read = [at for at, name in enumerate(rows.collect_schema()) if name in self.reads]
            return result._replace(failure_cases=rows.select(pl.nth(read)))
        if not isinstance(rows, pd.DataFrame):
            return result
        # Pandera would list every column of these rows, and fail if their labels repeat.
        labels = rows.index.to_flat_index()
        cases = (
            pd.DataFrame({"column": c, "index": labels, "failure_case": rows[c].to_numpy(object)})
            for c in self.reads
        )
        return result._replace(failure_cases=pd.concat(cases, ignore_index=True))

    def __deepcopy__(self, memo: object) -> "RuleCheck":
        """Pandera copies a column for each validation, and a layout never changes."""
        return copy(self)

    @classmethod
    def get_backend(cls, check_obj: Any) -> Any:
        return Check.get_backend(check_obj)

    @property
    def registry_name(self) -> str:
        return STORED_NAME

    def __repr__(self) -> str:
        return f"<Check {self.name} ({self.description})>"


def all_pass(column: Any, table: Any) -> bool:
    """Whether a Pandera column's checks are rules of one layout, and one scan finds no fault."""
    checks, name = column.checks, column.name
    if not all(isinstance(check, RuleCheck) and check.reads == (name,) for check in checks):
        return False
    if len(rules := {(check.layout, check.toml) for check in checks}) > 1:
        return False
    layout, toml = rules.pop()
    columns = table if isinstance(table, pd.DataFrame) else _from_polars(table, {name: name})
    scan = RuleEvaluator(columns, rules_of(layout, toml), layout.read)
    return scan.has_column(name) and not scan.broken([p for each in checks for p in each.places])


def _passing(layout: Ruled, toml: str, places: Sequence[int], data: Any) -> Any:
    """True if the rules hold, and otherwise the mask of the rows that pass."""
    rules = rules_of(layout, toml)
    names = list(dict.fromkeys(name for place in places for name in rules[place].columns))
    columns = data
    if in_polars := hasattr(type(data), "lazyframe"):
        sources = names if data.key == "*" else [data.key]
        columns = _from_polars(data.lazyframe, dict(zip(names, sources, strict=True)))
    elif isinstance(data, pd.Series):
        columns = {names[0]: data if data.name == names[0] else data.rename(names[0])}
    scan = RuleEvaluator(columns, rules, layout.read)
    for name in names:
        if not scan.has_column(name):
            raise _failure(f"it needs one column named {quote(name)}")
    masks = list(scan.broken(places).values())
    if not masks:
        return True
    if rules[places[0]].subject == "table":
        raise _failure(rules[places[0]].demand)
    passing: Array = ~np.logical_or.reduce(masks)
    if in_polars:
        import polars as pl

        return pl.LazyFrame({"passing": passing})
    return pd.Series(passing, data.index, copy=False)


def _from_polars(lazy: Any, sources: dict[str, str]) -> dict[str, "pd.Series[Any]"]:
    """Only the columns that are read, and without a copy."""
    table, columns = lazy.collect(), {}
    for name, source in sources.items():
        if (column := table.get_column(source, default=None)) is not None:
            array = column.to_arrow()
            plain = column.dtype.is_numeric() and not (
                array.null_count or column.dtype.is_decimal()
            )
            values = array.to_numpy() if plain else pd.arrays.ArrowExtensionArray(array)
            columns[name] = pd.Series(values, name=name, copy=False)
    return columns


def _failure(demand: str) -> SchemaError:
    """A fault of the whole table. Text as its failure case tells Pandera that it has no rows."""
    text = f"The table fails: {demand}."
    return SchemaError(None, None, text, failure_cases=text)


def register_check(from_toml: Callable[[str], Ruled]) -> None:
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
