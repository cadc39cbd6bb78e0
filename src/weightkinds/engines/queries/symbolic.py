"""A column that looks like a NumPy array, and builds a Narwhals expression.

Rules and pooling are written once, for NumPy. Calling that code on `Symbol`s gives the same
computation as a query. This is tracing by operator overloading, through NumPy's dispatch protocols
(NEP 13 and NEP 18). An operation that could give another answer in a query raises
`Untranslatable`, and the caller then runs the NumPy code on rows instead.

Two conventions make SQL agree with NumPy:

- In a column of numbers, NULL stands for NaN.
- In a column of booleans, NULL stands for false, which is what a comparison with NaN gives.
"""

import operator
import sys
from collections.abc import Callable, Iterable
from functools import partial, reduce
from math import isfinite
from typing import Any, NoReturn

import narwhals as nw
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from weightkinds.engines.queries.backends import Query

BOOLEAN, INTEGER, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)
# From here on every float is a whole number.
_ALL_WHOLE = 2.0**52
# SQL reads 0.1 as a decimal. With this many characters it still becomes the nearest float.
_SHORT_LITERAL = 15


class Untranslatable(TypeError):
    """The computation has no exact form as a query."""


class Trace:
    """The query that some symbols belong to. It gains a column for each intermediate result.

    Attributes:
        for_sums: Whether the symbols are terms of sums. Integers are then computed as floats,
            which cannot overflow, and the caller checks that each total is below 2⁵³.
    """

    def __init__(self, query: Query, max_layers: int) -> None:
        self._source, self._max_layers = query, max_layers
        # Each layer is one subquery, whose new columns read only the layers before it.
        self._layers: list[dict[str, nw.Expr]] = [{}, {}]
        self._n_columns = 0
        self.for_sums = False

    @property
    def query(self) -> Query:
        query = self._source
        for layer in filter(None, self._layers):
            query = query.with_columns(**layer)
        return query

    def store(self, expression: nw.Expr, layer: int | None = None) -> nw.Expr:
        """Give an expression a column, so that using it twice does not double the query.

        It goes into a new layer, unless the caller names one of the first two.
        """
        if layer is None:
            layer = len(self._layers)
            if layer >= self._max_layers:
                raise Untranslatable
            self._layers.append({})
        name = f"v{self._n_columns}"
        self._n_columns += 1
        self._layers[layer][name] = expression
        return nw.col(name)


class Symbol(NDArrayOperatorsMixin):
    """A column of a query, with the NumPy type that it would have in memory."""

    ndim = 1

    def __init__(self, trace: Trace, expression: nw.Expr, dtype: np.dtype[Any]) -> None:
        self.trace, self.expression, self.dtype = trace, expression, dtype
        self._is_stored = False

    def __len__(self) -> int:
        """In a rule, `np.zeros(len(x))` then acts as a constant. Sums skip their checks at 0."""
        return 0 if self.trace.for_sums else 1

    def __bool__(self) -> NoReturn:
        raise Untranslatable

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise Untranslatable

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        output, dtype = options.pop("out", None), options.pop("dtype", None)
        if method != "__call__" or options or ufunc not in _UFUNCS:
            raise Untranslatable
        operands = [_operand(each) for each in inputs]
        if dtype is not None:
            operands = [_cast(each, np.dtype(dtype)) for each in operands]
        result = _UFUNCS[ufunc](self.trace, *operands)
        if output is not None and isinstance(output[0], Symbol):
            output[0][...] = result
        return result

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.where and len(arguments) == 3:
            condition, chosen, other = arguments
            if isinstance(chosen, tuple):
                return tuple(map(partial(np.where, condition), chosen, other))
            return _where(self.trace, _operand(condition), _operand(chosen), _operand(other))
        if function is np.round:
            return self.round(*arguments[1:], **options)
        raise Untranslatable

    def __setitem__(self, mask: Any, value: Any) -> None:
        marks = True if mask is Ellipsis else _operand(mask)
        result = _where(self.trace, marks, _operand(value), self)
        if not isinstance(result, Symbol) or result.dtype != self.dtype:
            raise Untranslatable
        self.expression, self._is_stored = result.expression, False

    def astype(self, dtype: Any, copy: bool = True) -> "Symbol":
        result: Symbol = _cast(self, np.dtype(dtype))
        return Symbol(self.trace, result.expression, result.dtype)

    def any(self) -> bool:
        """A rule judges each row alone, so it can only be asking whether to skip some work."""
        return True

    def round(self, decimals: int = 0) -> Any:
        """NumPy's method: scale, round half to even, and scale back."""
        if self.dtype.kind != "f" or decimals < 0:
            raise Untranslatable
        return np.rint(self * 10.0**decimals) / 10.0**decimals

    def stored(self, layer: int | None = None) -> "Symbol":
        """The same values as a column of the query. See `Trace.store`."""
        if self._is_stored:
            return self
        stored = Symbol(self.trace, self.trace.store(self.expression, layer), self.dtype)
        stored._is_stored = True
        return stored


