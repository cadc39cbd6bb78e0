# ALIAS
from weightkinds.glm.results.recorded import Recorded

__all__ = ["Recorded"]
