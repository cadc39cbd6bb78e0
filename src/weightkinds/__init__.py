"""Declare what the number beside a response means; then validate, convert and fit.

>>> import weightkinds as wk
>>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
>>> wk.fit(data, "dose").coef.round(2).to_dict()
{'Intercept': -60.72, 'dose': 34.27}
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.3.0"

_LAYERS = (
    "errors",
    "hooks",
    "layouts",
    "validation",
    "conversion",
    "io",
    "engines",
    "glm.fitting",
    "glm.results",
    "analysis",
)
_MODULES = ("datasets", "families", "records", "testing")

if TYPE_CHECKING:
    from weightkinds import datasets as datasets
    from weightkinds import families as families
    from weightkinds import records as records
    from weightkinds import testing as testing
    from weightkinds.analysis import *  # noqa: F403
    from weightkinds.conversion import *  # noqa: F403
    from weightkinds.engines import *  # noqa: F403
    from weightkinds.errors import *  # noqa: F403
    from weightkinds.glm.fitting import *  # noqa: F403
    from weightkinds.glm.results import *  # noqa: F403
    from weightkinds.hooks import *  # noqa: F403
    from weightkinds.io import *  # noqa: F403
    from weightkinds.layouts import *  # noqa: F403
    from weightkinds.validation import *  # noqa: F403
else:
    # A layer loads when one of its names is first used, so `--help` waits for none of them.
    def __getattr__(name: str) -> object:
        if name == "__all__":
            return __dir__()
        if name in (*_MODULES, "dask"):
            return import_module(f"{__name__}.{name}")
        if not name.startswith("_"):
            for layer in _LAYERS:
                module = import_module(f"{__name__}.{layer}")
                if name in module.__all__:
                    return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        layers = [import_module(f"{__name__}.{layer}") for layer in _LAYERS]
        return sorted([*_MODULES, *(name for layer in layers for name in layer.__all__)])