def as_condition(marks: Any) -> nw.Expr:
    """A boolean symbol or constant as an expression, for a place where NULL acts as false."""
    return marks.expression if isinstance(marks, Symbol) else nw.lit(bool(marks))


def is_true(marks: Any) -> nw.Expr:
    """A boolean symbol or constant as an expression that is never NULL."""
    marks = _truth(_operand(marks))
    return marks.expression.fill_null(False) if isinstance(marks, Symbol) else nw.lit(marks)


def any_of(masks: Iterable[Any]) -> Any:
    """The union of masks. It is a balanced tree, so many columns do not nest a query deeply."""
    masks = list(masks)
    if len(masks) <= 2:
        return reduce(operator.or_, masks, np.False_)
    middle = len(masks) // 2
    return any_of(masks[:middle]) | any_of(masks[middle:])


def first_match(choices: list[tuple[Any, Any]], dtype: Any) -> nw.Expr:
    """For each row, the constant beside the first mask that marks it; NULL if none does.

    The expression is flat. A chain of `otherwise` would be nested too deeply for SQLite.
    """
    cases = [nw.when(as_condition(mask)).then(nw.lit(value)) for mask, value in choices]
    nothing = nw.lit(None, dtype)
    return nw.coalesce(*cases, nothing) if cases else nothing


def as_mask(result: Any) -> "Symbol | np.bool_":
    """What a rule returned, as a boolean symbol or a constant."""
    marks = _truth(_operand(result))
    return marks if isinstance(marks, Symbol) else np.bool_(marks)


def as_float(value: Any) -> nw.Expr:
    """A symbol or a constant as an expression of 64-bit floats."""
    if isinstance(value, Symbol):
        if value.dtype == BOOLEAN:
            return nw.when(value.expression).then(as_float(1)).otherwise(as_float(0))
        return value.expression if value.dtype == FLOAT else value.expression.cast(nw.Float64)
    number = float(value)
    if np.isnan(number):
        return nw.lit(None, nw.Float64)
    if not isfinite(number):
        raise Untranslatable
    text = repr(number)
    return nw.lit(number if len(text) <= _SHORT_LITERAL else text).cast(nw.Float64)


