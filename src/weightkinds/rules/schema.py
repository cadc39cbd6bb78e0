"""A layout's rules as a Pandera schema, with one check for each rule."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import pandas as pd
import pandera.pandas as pa
from pandera.api.extensions import register_check_method

from weightkinds.rules.rule import Rule
from weightkinds.rules.scan import Scan

_shared: ContextVar[Scan | None] = ContextVar("shared_scan", default=None)


@contextmanager
def sharing(scan: Scan) -> Iterator[None]:
    """Let the checks of one run share their work, and leave their masks for the report."""
    token = _shared.set(scan)
    try:
        yield
    finally:
        _shared.reset(token)


def register_check(start_scan: Callable[[str, pd.DataFrame], Scan]) -> None:
    """Register our check, because Pandera leaves unregistered ones out of YAML and JSON.

    `start_scan` takes the TOML of a layout, which is all that a stored check knows.
    """

    def weightkinds_rule(frame: pd.DataFrame, *, layout: str, rule: str) -> bool:
        scan = _shared.get() or start_scan(layout, frame)
        if text := "\n\n".join(violation.message for violation in scan.check(rule)):
            # Pandera's own failure cases are slow, and wrong under repeated index labels.
            raise pa.errors.SchemaError(None, frame, text, failure_cases=text)
        return True

    register_check_method(
        weightkinds_rule, statistics=["layout", "rule"], supported_types=pd.DataFrame
    )


def build_schema(toml: str, columns: Sequence[str], rules: Sequence[Rule]) -> pa.DataFrameSchema:
    check: Any = pa.Check
    codes = dict.fromkeys(rule.code for rule in rules)
    return pa.DataFrameSchema(
        # No dtype and no coercion: either would accept 2.7 as 2, or reject 2.0.
        {name: pa.Column(nullable=True) for name in columns},
        checks=[check.weightkinds_rule(layout=toml, rule=code, error=code) for code in codes],
    )
