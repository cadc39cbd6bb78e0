"""The schema for Polars frames, eager and lazy."""

from copy import copy
from typing import Any

import pandera.polars as pa
import polars as pl
from pandera.polars import Column

from weightkinds.rules.layout_schema import LayoutSchema

__all__ = ["Column", "DataFrameSchema"]


class DataFrameSchema(LayoutSchema, pa.DataFrameSchema):
    def validate(self, check_obj: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(check_obj, pl.LazyFrame):
            # Pandera would look at a lazy frame's names and types only, and run no check.
            return self.validate(check_obj.collect(), *arguments, **options).lazy()
        if isinstance(check_obj, pl.DataFrame):
            # Every check would otherwise join the chunks of its columns anew.
            pieces = (c for c in check_obj if c.name in self.columns and c.n_chunks() > 1)
            if whole := [column.rechunk() for column in pieces]:
                check_obj = check_obj.with_columns(whole)
        if not self.drop_invalid_rows:
            return super().validate(check_obj, *arguments, **options)
        # Pandera's dropping passes over a fault that has no rows, such as a missing column.
        reporting = copy(self)
        reporting.drop_invalid_rows = False
        try:
            return reporting.validate(check_obj, *arguments, **options)
        except pa.errors.SchemaErrors as failure:
            if any(error.check_output is None for error in failure.schema_errors):
                raise
        checked = super().validate(check_obj, *arguments, **options)
        self.mind_the_design(check_obj, checked)
        return checked