def _operand(value: Any) -> Any:
    """A symbol, or a scalar. NumPy's scalars keep their type, which matters beside a float32."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.ravel()[0]
    if not isinstance(value, Symbol | int | float | np.number | np.bool_):
        raise Untranslatable
    return value


def _common_type(*operands: Any) -> np.dtype[Any]:
    return np.result_type(*(each.dtype if isinstance(each, Symbol) else each for each in operands))


def _in_type(value: Any, dtype: np.dtype[Any]) -> nw.Expr:
    """The expression of an operand in a computation of this type."""
    if isinstance(value, Symbol):
        if dtype.kind == "f" or (value.dtype == BOOLEAN and dtype != BOOLEAN):
            return as_float(value)
        return value.expression
    if dtype.kind == "f":
        return as_float(dtype.type(value))
    return nw.lit(bool(value) if dtype == BOOLEAN else int(value))


def _cast(value: Any, dtype: np.dtype[Any]) -> Any:
    if not isinstance(value, Symbol):
        return dtype.type(value)
    if dtype == value.dtype:
        return value
    if dtype == FLOAT or (dtype == INTEGER and value.dtype == BOOLEAN):
        return Symbol(value.trace, as_float(value), dtype)
    raise Untranslatable


# Logic


def _truth(value: Any) -> Any:
    if not isinstance(value, Symbol):
        return bool(value)
    return value if value.dtype == BOOLEAN else value != 0


def _not(trace: Trace, value: Any) -> Symbol:
    return Symbol(trace, ~is_true(value), BOOLEAN)


def _connect(join: Callable[[Any, Any], Any], trace: Trace, left: Any, right: Any) -> Any:
    left, right = _truth(left), _truth(right)
    if isinstance(left, Symbol) and isinstance(right, Symbol):
        return Symbol(trace, join(left.expression, right.expression), BOOLEAN)
    symbol, constant = (left, right) if isinstance(left, Symbol) else (right, left)
    constant_decides = join(constant, True) == join(constant, False)
    return np.bool_(constant) if constant_decides else Symbol(trace, symbol.expression, BOOLEAN)


def _bitwise(logical: Callable[..., Any], trace: Trace, *operands: Any) -> Any:
    if _common_type(*operands) != BOOLEAN:
        raise Untranslatable
    return logical(trace, *operands)


def _compare(test: Callable[[Any, Any], Any], trace: Trace, left: Any, right: Any) -> Symbol:
    dtype = _common_type(left, right)
    dtype = INTEGER if dtype == BOOLEAN else dtype
    return Symbol(trace, test(_in_type(left, dtype), _in_type(right, dtype)), BOOLEAN)


def _is_nan(trace: Trace, value: Symbol) -> Any:
    if value.dtype == BOOLEAN:
        return np.False_
    return Symbol(trace, value.expression.is_null(), BOOLEAN)


def _is_infinite(trace: Trace, value: Symbol) -> Any:
    if value.dtype.kind != "f":
        return np.False_
    return Symbol(trace, as_float(value).abs() > as_float(sys.float_info.max), BOOLEAN)


def _where(trace: Trace, condition: Any, chosen: Any, other: Any) -> Any:
    condition = _truth(condition)
    if not isinstance(condition, Symbol):
        return chosen if condition else other
    dtype = _common_type(chosen, other)
    choice = nw.when(condition.expression).then(_in_type(chosen, dtype))
    return Symbol(trace, choice.otherwise(_in_type(other, dtype)), dtype)


# Arithmetic


def _arithmetic(compute: Callable[..., nw.Expr], trace: Trace, *operands: Any) -> Symbol:
    """Engines differ in how integers overflow and in how they round a float32, so use neither."""
    dtype = _common_type(*operands)
    if dtype != FLOAT and not (dtype == INTEGER and trace.for_sums):
        raise Untranslatable
    return Symbol(trace, compute(*map(as_float, operands)), dtype)


def _divide(trace: Trace, left: Any, right: Any) -> Any:
    """Division by 0 is an error in one engine, NULL in another and infinite in a third."""
    if isinstance(right, Symbol) or right == 0:
        raise Untranslatable
    if right == 1 and left.dtype == FLOAT:
        return left.astype(float)
    return _arithmetic(operator.truediv, trace, left, float(right))


def _floor(trace: Trace, value: Symbol) -> Symbol:
    """Some engines return an integer from floor, so they get only values that fit in one."""
    if value.dtype.kind != "f":
        return value
    number = as_float(value.stored())
    is_small = number.abs() < as_float(_ALL_WHOLE)
    floor = nw.when(is_small).then(number).floor().cast(nw.Float64)
    return Symbol(trace, nw.coalesce(floor, number), value.dtype)


def _rint(trace: Trace, value: Symbol) -> Any:
    """Round half to even. Most engines round half away from 0."""
    value = value.stored()
    below = _floor(trace, value).stored()
    is_odd = _floor(trace, below / 2) * 2 != below
    rounds_up = (value - below > 0.5) | ((value - below == 0.5) & is_odd)
    return _where(trace, rounds_up, below + 1, below)


def _extreme(test: Callable[[Any, Any], Any], trace: Trace, left: Any, right: Any) -> Any:
    """The minimum or maximum, which is NaN if either operand is."""
    left, right = (each.stored() if isinstance(each, Symbol) else each for each in (left, right))
    return _where(trace, test(left, right) | np.isnan(left), left, right)


_and, _or = partial(_connect, operator.and_), partial(_connect, operator.or_)
_equal = partial(_compare, operator.eq)

_UFUNCS: dict[np.ufunc, Callable[..., Any]] = {
    np.logical_and: _and,
    np.logical_or: _or,
    np.logical_not: _not,
    np.bitwise_and: partial(_bitwise, _and),
    np.bitwise_or: partial(_bitwise, _or),
    np.invert: partial(_bitwise, _not),
    np.equal: _equal,
    np.not_equal: lambda trace, left, right: _not(trace, _equal(trace, left, right)),
    np.less: partial(_compare, operator.lt),
    np.less_equal: partial(_compare, operator.le),
    np.greater: partial(_compare, operator.gt),
    np.greater_equal: partial(_compare, operator.ge),
    np.isnan: _is_nan,
    np.isinf: _is_infinite,
    np.isfinite: lambda trace, value: ~(np.isnan(value) | np.isinf(value)),
    np.add: partial(_arithmetic, operator.add),
    np.subtract: partial(_arithmetic, operator.sub),
    np.multiply: partial(_arithmetic, operator.mul),
    np.true_divide: _divide,
    np.negative: partial(_arithmetic, lambda value: value * -1),
    np.absolute: partial(_arithmetic, lambda value: value.abs()),
    np.square: partial(_arithmetic, lambda value: value * value),
    np.floor: _floor,
    np.ceil: lambda trace, value: -_floor(trace, -value),
    np.rint: _rint,
    np.minimum: partial(_extreme, operator.le),
    np.maximum: partial(_extreme, operator.ge),
}
