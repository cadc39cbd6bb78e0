"""The expressions inside a formula. They are interpreted from a short list, and never run."""

import ast
import operator
import re
from collections.abc import Callable
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS as FORMULAIC_NAMES

from weightkinds.blocks import Array
from weightkinds.display import counted, printable, quote, suggestion
from weightkinds.errors import InvalidModel
from weightkinds.formula.transforms import TRANSFORMS
from weightkinds.formula.values import Categories, Scope, as_numbers, finite

Compiled: TypeAlias = Callable[[Scope], Any]

_ARITIES = {
    1: "log log2 log10 log1p exp exp2 expm1 sqrt cbrt square abs sign floor ceil round "
    "sin cos tan tanh arcsin arccos arctan arcsinh",
    2: "power minimum maximum",
    3: "clip where",
}
ROW_WISE = {name: arity for arity, names in _ARITIES.items() for name in names.split()}
CONTRASTS = {
    f"contr.{name}": getattr(FORMULAIC_NAMES["contr"], name)
    for name in ("treatment", "sum", "helmert", "diff", "poly", "SAS", "custom")
} | {name: FORMULAIC_NAMES[name] for name in ("Treatment", "Sum", "Helmert", "Diff", "Poly")}
_CONSTANTS = {"np.pi": np.pi, "np.e": np.e}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_LOGIC: dict[type, Callable[..., Any]] = {
    ast.BitAnd: np.logical_and,
    ast.And: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Or: np.logical_or,
    ast.Invert: np.logical_not,
    ast.Not: np.logical_not,
}
_COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_STRING_OR_BACKTICKS = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")


