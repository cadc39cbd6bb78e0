# ALIAS
from weightkinds.cli.inputs import watched

__all__ = ["watched"]
