"""The functions that a formula can call: row-wise ones with their derivatives, and transforms."""

import ast
from collections.abc import Callable
from typing import Any

import numpy as np

from weightkinds.expressions.polynomials import Poly
from weightkinds.expressions.scaling import Scale, center
from weightkinds.expressions.splines import BSpline, CyclicSpline, NaturalSpline
from weightkinds.expressions.transform import Transform


class Function:
    """A row-wise function. `partials` has its derivative by each argument, or None for a step."""

    def __init__(self, apply: Callable[..., Any], *partials: Callable[..., Any] | None) -> None:
        self.apply = apply
        self.partials = partials


def _above(a: Any, b: Any) -> Any:
    """1 where a > b, and 0 where a < b. At the corner it is ½, the mean of the two slopes."""
    return (np.sign(a - b) + 1) / 2


def _where(condition: Any, yes: Any, no: Any) -> Any:
    return np.where(np.isnan(condition), np.nan, np.where(condition, yes, no))


ROW_WISE = {
    "log": Function(np.log, lambda x: 1 / x),
    "log2": Function(np.log2, lambda x: 1 / (x * np.log(2))),
    "log10": Function(np.log10, lambda x: 1 / (x * np.log(10))),
    "log1p": Function(np.log1p, lambda x: 1 / (1 + x)),
    "exp": Function(np.exp, np.exp),
    "exp2": Function(np.exp2, lambda x: np.exp2(x) * np.log(2)),
    "expm1": Function(np.expm1, np.exp),
    "sqrt": Function(np.sqrt, lambda x: 0.5 / np.sqrt(x)),
    "cbrt": Function(np.cbrt, lambda x: 1 / (3 * np.cbrt(x) ** 2)),
    "square": Function(np.square, lambda x: 2 * x),
    "abs": Function(np.abs, np.sign),
    "sign": Function(np.sign, None),
    "floor": Function(np.floor, None),
    "ceil": Function(np.ceil, None),
    "round": Function(np.round, None),
    "sin": Function(np.sin, np.cos),
    "cos": Function(np.cos, lambda x: -np.sin(x)),
    "tan": Function(np.tan, lambda x: 1 / np.cos(x) ** 2),
    "tanh": Function(np.tanh, lambda x: 1 / np.cosh(x) ** 2),
    "arcsin": Function(np.arcsin, lambda x: 1 / np.sqrt(1 - x * x)),
    "arccos": Function(np.arccos, lambda x: -1 / np.sqrt(1 - x * x)),
    "arctan": Function(np.arctan, lambda x: 1 / (1 + x * x)),
    "arcsinh": Function(np.arcsinh, lambda x: 1 / np.hypot(1, x)),
    "power": Function(
        np.power,
        lambda x, p: np.where(p == 0, 0, p * x ** (p - 1)),
        lambda x, p: np.where(x == 0, 0, x**p * np.log(x)),
    ),
    "minimum": Function(np.minimum, lambda a, b: _above(b, a), _above),
    "maximum": Function(np.maximum, _above, lambda a, b: _above(b, a)),
    "clip": Function(
        np.clip,
        lambda x, low, high: _above(x, low) * _above(high, np.maximum(x, low)),
        lambda x, low, high: _above(low, x) * _above(high, np.maximum(x, low)),
        lambda x, low, high: _above(np.maximum(x, low), high),
    ),
    "where": Function(_where, None, lambda c, a, b: c != 0, lambda c, a, b: c == 0),
}
ARITHMETIC: dict[type, Function] = {
    ast.Add: Function(np.add, lambda a, b: 1.0, lambda a, b: 1.0),
    ast.Sub: Function(np.subtract, lambda a, b: 1.0, lambda a, b: -1.0),
    ast.Mult: Function(np.multiply, lambda a, b: b, lambda a, b: a),
    ast.Div: Function(np.divide, lambda a, b: 1 / b, lambda a, b: -a / b / b),
    ast.FloorDiv: Function(np.floor_divide, None, None),
    ast.Mod: Function(np.mod, None, None),
    ast.Pow: ROW_WISE["power"],
    ast.USub: Function(np.negative, lambda x: -1.0),
    ast.UAdd: Function(np.positive, lambda x: 1.0),
}
TRANSFORMS: dict[str, Callable[..., Transform]] = {
    "center": center,
    "scale": Scale,
    "poly": Poly,
    "bs": BSpline,
    "cr": NaturalSpline,
    "cs": NaturalSpline,
    "cc": CyclicSpline,
}
