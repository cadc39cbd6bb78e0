"""Parse one factor of a formula, or a condition, into a tree of nodes.

Only a short list of Python's syntax is accepted, and nothing is run.
"""

import ast
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import e, inf, pi
from typing import Any, TypeVar

import numpy as np

from weightkinds.caching import cached_property
from weightkinds.display import counted, listing, printable, quote, suggestion
from weightkinds.errors import InvalidModel, WeightKindsError
from weightkinds.expressions import logic, nodes
from weightkinds.expressions.contrasts import CONTRASTS
from weightkinds.expressions.functions import ARITHMETIC, ROW_WISE, TRANSFORMS
from weightkinds.expressions.nodes import Categories, Column, Cut, Node, TransformCall
from weightkinds.expressions.values import UndefinedRows
from weightkinds.rules.violation import BadRows

T = TypeVar("T")

_WITH_OPTIONS = ("C", "cut", *TRANSFORMS)
_CONSTANTS = {"np.pi": pi, "np.e": e, "np.inf": inf}
_CONNECTIVES: dict[type, str] = {
    ast.BitAnd: "and",
    ast.And: "and",
    ast.BitOr: "or",
    ast.Or: "or",
    ast.Invert: "not",
    ast.Not: "not",
}
_COMPARISONS: dict[type, str] = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_MISSING = "in a condition, test for a missing value with is_missing(x)."
# What people who come from R, patsy or pandas write, and what to write here.
_ELSEWHERE = {
    "factor as.factor as.character as_factor": "write C(x) to take a column's values as levels.",
    "ordered as.ordered": "write C(x, contr.poly, levels=[...]).",
    "relevel fct_relevel": 'write C(x, contr.treatment("base")) to choose the reference level.',
    "ns rcs s": 'write cr(x, df=4, constraints="center") for a natural cubic spline.',
    "offset": "put the offset in a column, and pass its name as offset=. An exposure needs none.",
    "cbind": "the layout names the response, as in Binomial(successes, failures=...).",
    "weights": "the layout names the weights, as frequency=, precision= or sampling=.",
    "cluster": "pass the column's name as cluster=.",
    "strata": "pass the column's name as strata=.",
    "interaction": "write a:b.",
    "ifelse if_else": "write where(condition, a, b).",
    "pmin min": "write minimum(a, b) for the less of two values.",
    "pmax max": "write maximum(a, b) for the greater of two values.",
    "ln": "write log(x).",
    "as.numeric as.integer float int": "write I(x > 0) for a comparison as 0 and 1.",
    "standardize": "write scale(x).",
    "pd.cut pd.qcut qcut np.digitize findInterval": "write cut(x, [edges]).",
    "c": "write a list as [1, 2].",
    "isin": "write x in [1, 2].",
    "between": "write 1 <= x <= 2.",
    "isna isnull notna notnull isnan is_null is.na missing": _MISSING,
}
_HINTS = {name: hint for names, hint in _ELSEWHERE.items() for name in names.split()}
_STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_QUOTED = re.compile(rf"({_STRING})|`([^`]*)`")
_SIGNS = re.compile(rf"({_STRING}|`[^`]*`)|(&&?)|\|\|?")
_CALLS = re.compile(rf"{_STRING}|`[^`]*`|([\w.]+)\s*\(")


@dataclass(frozen=True)
class Expression:
    """A parsed expression. Its text is a column's name if `bare`, and otherwise Python syntax."""

    text: str
    bare: bool

    noun = "term"

    def __post_init__(self) -> None:
        with self.explained():
            self.columns  # noqa: B018 (reading the text refuses what is wrong with it)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.text, self.bare)

    @cached_property
    def root(self) -> Node:
        return Column(self.text) if self.bare else parse_tree(self.text)

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(n.name for n in self.root.walk() if isinstance(n, Column)))

    @cached_property
    def transform_calls(self) -> list[TransformCall]:
        """The transforms that have something to learn, inner ones first."""
        return [
            n for n in self.root.walk() if isinstance(n, TransformCall) and not n.unfitted.is_fitted
        ]

    @property
    def always_has_levels(self) -> bool:
        """Whether it is a factor whatever the data are. A bare column depends on its type."""
        return isinstance(self.root, Categories | Cut)

    @contextmanager
    def explained(self, rows: int = 0) -> Iterator[None]:
        """Turn what goes wrong in work on this expression into errors that name it."""
        try:
            with np.errstate(all="ignore"):
                yield
        except UndefinedRows as fault:
            if not self.columns:
                raise self._failure(f"it {fault.demand}") from None
            demand = f"{quote(self.text)} {fault.demand}"
            marks = np.broadcast_to(fault.marks, rows)
            raise BadRows(fault.rule, self.columns, demand, marks, fault.hint) from None
        except WeightKindsError:
            raise
        except (TypeError, ValueError, ArithmeticError, NotImplementedError) as error:
            raise self._failure(printable(error).rstrip(".")) from error

    def _failure(self, reason: str) -> InvalidModel:
        return InvalidModel(f"The {self.noun} {quote(self.text)} cannot be computed: {reason}.")


