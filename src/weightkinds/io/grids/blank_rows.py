"""Tell a blank row that only makes space from a row whose values are all missing.

A blank row is space, unless `write` has marked it as data. But where a row of missing values is
likely too, a blank one above any data is refused. That is so in a table of one column, and with
a layout that requires no value.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weightkinds.blocks import Array
from weightkinds.errors import UnreadableFile
from weightkinds.io.grids.cells import mask
from weightkinds.io.options import option

# In a text file, a row of missing values has this in its first field, and nothing in the others.
# No spreadsheet writes that: it puts all of a blank row's fields in quotes, or none.
MISSING_ROW_MARK = b'""'


def missing_row(delimiter: str, width: int) -> bytes:
    """A row of missing values, as `write` writes it."""
    return MISSING_ROW_MARK + delimiter.encode() * (width - 1) + b"\n"


def marked_and_full(rows: pa.Array, delimiter: str, width: int) -> tuple[Array, Array]:
    """Masks of a text file's rows: those that `write` marked, and those that have every field."""
    marked = mask(pc.equal(rows, missing_row(delimiter, width)))
    return marked, np.asarray(pc.count_substring(rows, delimiter)) >= width - 1


def unclear_blank_row(where: str) -> UnreadableFile:
    return UnreadableFile(
        f"The row on {where} is blank. It could be a row of missing values, or only space.\n"
        f"Hint: pass {option('blank_rows', 'keep')} if such rows are data, or "
        f"{option('blank_rows', 'skip')} if not."
    )