class Expression:
    """One factor of a formula: a column's name if `bare`, and otherwise Python syntax."""

    def __init__(self, text: str, bare: bool) -> None:
        self.text, self.bare = text, bare
        self.columns: list[str] = []
        if bare:
            self._compiled = self._column(text)
            return
        source = _STRING_OR_BACKTICKS.sub(lambda m: m[1] or f"Q({m[2]!r})", text)
        self._compiled = self._compile(ast.parse(source, mode="eval").body)

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, (self.text, self.bare)

    def evaluate(self, scope: Scope) -> Any:
        try:
            with np.errstate(all="ignore"):
                return self._compiled(scope)
        except (TypeError, ValueError, OverflowError, IndexError) as error:
            raise self.failure(error) from error

    def failure(self, error: Exception) -> InvalidModel:
        reason = printable(error).rstrip(".")
        return InvalidModel(f"The term {quote(self.text)} cannot be computed: {reason}.")

    def _compile(self, node: ast.expr) -> Compiled:
        match node:
            case ast.Constant(value=int() | float() | str() as value):
                return lambda scope: value
            case ast.Name() | ast.Attribute() if name := _dotted(node):
                if name in _CONSTANTS:
                    return lambda scope: _CONSTANTS[name]
                return self._column(name)
            case ast.BinOp(left, op, right):
                return self._operation(node, op, [left, right])
            case ast.UnaryOp(op, operand):
                return self._operation(node, op, [operand])
            case ast.BoolOp(op, operands):
                return self._operation(node, op, operands)
            case ast.Compare(left, ops, others):
                pairs = zip([left, *others], ops, others, strict=False)
                tests = [self._comparison(node, *pair) for pair in pairs]
                return lambda scope: reduce(np.logical_and, [test(scope) for test in tests])
            case ast.Call() if name := _dotted(node.func):
                return self._call(name, node)
        raise self._refusal(node)

    def _column(self, name: str) -> Compiled:
        if name not in self.columns:
            self.columns.append(name)
        return lambda scope: scope.frame[name]

    def _operation(self, node: ast.expr, op: ast.AST, operands: list[ast.expr]) -> Compiled:
        function = (_OPERATORS | _LOGIC).get(type(op))
        if function is None:
            hint = "write a power as x**2." if isinstance(op, ast.BitXor) else ""
            raise self._refusal(node, hint)
        parts = [self._compile(operand) for operand in operands]
        read = _as_truth if type(op) in _LOGIC else as_numbers

        def run(scope: Scope) -> Any:
            values = [read(part(scope)) for part in parts]
            return reduce(function, values) if len(values) > 1 else function(values[0])

        return run

    def _comparison(self, node: ast.expr, left: ast.expr, op: ast.AST, right: ast.expr) -> Compiled:
        first = self._compile(left)
        if isinstance(op, ast.In | ast.NotIn):
            members, wanted = self._literal(right), isinstance(op, ast.In)
            return lambda scope: pd.Series(first(scope)).isin(members).to_numpy(bool) == wanted
        if type(op) not in _COMPARISONS:
            raise self._refusal(node)
        second = self._compile(right)
        return lambda scope: _compare(_COMPARISONS[type(op)], first(scope), second(scope))

    def _call(self, name: str, node: ast.Call) -> Compiled:
        plain = name.removeprefix("np.").removeprefix("numpy.")
        if plain not in ROW_WISE and name not in ("I", "C", "Q", *TRANSFORMS):
            known = ["I", "C", "Q", *TRANSFORMS, *(f"np.{each}" for each in ROW_WISE)]
            raise InvalidModel(
                f"A formula cannot call {quote(name)}. It can only use functions that treat each "
                f"row alone, or that learn as from the expanded rows.\n"
                f"{suggestion(name, known, 'functions')}"
            )
        if name in ("C", *TRANSFORMS) and node.args:
            return self._configured(name, node)
        arity = ROW_WISE.get(plain, 1)
        if len(node.args) != arity or node.keywords:
            raise self._refusal(node, f"{name} takes only {counted(arity, 'unnamed argument')}.")
        if name == "Q":
            return self._column(str(self._literal(node.args[0])))
        parts = [self._compile(argument) for argument in node.args]
        if name == "I":
            return parts[0]
        return lambda scope: getattr(np, plain)(*(as_numbers(part(scope)) for part in parts))

    def _configured(self, name: str, node: ast.Call) -> Compiled:
        """A call with one column, followed by constant options."""
        inner = self._compile(node.args[0])
        arguments, options = self._literals(node, 1)
        key = ast.dump(node)

        def run(scope: Scope) -> Any:
            value = inner(scope)
            if name == "C":
                if not isinstance(value, pd.Series):
                    value = pd.Series(np.broadcast_to(finite(value), len(scope.frame)))
                return Categories(value, *arguments, **options)
            x = finite(np.broadcast_to(as_numbers(value), len(scope.frame)))
            if key not in scope.learnt:
                scope.learnt[key] = TRANSFORMS[name](x, scope.counts, *arguments, **options)
            return scope.learnt[key](x)

        return run

    def _literals(self, call: ast.Call, skip: int = 0) -> tuple[list[Any], dict[str, Any]]:
        arguments = [self._literal(argument) for argument in call.args[skip:]]
        return arguments, {each.arg or "**": self._literal(each.value) for each in call.keywords}

    def _literal(self, node: ast.expr) -> Any:
        name = _dotted(node.func if isinstance(node, ast.Call) else node)
        try:
            if name in CONTRASTS:
                arguments, options = (
                    self._literals(node) if isinstance(node, ast.Call) else ((), {})
                )
                return CONTRASTS[name](*arguments, **options)
            return ast.literal_eval(node)
        except (TypeError, ValueError) as error:
            hint = "an option is a constant, a list of them, or a contrast such as contr.sum."
            raise self._refusal(node, hint) from error

    @staticmethod
    def _refusal(node: ast.expr, hint: str = "") -> InvalidModel:
        hint = (
            hint or "it can hold columns, constants, arithmetic, comparisons and known functions."
        )
        return InvalidModel(f"A formula cannot hold {quote(ast.unparse(node))}.\nHint: {hint}")


def _dotted(node: ast.expr) -> str:
    """`a.b.c` as text; empty for anything else."""
    if isinstance(node, ast.Attribute) and (owner := _dotted(node.value)):
        return f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _as_truth(value: Any) -> Array:
    numbers: Array = as_numbers(value)
    if not ((numbers == 0) | (numbers == 1)).all():
        raise ValueError("&, | and ~ join comparisons, each in its own brackets")
    return numbers


def _compare(compare: Callable[..., Any], *sides: Any) -> Any:
    texts = [isinstance(side, str) or _is_text(side) for side in sides]
    if not any(texts):
        return compare(*(finite(as_numbers(side)) for side in sides))
    for side, text in zip(sides, texts, strict=True):
        if not text and not any(_is_text(each) and _is_coded(each) for each in sides):
            name = getattr(side, "name", side)
            raise ValueError(f"it compares text with {quote(name)}, which is a number")
    return np.asarray(compare(*sides), bool)


def _is_text(side: Any) -> bool:
    """Whether this is a column that pandas, not arithmetic, has to compare."""
    return isinstance(side, pd.Series) and side.dtype.kind not in "biuf"


def _is_coded(column: "pd.Series[Any]") -> bool:
    values = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    return pd.api.types.infer_dtype(values) != "string"
