"""Read a hypothesis as linear constraints on the coefficients.

A hypothesis is a term, such as "a:b", or equations, such as "x = 2 * z + 1". A constraint is a row
with a factor for each estimated coefficient and then a constant, whose sum is 0 if it holds.
"""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from weightkinds.blocks import Array
from weightkinds.display import kind_of, quote, suggestion
from weightkinds.errors import InvalidModel, NotEstimable, TooLarge, WeightKindsError
from weightkinds.glm.formula.parsing import parse
from weightkinds.glm.model.model import Model

_MAX_ENTRIES = 25_000_000  # 200 MB of constraints.
_NUMBER = re.compile(r"(?<![\w.])(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?(?![\w.])")
_SIGNED_OPERAND = re.compile(r"([-+*/])\s*([-+])")


def read_constraints(model: Model, hypothesis: Any) -> Array:
    """The independent constraints of a text, or of a list of texts."""
    texts = list(hypothesis) if isinstance(hypothesis, list | tuple) else [hypothesis]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise InvalidModel(
            f'A hypothesis is text, such as "a:b" or "x = 2 * z", or a list of such, not '
            f"{kind_of(hypothesis)}."
        )
    constraints = np.vstack([_constraints(model, text) for text in texts])
    for place in np.flatnonzero(constraints[:, :-1].any(axis=0)):
        if (name := model.coefficients.names[place]) in model.separated:
            raise NotEstimable(f"{quote(name)} is infinite by separation, so it cannot be tested.")
    if (np.count_nonzero(constraints, axis=0) > 1).any():
        return _independent(constraints)
    return constraints


def require_testable(constraints: int, model: Model) -> None:
    """Refuse a test whose matrix of constraints would be too large."""
    if constraints * model.rank > _MAX_ENTRIES:
        raise TooLarge(
            f"The test has {constraints:,} constraints on {model.rank:,} coefficients. The limit "
            f"for their product is {_MAX_ENTRIES:,}."
        )


def _constraints(model: Model, text: str) -> Array:
    if (columns := _columns_of_term(model, text)) is None:
        return _equations(model, text)
    kept = np.flatnonzero(np.isin(model.kept, columns))
    places = np.flatnonzero(np.isin(model.coefficients.columns, kept))
    if not len(places):
        raise NotEstimable(f"{quote(text)} has no coefficient to test that is not aliased.")
    require_testable(len(places), model)
    return np.asarray(places[:, None] == np.arange(model.rank + 1), float)


def _columns_of_term(model: Model, text: str) -> list[int] | None:
    """None unless the text is one term, with its factors in any order. g stands for C(g)."""
    encoding, asked = model.encoding, None
    if text.strip() in encoding.term_columns:
        return list(encoding.term_columns[text.strip()])
    outside_calls = re.sub(r"\(.*\)|`.*`", "", text)
    if re.search("[-+*/~]", outside_calls):
        return None
    with suppress(WeightKindsError):
        formula = parse(text, ())
        terms = [term for term in formula.terms if term]
        if len(terms) == 1:
            asked = {formula.factors[index].text for index in terms[0]}
    for term, span in zip(encoding.formula.terms, encoding.term_columns.values(), strict=True):
        factors = [encoding.factors[index] for index in term]
        as_written = {factor.expression.text for factor in factors}
        as_columns = {factor.column or factor.expression.text for factor in factors}
        if asked in (as_written, as_columns):
            return list(span)
    return None


def _equations(model: Model, text: str) -> Array:
    """The constraints of equations that are separated by commas. a = b = c is two equations."""
    names = model.coefficients.names
    simple_text, places = _with_simple_names(model, text)
    rows = []
    for equation in simple_text.split(","):
        sides = [_linear_form(side, list(places)) for side in re.split("==?", equation)]
        if len(sides) == 1:  # An expression alone is set equal to 0.
            rows.append(sides[0])
        else:
            rows += [side - sides[-1] for side in sides[:-1]]
    found = np.array(rows)
    if not (np.isfinite(found).all() and found[:, :-1].any(axis=1).all()):
        if places:
            hint = 'Hint: write an equation as in "x = 2 * z + 1".'
        else:
            hint = suggestion(
                text, [*model.encoding.term_columns, *names], "terms and coefficients"
            )
        raise InvalidModel(
            f"The hypothesis {quote(text)} is neither a term nor a linear equation in the "
            f"coefficients.\n{hint}"
        )
    constraints = np.zeros((len(rows), len(names) + 1))
    constraints[:, [*places.values(), len(names)]] = found
    return constraints


def _with_simple_names(model: Model, text: str) -> tuple[str, dict[str, int]]:
    """Replace names such as g[T.b], which a parser would split. Also give each one's position."""
    names = model.coefficients.names
    known = "|".join(map(re.escape, sorted(model.names, key=len, reverse=True)))
    places: dict[str, int] = {}

    def simple_name(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if name not in names:
            raise NotEstimable(f"{quote(name)} is aliased, so it cannot be tested.")
        simple = f"coefficient_{names.index(name)}_"
        places[simple] = names.index(name)
        return simple

    return re.sub(rf"`({known})`|(?<![\w.])({known})(?![\w.])", simple_name, text), places


def _linear_form(text: str, names: list[str]) -> Array:
    """The factor of each name, and then the constant. They are NaN if the text is not linear."""
    from formulaic.errors import FormulaicError
    from formulaic.utils.constraints import LinearConstraints

    # formulaic reads no exponents, and no sign directly after an operator.
    text = _NUMBER.sub(lambda number: np.format_float_positional(float(number[0]), trim="0"), text)
    while _SIGNED_OPERAND.search(text):
        text = _SIGNED_OPERAND.sub(_sign_as_factor, text)
    try:
        parsed = LinearConstraints.from_spec(text, variable_names=names)
        return np.append(parsed.constraint_matrix, -parsed.constraint_values.item())
    except (FormulaicError, ValueError, SyntaxError, LookupError, ArithmeticError, RuntimeError):
        return np.full(len(names) + 1, np.nan)


def _sign_as_factor(match: re.Match[str]) -> str:
    operator, sign = match.groups()
    factor = f"(0 {sign} 1)"
    return f"* {factor} {operator}" if operator in "*/" else f"{operator} {factor} *"


def _independent(constraints: Array) -> Array:
    """Leave out each constraint that follows from earlier ones."""
    kept: list[Array] = []
    for row in constraints:
        trial = np.array([*kept, row / np.abs(row[:-1]).max()])
        if np.linalg.matrix_rank(trial[:, :-1]) > len(kept):
            kept = list(trial)
        elif np.linalg.matrix_rank(trial) > len(kept):
            raise InvalidModel("The constraints of the hypothesis contradict each other.")
    return np.array(kept)
