"""Tables in files."""

from weightkinds.io.options import ReadOptions
from weightkinds.io.reading import read, read_table
from weightkinds.io.writing import write

__all__ = ["ReadOptions", "read", "read_table", "write"]
