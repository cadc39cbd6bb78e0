"""The hooks through which fitters, families and layouts register, and the search for them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from importlib import metadata
from typing import Any, Generic, TypeVar

import pluggy

from weightkinds.display import printable, quote
from weightkinds.errors import WeightKindsError

__all__ = ["hookimpl"]

T = TypeVar("T")

hookimpl = pluggy.HookimplMarker("weightkinds")
"""Marks a plugin's `weightkinds_fitters`, `weightkinds_families` or `weightkinds_layouts`."""

_hookspec = pluggy.HookspecMarker("weightkinds")


class _Hooks:
    @_hookspec
    def weightkinds_fitters(self) -> Iterable[Any]:
        """The fitters that a plugin provides, as instances."""
        raise NotImplementedError

    @_hookspec
    def weightkinds_families(self) -> Iterable[Any]:
        """The families that a plugin provides, as instances."""
        raise NotImplementedError

    @_hookspec
    def weightkinds_layouts(self) -> Iterable[Any]:
        """The layouts that a plugin provides, as classes."""
        raise NotImplementedError


@dataclass(frozen=True)
class Provided(Generic[T]):
    """What a distribution provides under a name, or why that cannot be used."""

    name: str
    source: str
    value: T | None = None
    error: str | None = None


class Registry(Generic[T]):
    """Everything that one hook provides. One broken plugin leaves the others working.

    Args:
        hook: The hook's name.
        noun: What it provides, for messages.
        built_in: Gives the module whose hook provides the built-in ones, when first needed.
        name_of: Gives the name of what a hook returned, or raises if it is not fit for use.
        error: What to raise for a name that is installed but cannot be used.
    """

    def __init__(
        self,
        hook: str,
        noun: str,
        *,
        built_in: Callable[[], object],
        name_of: Callable[[Any], str],
        error: type[WeightKindsError],
    ) -> None:
        self._hook, self._noun, self._error = hook, noun, error
        self._built_in_module, self._name_of = built_in, name_of
        self._known: dict[str, Provided[T]] = {}

    def get(self, name: str) -> T | None:
        """What has this name, if anything. A built-in name loads no installed plugin."""
        self._known = self._known or self._built_in()
        found = self._known.get(name) or self.search().get(name)
        if found and found.error:
            raise self._error(f"The {self._noun} {quote(name)} cannot be used: {found.error}.")
        return found.value if found else None

    def working(self) -> dict[str, T]:
        """All that can be used, by name."""
        return {name: each.value for name, each in self.search().items() if each.value is not None}

    def search(self) -> dict[str, Provided[T]]:
        """Look afresh at what is installed. The built-in ones come first."""
        found = self._built_in()
        offers = list(self._installed())
        for offer in offers:
            rivals = [each for each in offers if each.name == offer.name and not each.error]
            if offer.name in found and found[offer.name].source == "weightkinds":
                error = offer.error or f"a built-in {self._noun} has this name"
                found[f"{offer.name} ({offer.source})"] = replace(offer, value=None, error=error)
            elif offer.error and rivals:
                found[f"{offer.name} ({offer.source})"] = offer
            elif len(rivals) > 1:
                sources = " and ".join(each.source for each in rivals)
                error = f"{sources} each provide a {self._noun} of this name; uninstall one"
                found[offer.name] = Provided(offer.name, sources, error=error)
            else:
                found[offer.name] = offer
        self._known = found
        return dict(found)

    def _built_in(self) -> dict[str, Provided[T]]:
        return {each.name: each for each in self._ask(self._built_in_module(), "weightkinds")}

    def _installed(self) -> Iterable[Provided[T]]:
        # pluggy's own loader stops at the first plugin that fails, and hides a repeated name.
        entries = sorted(metadata.entry_points(group="weightkinds"), key=lambda entry: entry.name)
        seen = []
        for entry in entries:
            source = entry.dist.name if entry.dist else ""
            try:
                if (plugin := entry.load()) not in seen:
                    seen.append(plugin)
                    yield from self._ask(plugin, source)
            except (Exception, SystemExit) as error:
                reason = printable(f"{type(error).__name__}: {error}")
                yield Provided(entry.name, source, error=reason)

    def _ask(self, plugin: object, source: str) -> list[Provided[T]]:
        manager = pluggy.PluginManager("weightkinds")
        manager.add_hookspecs(_Hooks)
        manager.register(plugin, source)
        manager.check_pending()
        if not manager.get_hookcallers(plugin):
            raise self._error(f"it has no function {self._hook} marked with @wk.hookimpl")
        values = [value for result in getattr(manager.hook, self._hook)() for value in result]
        return [Provided(self._name_of(value), source, value) for value in values]
