"""A layout's schema for Polars frames, eager and lazy."""

from typing import Any

import pandera.polars as pa
import polars as pl

from weightkinds.rules.layout_schema import LayoutSchema, coercing_typed_columns, shallow_copy


class DataFrameSchema(LayoutSchema, pa.DataFrameSchema):
    """Pandera's schema for Polars, with a layout's rules among its checks."""

    pandera_class = pa.DataFrameSchema
    column_class = pa.Column

    def validate(self, check_obj: Any, *arguments: Any, **options: Any) -> Any:
        """As in Pandera, but a lazy frame is computed and checked in full."""
        if isinstance(check_obj, pl.LazyFrame):
            # Pandera would look only at its names and types, and would run no check.
            return self.validate(check_obj.collect(), *arguments, **options).lazy()
        if not isinstance(check_obj, pl.DataFrame):
            return super().validate(check_obj, *arguments, **options)

        def validate(schema: Any, frame: pl.DataFrame) -> Any:
            if schema.drop_invalid_rows:
                # When it drops rows, Pandera ignores a fault of the whole table.
                reporting = shallow_copy(schema)
                reporting.drop_invalid_rows = False
                try:
                    return validate(reporting, frame)
                except pa.errors.SchemaErrors as failure:
                    if any(error.check_output is None for error in failure.schema_errors):
                        raise
            schema = coercing_typed_columns(schema)
            return pa.DataFrameSchema.validate(schema, frame, *arguments, **options)

        return self._validate_with(validate, self._rechunked(check_obj))

    def coerce_dtype(self, check_obj: Any) -> Any:
        """As in Pandera, but a column with no dtype is left as it is."""
        return pa.DataFrameSchema.coerce_dtype(coercing_typed_columns(self), check_obj)

    def _rechunked(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Join the chunks of the schema's columns once. Each check would otherwise do it again."""
        joined = [c.rechunk() for c in frame if c.name in self.columns and c.n_chunks() > 1]
        return frame.with_columns(joined) if joined else frame