def parse_tree(text: str) -> Node:
    """The tree of an expression. A name in backticks is a column."""
    source = _QUOTED.sub(lambda match: match[1] or f"Q({match[2]!r})", text)
    return _node(ast.parse(source.strip(), mode="eval").body)


def with_logical_words(text: str) -> str:
    """`&` and `|` as `and` and `or`, which bind less tightly than a comparison."""
    return _SIGNS.sub(lambda match: match[1] or (" and " if match[2] else " or "), text)


def hint_for_other_language(text: str) -> str:
    """A hint line for the first function of another language that an unreadable text calls."""
    known = (_HINTS.get(name) for name in _CALLS.findall(text))
    return next((f"\nHint: {hint}" for hint in known if hint), "")


def _node(node: ast.expr) -> Node:
    match node:
        case ast.Constant(value=int() | float() | str() as value):
            return nodes.Constant(value)
        case ast.UnaryOp(ast.USub(), ast.Constant(value=int() | float() as number)):
            return nodes.Constant(-number)
        case ast.Name() | ast.Attribute() if name := _dotted(node):
            if name in _CONSTANTS:
                return nodes.Constant(_CONSTANTS[name])
            return Column(name)
        case ast.BinOp(left, op, right):
            return _operation(node, op, [left, right])
        case ast.UnaryOp(op, operand):
            return _operation(node, op, [operand])
        case ast.BoolOp(op, operands):
            return _operation(node, op, operands)
        case ast.Compare(left, ops, others):
            pairs = zip([left, *others], ops, others, strict=False)
            tests = tuple(_comparison(node, *pair) for pair in pairs)
            return _connective("and", *tests) if len(tests) > 1 else tests[0]
        case ast.Call() if name := _dotted(node.func):
            return _call(name, node)
        case ast.Constant(value=None):
            raise _refusal(node, _MISSING)
    raise _refusal(node)


def _operation(node: ast.expr, op: ast.AST, operands: list[ast.expr]) -> Node:
    if type(op) in ARITHMETIC:
        return nodes.Call(ARITHMETIC[type(op)], operands=tuple(map(_node, operands)))
    if type(op) not in _CONNECTIVES:
        raise _refusal(node, "write a power as x**2." if isinstance(op, ast.BitXor) else "")
    parts = tuple(map(_node, operands))
    # Python reads `a > 1 & b > 0` as `a > (1 & b) > 0`, which has a value if b is 0 or 1.
    if any(isinstance(part, nodes.Constant) and type(part.constant) is not bool for part in parts):
        raise ValueError(logic.NOT_COMPARISONS)
    return _connective(_CONNECTIVES[type(op)], *parts)


def _connective(word: str, *parts: Node) -> Node:
    return nodes.Test(word, operands=parts)


def _comparison(node: ast.expr, left: ast.expr, op: ast.AST, right: ast.expr) -> Node:
    if type(op) in _COMPARISONS:
        return nodes.Test(_COMPARISONS[type(op)], operands=(_node(left), _node(right)))
    if not isinstance(op, ast.In | ast.NotIn):
        raise _refusal(node, _MISSING)
    members = _literal(right) if isinstance(right, ast.List | ast.Tuple | ast.Set) else None
    if members is None or not all(isinstance(each, int | float | str) for each in members):
        raise _refusal(node, 'after "in" comes a list of numbers or texts, such as ["a", "b"].')
    test = nodes.Test("in", tuple(members), operands=(_node(left),))
    return test if isinstance(op, ast.In) else _connective("not", test)


