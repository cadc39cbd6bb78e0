"""Run a verb where the data live: on files, on Dask or in a database.

`Scan` is the public class. It holds a `Plan`, which says what is done to each block of rows, and
an `Engine`, which supplies the blocks or runs the same work as a query.
"""

from weightkinds.engines.scanning import Scan
from weightkinds.engines.sources import scan

__all__ = ["Scan", "scan"]
