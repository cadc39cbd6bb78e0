"""The types that a formula's columns had in the fit, so that new rows are read in the same way.

A CSV file has no dates, no time zones and no float32. Without these types, a saved model would
give its own rows other predictions after they had passed through one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import pyarrow as pa

from weightkinds.expressions.same_value import (
    READERS,
    Column,
    as_in_a_text_file,
    as_timestamps,
    decoded,
    has_long_integers,
    read_texts,
    short_float_type,
    time_zone,
)
from weightkinds.expressions.values import UndefinedRows, kind_of_values


@dataclass(frozen=True)
class ColumnType:
    """What a column held. Saved models store these fields under their names.

    Attributes:
        holds: "numbers", "text", "dates" and so on, as `kind_of_values` names them.
        short_float: "float32" or "float16", if that was its type.
        long_integers: Whether it had numbers that a float would round, such as identifiers.
            Readers of text files give those as text.
        zone: The time zone of its dates.
        plain_labels: False if the formula compares the column, and a text file would change some
            of its values, for example by dropping their padding.
    """

    holds: str
    short_float: str | None = None
    long_integers: bool = False
    zone: str | None = None
    plain_labels: bool = True

    @classmethod
    def of(cls, column: Column, compared: bool) -> "ColumnType":
        """The type of a column. `compared` says that a comparison in the formula reads it."""
        holds = kind_of_values(column)
        if holds == "numbers":
            short = short_float_type(column)
            if short is not None:
                return cls(holds, short_float=short.name)
            return cls(holds, long_integers=has_long_integers(column))
        if not compared:
            return cls(holds)
        if holds == "dates":
            return cls(holds, zone=pa.timestamp("s", time_zone(column)).tz)
        if holds == "text":
            labels = column.dropna().unique().tolist()
            return cls(holds, plain_labels=all(as_in_a_text_file(x) == x for x in labels))
        return cls(holds, plain_labels=holds in READERS)

    @classmethod
    def common(cls, types: Sequence["ColumnType"]) -> "ColumnType":
        """The type of a column whose batches have these types."""
        first = types[0]
        same_float = all(each.short_float == first.short_float for each in types)
        return cls(
            first.holds,
            short_float=first.short_float if same_float else None,
            long_integers=any(each.long_integers for each in types),
            zone=first.zone,
            plain_labels=all(each.plain_labels for each in types),
        )

    def restore(self, column: Column) -> Column:
        """New values as they would have been in the fit: text as dates, and dates in its zone."""
        given = kind_of_values(column)
        if given == "text" and self.holds in READERS:
            values = read_texts(decoded(column), self.holds, self.zone)
            unreadable = values.isna().to_numpy()
            if unreadable.any():
                raise UndefinedRows(
                    unreadable, "known-level", f"must hold {self.holds}, as in the fit"
                )
            return values
        if given == "text" and self.long_integers:
            numbers = decoded(column).str.fullmatch(r"[-+]?\d+(\.\d*)?").to_numpy(bool)
            if not numbers.all():
                raise UndefinedRows(~numbers, "numeric", "must hold numbers, as in the fit")
            return decoded(column).map(lambda text: Decimal(text) if "." in text else int(text))
        if given == "dates" and self.zone and time_zone(column) is not None:
            return as_timestamps(column).dt.tz_convert(self.zone)
        return column


def levels_survive_text(levels: Sequence[Any]) -> bool:
    """Whether these levels can still be told apart after a text file has held them."""
    return len({as_in_a_text_file(str(level)) for level in levels}) == len(levels)
