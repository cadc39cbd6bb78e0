"""The functions that treat each row alone, with their derivatives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Function:
    """`partials` has the derivative by each argument, or None where the function jumps."""

    apply: Callable[..., Any]
    partials: tuple[Callable[..., Any] | None, ...]


def _above(a: Any, b: Any) -> Any:
    """1 where a > b, and 0 where a < b. At the corner it is ½, the mean of the two slopes."""
    return (np.sign(a - b) + 1) / 2


def _where(condition: Any, yes: Any, no: Any) -> Any:
    return np.where(np.isnan(condition), np.nan, np.where(condition, yes, no))


def _numpy(name: str, *partials: Callable[..., Any] | None) -> tuple[str, Function]:
    return name, Function(getattr(np, name), partials)


ROW_WISE = dict(
    [
        _numpy("log", lambda x: 1 / x),
        _numpy("log2", lambda x: 1 / (x * np.log(2))),
        _numpy("log10", lambda x: 1 / (x * np.log(10))),
        _numpy("log1p", lambda x: 1 / (1 + x)),
        _numpy("exp", np.exp),
        _numpy("exp2", lambda x: np.exp2(x) * np.log(2)),
        _numpy("expm1", np.exp),
        _numpy("sqrt", lambda x: 0.5 / np.sqrt(x)),
        _numpy("cbrt", lambda x: 1 / (3 * np.cbrt(x) ** 2)),
        _numpy("square", lambda x: 2 * x),
        _numpy("abs", np.sign),
        *(_numpy(name, None) for name in ("sign", "floor", "ceil", "round")),
        _numpy("sin", np.cos),
        _numpy("cos", lambda x: -np.sin(x)),
        _numpy("tan", lambda x: 1 / np.cos(x) ** 2),
        _numpy("tanh", lambda x: 1 / np.cosh(x) ** 2),
        _numpy("arcsin", lambda x: 1 / np.sqrt(1 - x * x)),
        _numpy("arccos", lambda x: -1 / np.sqrt(1 - x * x)),
        _numpy("arctan", lambda x: 1 / (1 + x * x)),
        _numpy("arcsinh", lambda x: 1 / np.hypot(1, x)),
        _numpy(
            "power",
            lambda x, p: np.where(p == 0, 0, p * x ** (p - 1)),
            lambda x, p: np.where(x == 0, 0, x**p * np.log(x)),
        ),
        _numpy("minimum", lambda a, b: _above(b, a), _above),
        _numpy("maximum", _above, lambda a, b: _above(b, a)),
        _numpy(
            "clip",
            lambda x, low, high: _above(x, low) * _above(high, np.maximum(x, low)),
            lambda x, low, high: _above(low, x) * _above(high, np.maximum(x, low)),
            lambda x, low, high: _above(np.maximum(x, low), high),
        ),
        ("where", Function(_where, (None, lambda c, a, b: c != 0, lambda c, a, b: c == 0))),
    ]
)

ARITHMETIC = dict(
    [
        _numpy("add", lambda a, b: 1.0, lambda a, b: 1.0),
        _numpy("subtract", lambda a, b: 1.0, lambda a, b: -1.0),
        _numpy("multiply", lambda a, b: b, lambda a, b: a),
        _numpy("divide", lambda a, b: 1 / b, lambda a, b: -a / b / b),
        _numpy("floor_divide", None, None),
        _numpy("mod", None, None),
        _numpy("negative", lambda x: -1.0),
        _numpy("positive", lambda x: 1.0),
    ]
)

FUNCTIONS = ROW_WISE | ARITHMETIC
