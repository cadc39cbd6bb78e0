"""Pandera models that hold a layout, and so can stand in its place."""

import threading
from collections.abc import Callable
from inspect import getattr_static
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from pandera.api.base.model import BaseModel

from weightkinds.display import kind_of
from weightkinds.errors import InvalidLayout, InvalidOption
from weightkinds.layouts import Layout
from weightkinds.rules.schema import allowing, backend_of, schema_for

if TYPE_CHECKING:
    from weightkinds.validation.user_schema import Columns

LayoutModel: TypeAlias = type[BaseModel]
Model = TypeVar("Model", bound=LayoutModel)


def with_layout(layout: Layout) -> Callable[[Model], Model]:
    """Add a layout's rules to a Pandera `DataFrameModel`, for pandas or Polars.

    The model's `validate` and `@check_types` then enforce the rules too, on the values as they
    were given. They fail if a coercion, a default or a parser would change a value in one of the
    layout's columns. `check`, `validate`, `read` and `scan` take the model in place of a layout.
    A subclass of the model has the same layout, unless it is decorated with another. One whose
    parents have different layouts must be decorated, or using it raises `InvalidLayout`.

    Args:
        layout: What the response and the weights mean. The model need not list their columns.

    Returns:
        A class decorator, which changes the model and returns it.

    Raises:
        InvalidLayout: `layout` is not a layout, or the class is not such a model.

    >>> import pandera.pandas as pa
    >>> @wk.with_layout(wk.Binomial("sold", trials="offers"))
    ... class Offers(pa.DataFrameModel):
    ...     price: float = pa.Field(gt=0)
    >>> wk.validate(pd.DataFrame({"price": [4.5], "sold": [2], "offers": [3]}), Offers).layout
    Binomial("sold", trials="offers")
    """
    require_layout(layout)

    def decorate(model: Model) -> Model:
        if not (_is_model(model) and backend_of(model)):
            raise InvalidLayout(
                "with_layout decorates a Pandera DataFrameModel for pandas or Polars, "
                f"not {_described(model)}."
            )
        # Pandera skips attributes whose names start with an underscore.
        model._weightkinds_layout = layout  # type: ignore[attr-defined]
        if not isinstance(getattr_static(model, "__schema__"), _SchemaWithRules):
            model.__schema__ = _SchemaWithRules(getattr_static(model, "__schema__"))
        return model

    return decorate


class _SchemaWithRules:
    """Replaces a model's `__schema__`, the descriptor from which Pandera gets its schema."""

    def __init__(self, descriptor: Any) -> None:
        self._descriptor = descriptor
        # Pandera changes a schema while it validates, so each thread has its own.
        self._of_thread = threading.local()

    def own_schema(self, model: Any) -> Any:
        """The model's schema without the layout's rules."""
        return self._descriptor.__get__(None, model)

    def __get__(self, instance: object, model: Any) -> Any:
        schemas = vars(self._of_thread)
        layout = _layout_of(model)
        key: Any = (model, layout)
        if key not in schemas:
            own = self.own_schema(model)
            schemas[key] = schema_for(layout, backend_of(own), own)
        return schemas[key]


def layout_and_columns(
    layout: Layout | LayoutModel, columns: "Columns | None" = None
) -> tuple[Layout, "Columns | None"]:
    """Split the `layout` argument of `check`, `read` or `scan` into a layout and a user's schema.

    Raises:
        InvalidLayout: It is neither a layout nor a model from `with_layout`.
        InvalidOption: It is a model, and `columns` gives a second schema.
    """
    if isinstance(layout, Layout):
        return layout, columns
    if not (_is_model(layout) and hasattr(layout, "_weightkinds_layout")):
        raise _not_a_layout(layout)
    if columns is not None:
        raise InvalidOption(
            f"The model {layout.__name__} already describes the columns, so columns= cannot be "
            "given too.\nHint: add those columns to the model, or to a subclass of it."
        )
    return _layout_of(layout), layout


def _layout_of(model: LayoutModel) -> Layout:
    """The layout that a model was decorated with, or else the one that it inherits."""
    decorated = [each for each in model.__mro__ if "_weightkinds_layout" in vars(each)]
    nearest = decorated[0]
    layout: Layout = vars(nearest)["_weightkinds_layout"]
    for other in decorated:
        is_replaced = any(each is not other and issubclass(each, other) for each in decorated)
        if not is_replaced and vars(other)["_weightkinds_layout"] != layout:
            raise InvalidLayout(
                f"The model {model.__name__} inherits different layouts from {nearest.__name__} "
                f"and {other.__name__}.\nHint: decorate it with @wk.with_layout(layout). For "
                "several responses, use wk.Rows."
            )
    return layout


def own_schema(model: LayoutModel) -> Any:
    """A model's schema, without the rules that `with_layout` may have added."""
    descriptor = getattr_static(model, "__schema__")
    if not isinstance(descriptor, _SchemaWithRules):
        return model.to_schema()
    schema = descriptor.own_schema(model)
    return allowing(schema, _layout_of(model).columns)


def require_layout(layout: object) -> None:
    """Raise `InvalidLayout` unless this is a layout."""
    if not isinstance(layout, Layout):
        raise _not_a_layout(layout)


def _not_a_layout(value: object) -> InvalidLayout:
    problem = (
        f'Expected a layout, such as wk.Binomial("killed", trials="n"), not {_described(value)}.'
    )
    if _is_model(value) and not hasattr(value, "_weightkinds_layout"):
        problem += "\nHint: decorate the model with @wk.with_layout(layout)."
    return InvalidLayout(problem)


def _is_model(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, BaseModel)


def _described(value: object) -> str:
    return f"the class {value.__name__}" if isinstance(value, type) else kind_of(value)
