"""Tables in files."""

from weightkinds.files.options import ReadOptions
from weightkinds.files.reading import read, read_table
from weightkinds.files.writing import write

__all__ = ["ReadOptions", "read", "read_table", "write"]
