"""The schema for pandas and Dask frames."""

from copy import copy
from typing import Any

import pandas as pd
import pandera.pandas as pa
from pandera.pandas import Column

from weightkinds.rules.layout_schema import LayoutSchema

__all__ = ["Column", "DataFrameSchema"]


class DataFrameSchema(LayoutSchema, pa.DataFrameSchema):
    def validate(self, check_obj: Any, *arguments: Any, **options: Any) -> Any:
        if hasattr(type(check_obj), "npartitions"):
            # Pandera checks each partition alone, and a valid table may have an empty one.
            rows = copy(self)
            rows.checks = [c for c in self.checks if not getattr(c, "on_whole_table", False)]
            return pa.DataFrameSchema.validate(rows, check_obj, *arguments, **options)
        return super().validate(check_obj, *arguments, **options)

    def _validate(self, check_obj: pd.DataFrame, *arguments: Any, **options: Any) -> pd.DataFrame:
        """Pandera calls this for a frame, or for each partition."""
        if self.drop_invalid_rows and self.index is None and not check_obj.index.is_unique:
            # It drops rows by label, which would take good rows along with a bad one.
            checked = super()._validate(check_obj.reset_index(drop=True), *arguments, **options)
            checked = checked.set_axis(check_obj.index[checked.index])
        else:
            checked = super()._validate(check_obj, *arguments, **options)
        self.mind_the_design(check_obj, checked)
        return checked
