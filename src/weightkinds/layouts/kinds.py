"""Which class a layout's `kind` stands for: a built-in one, a plugin's, or one defined here."""

from collections import defaultdict
from importlib import import_module
from inspect import isabstract
from types import ModuleType
from typing import TYPE_CHECKING, Any

from weightkinds.display import cell, kind_of, listing, printable, quote
from weightkinds.errors import InvalidLayout
from weightkinds.hooks import Registry
from weightkinds.layouts.declaration import Role

if TYPE_CHECKING:
    from weightkinds.layouts.layout import Layout

# The classes that this process has defined, by kind and then by module.
_defined: dict[str, dict[str, type["Layout"]]] = defaultdict(dict)


def define(cls: type["Layout"]) -> None:
    """Register a new class, so that its stored layouts can be read without installing it.

    A notebook may define a class again. Two modules may choose the same kind by accident. That is
    an error only when the kind is looked up, so everything else in both modules still works.
    """
    if not (isinstance(cls.kind, str) and cls.kind):
        raise InvalidLayout(f"The kind of {cls.__name__} must be a name, not {cell(cls.kind)}.")
    for module, other in _defined[cls.kind].items():
        same_module = module == cls.__module__
        defined_again = same_module and other.__name__ == cls.__name__
        built_in = module.startswith(f"{__package__}.")
        if (same_module or built_in) and not defined_again:
            raise InvalidLayout(
                f"{cls.__name__} cannot have the kind {quote(cls.kind)}, which {other.__name__} "
                "has: a stored layout would open as the wrong one.\nHint: choose another kind."
            )
    _defined[cls.kind][cls.__module__] = cls


def find_kind(kind: object) -> type["Layout"]:
    """The class of this kind. Installed plugins are loaded only if it is not built in."""
    if isinstance(kind, str):
        installed = _REGISTRY.get(kind)
        defined = _defined.get(kind, {})
        if len(defined) > 1:
            raise InvalidLayout(
                f"The layout {quote(kind)} cannot be used: the modules {listing(defined)} each "
                "define one of this kind."
            )
        if found := installed or next(iter(defined.values()), None):
            return found
    known = listing([*layout_kinds(installed=True), "rows"], most=30)
    raise InvalidLayout(f"A layout's kind is one of {known}, not {cell(kind)}.{plugin_hints()}")


def plugin_hints() -> str:
    """For the end of a message: a new line about each plugin that did not load."""
    return "".join(
        f"\nHint: the plugin {quote(each.name)} did not load: {each.error}."
        for each in _REGISTRY.search().values()
        if each.error
    )


def layout_kinds(installed: bool = False) -> dict[str, type["Layout"]]:
    """The layouts with one response, by kind: the built-in ones, then any `installed` ones."""
    if installed:
        return _REGISTRY.working()
    return {cls.kind: cls for cls in _built_in().weightkinds_layouts()}


def _built_in() -> ModuleType:
    return import_module("weightkinds.layouts")


def _checked_kind(cls: Any) -> str:
    if not (isinstance(cls, type) and issubclass(cls, _built_in().Layout)):
        given = printable(cls.__name__) if isinstance(cls, type) else kind_of(cls)
        raise InvalidLayout(f"a layout is provided as a subclass of wk.Layout, not as {given}")
    layout: type[Layout] = cls
    if "kind" not in vars(layout):
        raise InvalidLayout(f"{layout.__name__} needs a kind of its own")
    if isabstract(layout):
        raise InvalidLayout(
            f"{layout.__name__} lacks {listing(sorted(layout.__abstractmethods__))}"
        )
    response, role = next(iter(layout.settings().items()))
    if response == "frequency" or not isinstance(role, Role):
        raise InvalidLayout(
            f"{layout.__name__} must be a dataclass whose first field has the Role of its response"
        )
    return layout.kind


_REGISTRY: Registry[type["Layout"]] = Registry(
    "weightkinds_layouts", "layout", built_in=_built_in, name_of=_checked_kind, error=InvalidLayout
)
