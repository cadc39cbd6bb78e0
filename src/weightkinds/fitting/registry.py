"""Find the installed fitters. One broken plugin leaves the others working."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from itertools import groupby
from typing import Any

import pluggy

from weightkinds.display import Readable, kind_of, listing, printable, quote
from weightkinds.errors import FitterError, InvalidModel, Unsupported
from weightkinds.fitting import native
from weightkinds.fitting.contract import Fitter, Hooks, Support


@dataclass(frozen=True, repr=False)
class FitterInfo(Readable):
    """An installed fitter, or why it cannot be used.

    Attributes:
        name: The fitter's name, or that of the entry point that failed.
        source: The distribution that it comes from.
        fitter: The fitter itself, unless there is an error.
        error: What went wrong, if anything did.
    """

    name: str
    source: str
    fitter: Fitter | None = None
    error: str | None = None

    @property
    def supports(self) -> Support | None:
        """What it can fit."""
        return self.fitter.supports if self.fitter else None

    def to_dict(self) -> dict[str, Any]:
        """The same as plain values."""
        supports = self.supports and vars(self.supports) | {"models": sorted(self.supports.models)}
        return {"source": self.source, "supports": supports, "error": self.error}

    def __str__(self) -> str:
        title = f"{printable(self.name)} (from {printable(self.source)})"
        if self.supports is None:
            return f"{title} cannot be used: {self.error}"
        estimator = self.supports.estimator
        estimator = "maximum likelihood" if estimator == "ml" else printable(estimator)
        lines = [f"{title}: {estimator}, {'with' if self.supports.offset else 'without'} offsets"]
        for family, models in groupby(sorted(self.supports.models), key=lambda model: model[0]):
            lines.append(f"  {family}: {', '.join(link for _, link in models)}")
        return "\n".join(lines)


def fitters() -> dict[str, FitterInfo]:
    """The installed fitters by name, with what each supports or why it failed to load.

    >>> wk.fitters()["native"].supports.estimator
    'ml'
    """
    _installed.cache_clear()
    return dict(_installed())


@cache
def _installed() -> dict[str, FitterInfo]:
    manager = pluggy.PluginManager("weightkinds")
    manager.add_hookspecs(Hooks)
    found = _load(manager, "native", "weightkinds", lambda: native)
    # pluggy's own loader stops at the first plugin that fails, and hides a repeated name.
    for entry in sorted(entry_points(group="weightkinds"), key=lambda entry: entry.name):
        found += _load(manager, entry.name, entry.dist.name if entry.dist else "", entry.load)
    installed = {}
    for info in found:
        namesakes = [each for each in found if each.name == info.name]
        working = [each for each in namesakes if each.fitter]
        if len(working) > 1:
            sources = " and ".join(each.source for each in working)
            error = f"{sources} each provide a fitter of this name; uninstall one"
            installed[info.name] = FitterInfo(info.name, sources, error=error)
        elif info.fitter or len(namesakes) == 1:
            installed[info.name] = info
        else:
            installed[f"{info.name} ({info.source})" if working else info.name] = info
    return installed


def _load(
    manager: pluggy.PluginManager, name: str, source: str, load: Callable[[], object]
) -> list[FitterInfo]:
    key = f"{source}:{name}"
    try:
        plugin = load()
        if manager.is_registered(plugin):
            return []
        manager.register(plugin, key)
        manager.check_pending()
        others = manager.get_plugins() - {plugin}
        results = manager.subset_hook_caller("weightkinds_fitters", others)()
        if not results:
            raise FitterError("it has no function weightkinds_fitters marked with @wk.hookimpl")
        provided = [_checked(fitter) for result in results for fitter in result]
        return [FitterInfo(fitter.name, source, fitter) for fitter in provided]
    except (Exception, SystemExit) as error:
        if manager.has_plugin(key):
            manager.unregister(name=key)
        return [FitterInfo(name, source, error=printable(f"{type(error).__name__}: {error}"))]


def _checked(fitter: Any) -> Fitter:
    if isinstance(fitter, type):
        raise FitterError(f"A fitter is an instance: write {fitter.__name__}().")
    if not (
        isinstance(getattr(fitter, "name", None), str)
        and isinstance(getattr(fitter, "supports", None), Support)
        and callable(getattr(fitter, "solve", None))
    ):
        raise FitterError(
            f"Expected a fitter, not {kind_of(fitter)}. A fitter has a name, a wk.Support called "
            "supports, and a method solve(problem)."
        )
    checked: Fitter = fitter
    return checked


def find(fitter: str | Fitter) -> Fitter:
    """The fitter of this name, or this fitter itself."""
    if not isinstance(fitter, str):
        return _checked(fitter)
    info = _installed().get(fitter) or fitters().get(fitter)
    if info is None:
        hint = ""
        if fitter in ("firth", "glum", "sklearn", "statsmodels"):
            hint = f"\nHint: in a clone of weightkinds, run: pip install . ./plugins/{fitter}"
        known = listing(name for name, each in _installed().items() if each.fitter)
        raise InvalidModel(f"There is no fitter {quote(fitter)}. Installed: {known}.{hint}")
    if info.fitter is None:
        raise FitterError(f"The fitter {quote(fitter)} cannot be used: {info.error}.")
    return info.fitter


def require_support(fitter: Fitter, family: str, link: str, offset: bool) -> None:
    if fitter.supports.covers(family, link, offset=offset):
        return
    able = [
        name
        for name, info in _installed().items()
        if info.supports and info.supports.covers(family, link, offset=offset)
    ]
    raise Unsupported(
        f"The fitter {quote(fitter.name)} cannot fit a {family} model with the {link} link"
        f"{' and an offset' if offset else ''}.\nHint: these can: {listing(able)}."
    )
