"""Rules on the columns of a table, their violations, and the Pandera schemas that hold them."""

import os
from importlib import import_module

# Pandera sets these for PySpark when it is imported. The first makes Arrow ignore time zones in
# the whole process, which shifts the caller's timestamps.
_SET_BY_PANDERA = ("PYARROW_IGNORE_TIMEZONE", "SPARK_LOCAL_IP")


def _import_pandera() -> None:
    """Import Pandera, and leave the environment as it was."""
    unset = [name for name in _SET_BY_PANDERA if name not in os.environ]
    try:
        import_module("pandera.pandas")
    finally:
        for name in unset:
            os.environ.pop(name, None)


_import_pandera()
