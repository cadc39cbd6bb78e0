"""A layout's schema for pandas and Dask frames."""

from typing import Any

import pandas as pd
import pandera.pandas as pa

from weightkinds.rules.layout_schema import LayoutSchema, shallow_copy


class DataFrameSchema(LayoutSchema, pa.DataFrameSchema):
    """Pandera's schema for pandas, with a layout's rules among its checks."""

    pandera_class = pa.DataFrameSchema
    column_class = pa.Column

    def validate(self, check_obj: Any, *arguments: Any, **options: Any) -> Any:
        """As in Pandera. On a Dask frame the rules on the whole table are left out."""
        if not hasattr(type(check_obj), "npartitions"):
            return super().validate(check_obj, *arguments, **options)
        # Pandera checks each partition alone, and a valid table may have an empty one.
        schema = shallow_copy(self)
        schema.checks = [c for c in self.checks if not getattr(c, "on_whole_table", False)]
        return pa.DataFrameSchema.validate(schema, check_obj, *arguments, **options)

    def _validate(self, check_obj: pd.DataFrame, *arguments: Any, **options: Any) -> pd.DataFrame:
        """Pandera calls this for a frame, or for each partition of a Dask frame."""

        def validate(schema: Any, frame: pd.DataFrame) -> pd.DataFrame:
            if not schema.drop_invalid_rows or schema.index is not None or frame.index.is_unique:
                return pa.DataFrameSchema._validate(schema, frame, *arguments, **options)
            # Pandera drops rows by label, which would take good rows along with a bad one.
            numbered = frame.reset_index(drop=True)
            checked = pa.DataFrameSchema._validate(schema, numbered, *arguments, **options)
            return checked.set_axis(frame.index[checked.index])

        if not isinstance(check_obj, pd.DataFrame):
            return validate(self, check_obj)
        checked: pd.DataFrame = self._validate_with(validate, check_obj)
        if hasattr(checked, "pandera"):
            checked.pandera.add_schema(self)  # Pandera noted the copy that it was given.
        return checked
