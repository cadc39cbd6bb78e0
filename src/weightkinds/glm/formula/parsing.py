"""Parse a formula with formulaic, and work out which factors lose a level in each term.

formulaic is slow to import, and a stored encoding does not need it, so the functions import it.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import pandas as pd

from weightkinds.caching import cached_property
from weightkinds.display import printable, quote
from weightkinds.errors import InvalidModel, TooLarge, WeightKindsError
from weightkinds.expressions.expression import Expression, hint_for_other_language
from weightkinds.expressions.nodes import Column, Test

_MAX_FACTORS_IN_A_TERM = 8
_MAX_PRODUCTS = 100_000
_EVERY_COVARIATE = "\0"
_AS_ARITHMETIC = {"**": "x**2", "^": "x**2", "*": "a * b", ":": "a * b", "/": "a / b", "-": "a - b"}

# A product of factors, each with whether it is coded by contrasts and so loses a level.
Product: TypeAlias = tuple[tuple[int, bool], ...]


@dataclass(frozen=True)
class Formula:
    """`terms` holds, for each term, the indices of its factors. The intercept has none."""

    response: str | None
    factors: tuple[Expression, ...]
    terms: tuple[tuple[int, ...], ...]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for factor in self.factors for name in factor.columns))

    @property
    def tests(self) -> list[Test]:
        return [n for factor in self.factors for n in factor.root.walk() if isinstance(n, Test)]

    @cached_property
    def compared(self) -> list[str]:
        """The columns that a comparison reads directly."""
        return _column_operands(self.tests)

    @cached_property
    def ranked(self) -> list[str]:
        """The columns that are compared by their order."""
        return _column_operands([test for test in self.tests if test.compares_order])

    def name(self, term: Sequence[int]) -> str:
        return ":".join(self.factors[index].text for index in term) or "Intercept"


def _column_operands(tests: Sequence[Test]) -> list[str]:
    operands = (operand for test in tests for operand in test.operands)
    return sorted({operand.name for operand in operands if isinstance(operand, Column)})


def named_columns(text: str) -> tuple[list[str], bool]:
    """The columns that a formula names, and whether it also has a `.` for all the others."""
    formula = parse(text, (_EVERY_COVARIATE,))
    named = [name for name in formula.columns if name != _EVERY_COVARIATE]
    return named, _EVERY_COVARIATE in formula.columns


@lru_cache(maxsize=128)
def parse(text: str, covariates: tuple[str, ...]) -> Formula:
    """`.` stands for the `covariates`."""
    import formulaic
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    context = {"__formulaic_variables_available__": list(covariates)}
    try:
        tree = DefaultFormulaParser().get_ast(text, context=context)
        _count_terms(tree, len(covariates))
        parsed: Any = formulaic.Formula(text, _context=context)
        response = None
        if hasattr(parsed, "lhs") and hasattr(parsed, "rhs"):
            left = [str(factor.expr) for term in parsed.lhs for factor in term.factors]
            response, parsed = " + ".join(left), parsed.rhs
        if not isinstance(parsed, formulaic.SimpleFormula):
            raise InvalidModel(f"The formula {quote(text)} has several parts. Give it without |.")
        _refuse_arithmetic_operators(tree)
        return _collect(response, parsed)
    except WeightKindsError:
        raise
    except (
        FormulaicError,
        SyntaxError,
        ValueError,
        RecursionError,
        AttributeError,
        TypeError,
    ) as error:
        reason = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).partition("\n")[0].rstrip(".")
        problem = f"The formula {quote(text)} is not valid: {printable(reason)}."
        raise InvalidModel(problem + hint_for_other_language(text)) from error


def _collect(response: str | None, parsed: Any) -> Formula:
    places: dict[tuple[str, bool], int] = {}
    terms = []
    for term in parsed:
        indices = []
        for factor in term.factors:
            if factor.eval_method.value != "literal":
                key = (factor.expr, factor.eval_method.value == "lookup")
                indices.append(places.setdefault(key, len(places)))
            elif factor.expr != "1":
                raise InvalidModel(
                    f"The term {quote(term)} has a constant as a factor.\n"
                    "Hint: write arithmetic inside I(), as in I(2 * x)."
                )
        if len(indices) > _MAX_FACTORS_IN_A_TERM:
            raise TooLarge(
                f"The term {quote(term)} joins {len(indices)} factors. "
                f"The limit is {_MAX_FACTORS_IN_A_TERM}."
            )
        terms.append(tuple(indices))
    factors = tuple(Expression(*key) for key in places)
    formula = Formula(response, factors, tuple(terms))
    if any(test.operator == "is_missing" for test in formula.tests):
        raise InvalidModel(
            "A formula cannot call is_missing, since it sees no row with a missing value.\n"
            "Hint: fill the gaps in the table, and mark them in a column of their own."
        )
    return formula


def _operations(tree: Any) -> Iterator[Any]:
    waiting = [tree]
    while waiting:
        if hasattr(node := waiting.pop(), "operator"):
            yield node
            waiting += node.args


def _refuse_arithmetic_operators(tree: Any) -> None:
    """An operator that changes no term was meant as arithmetic, as in `x**2`, `x*x` or `a - b`."""
    for node in _operations(tree):
        symbol = node.operator.symbol
        if symbol not in _AS_ARITHMETIC or len(node.args) != 2:
            continue
        # What a dot stands for depends on the table, so the same formula may do more elsewhere.
        if any(not each.args for each in _operations(node)):
            continue
        left, right = (list(each.to_terms()) for each in node.args)
        if left and right and _changes_nothing(node, left, right):
            a, b = printable(left[-1]), printable(right[0])
            raise InvalidModel(
                f"In a formula, {quote(f'{a} {symbol} {b}')} changes nothing: {symbol} works on "
                f"terms, not on numbers.\nHint: write arithmetic inside I(), as in "
                f"I({_AS_ARITHMETIC[symbol]})."
            )


def _changes_nothing(node: Any, left: list[Any], right: list[Any]) -> bool:
    """Whether an operator, with these terms on its two sides, leaves the left ones as they are."""
    symbol = node.operator.symbol
    if symbol in ("**", "^"):
        return len(left) == 1
    if right == ["1"]:
        return False
    if left == ["1"]:
        return bool(symbol == "-")
    if symbol == "-":
        return not set(left) & set(right)
    return len(right) == 1 and set(node.to_terms()) == set(left)


def _count_terms(node: Any, covariates: int) -> float:
    """An upper bound on the number of terms, so that a huge formula is refused before expansion."""
    total = 0.0
    # A long sum leans to the left, so walking that side in a loop needs no deep recursion.
    while getattr(node, "operator", None) and node.operator.symbol in "+-~" and node.args:
        total += sum(_count_terms(each, covariates) for each in node.args[1:])
        node = node.args[0]
    if not hasattr(node, "operator"):
        return total + 1
    sizes = [_count_terms(each, covariates) for each in node.args] or [covariates]
    symbol = node.operator.symbol
    if symbol in ("**", "^"):
        power = str(getattr(node.args[1], "token", ""))
        size = max(sizes[0], 2) ** min(int(power), 30) if power.isdecimal() else sizes[0]
    elif symbol == ":":
        size = sizes[0] * sizes[-1]
    elif symbol == "*":
        size = sum(sizes) + sizes[0] * sizes[-1]
    else:
        size = sum(sizes)
    if total + size > _MAX_PRODUCTS:
        raise TooLarge(f"The formula multiplies out to more than {_MAX_PRODUCTS:,} products.")
    return float(total + size)


@lru_cache(maxsize=128)
def pieces(
    terms: tuple[tuple[int, ...], ...], categorical: tuple[bool, ...]
) -> list[list[Product]]:
    """Each term as the products that keep the design of full rank.

    That depends only on which factors are categorical, so formulaic is asked on a toy table.
    """
    if not any(categorical):
        return [[tuple((index, False) for index in term)] for term in terms]
    import formulaic
    from formulaic.parser.types import Factor, Term

    one = Factor("1", eval_method="literal")
    toy = pd.DataFrame(
        {
            f"f{index}": pd.Categorical(["a", "b"]) if coded else [1.0, 2.0]
            for index, coded in enumerate(categorical)
        }
    )
    formula = formulaic.SimpleFormula(
        [Term([Factor(f"f{i}", eval_method="lookup") for i in term] or [one]) for term in terms],
        _ordering="none",
    )
    structure: Any = formula.get_model_matrix(toy, output="numpy", context={}).model_spec.structure
    return [
        [
            tuple((int(each.factor.expr[1:]), each.reduced) for each in scoped.factors)
            for scoped in term.scoped_terms
        ]
        for term in structure
    ]