def _call(name: str, node: ast.Call) -> Node:
    plain = name.removeprefix("np.").removeprefix("numpy.")
    if plain not in ROW_WISE and name not in ("I", "Q", "is_missing", *_WITH_OPTIONS):
        raise _unknown(name)
    if name in _WITH_OPTIONS:
        return _call_with_options(name, node)
    arity = len(ROW_WISE[plain].partials) if plain in ROW_WISE else 1
    if len(node.args) != arity or node.keywords:
        raise _refusal(node, f"{name} takes only {counted(arity, 'unnamed argument')}.")
    if name == "Q":
        return Column(str(_literal(node.args[0])))
    operands = tuple(map(_node, node.args))
    if name == "is_missing":
        return nodes.Test("is_missing", operands=operands)
    return operands[0] if name == "I" else nodes.Call(ROW_WISE[plain], operands=operands)


def _call_with_options(name: str, node: ast.Call) -> Node:
    """A call with one column, followed by constant options."""
    if not node.args:
        raise _refusal(node, f"{name} takes a column first.")
    operands = (_node(node.args[0]),)
    if name in TRANSFORMS:
        unfitted = _with_options(name, TRANSFORMS[name], node, 1)()
        return TransformCall(ast.dump(node), unfitted, operands=operands)
    build: Callable[..., Node] = Categories if name == "C" else Cut
    return _with_options(name, build, node, 1)(operands=operands)


def _with_options(name: str, build: Callable[..., T], call: ast.Call, skip: int) -> partial[T]:
    """`build`, with the constant options of a call that follow its first `skip` arguments.

    Keyword-only parameters are not options. They are left for the caller to pass.
    """
    arguments = [_literal(argument) for argument in call.args[skip:]]
    options = {each.arg or "**": _literal(each.value) for each in call.keywords}
    every = inspect.signature(build).parameters.values()
    public = inspect.Signature([each for each in every if each.kind is not each.KEYWORD_ONLY])
    try:
        public.bind(*arguments, **options)
    except TypeError as error:
        raise _refusal(call, f"the options of {name} are {listing(public.parameters)}.") from error
    return partial(build, *arguments, **options)


def _literal(node: ast.expr) -> Any:
    """The value of an option: a constant, a collection of constants, or a contrast."""
    match node:
        case ast.Constant(value):
            return value
        case ast.List(items) | ast.Set(items):
            return [_literal(item) for item in items]
        case ast.Tuple(items):
            return tuple(_literal(item) for item in items)
        case ast.Dict(keys, values) if None not in keys:
            return {_literal(k or node): _literal(v) for k, v in zip(keys, values, strict=True)}
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return -_literal(operand) if isinstance(sign, ast.USub) else +_literal(operand)
        case ast.Call(function) if (name := _dotted(function)) in CONTRASTS:
            return _with_options(name, CONTRASTS[name], node, 0)
        case ast.Call(function) if _dotted(function) in _HINTS:
            raise _unknown(_dotted(function))
    name = _dotted(node)
    if name in CONTRASTS:
        return partial(CONTRASTS[name])
    if name in ("inf", "Inf", *_CONSTANTS):
        return _CONSTANTS.get(name, inf)
    raise _refusal(
        node, "an option is a constant, a list of them, or a contrast such as contr.sum."
    )


def _unknown(name: str) -> InvalidModel:
    if hint := _HINTS.get(name) or _HINTS.get(name.rpartition(".")[2]):
        return InvalidModel(f"A formula cannot call {quote(name)}.\nHint: {hint}")
    known = ["I", "Q", *_WITH_OPTIONS, *(f"np.{each}" for each in ROW_WISE)]
    return InvalidModel(
        f"A formula cannot call {quote(name)}. It can only use functions that treat each "
        f"row alone, or that learn as from the expanded rows.\n"
        f"{suggestion(name, known, 'functions')}"
    )


def _refusal(node: ast.expr, hint: str = "") -> InvalidModel:
    hint = hint or "it can hold columns, constants, arithmetic, comparisons and known functions."
    return InvalidModel(f"A formula cannot hold {quote(ast.unparse(node))}.\nHint: {hint}")


def _dotted(node: ast.expr) -> str:
    """`a.b.c` as text; empty for anything else."""
    if isinstance(node, ast.Attribute) and (owner := _dotted(node.value)):
        return f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""
