"""Wald tests, of terms and of linear constraints on the coefficients."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import chdtrc, fdtrc

from weightkinds.blocks import Array
from weightkinds.display import Readable, counted, figure, kind_of, quote, suggestion
from weightkinds.errors import InvalidModel, NotEstimable, TooLarge, Unsupported, WeightKindsError
from weightkinds.glm.formula.parsing import parse
from weightkinds.glm.inference.uncertainty import Uncertainty
from weightkinds.glm.model.model import Model

_SINGULAR = 1e-10  # The least eigenvalue of a correlation matrix that is more than rounding error.
_MOST_CELLS = 25_000_000


@dataclass(frozen=True, repr=False)
class HypothesisTest(Readable):
    """A `statistic` that is χ² on `df` degrees of freedom, or F if `df_resid` is finite.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> wk.fit(data, "dose").test("dose = 30")
    Wald chi-square 2.15029 on 1 df, p = 0.143
    """

    test: str
    statistic: float
    df: int
    df_resid: float
    p_value: float

    @classmethod
    def of(cls, test: str, chi2: float, df: int, df_resid: float = np.inf) -> "HypothesisTest":
        chi2 = max(float(chi2), 0.0)
        if df_resid == np.inf:
            return cls(test, chi2, df, df_resid, float(chdtrc(df, chi2)))
        return cls(test, chi2 / df, df, df_resid, float(fdtrc(df, df_resid, chi2 / df)))

    def __str__(self) -> str:
        name, df = f"{self.test} chi-square", f"{self.df:,}"
        if self.df_resid < np.inf:
            name, df = self.test, f"{df} and {self.df_resid:,}"
        return f"{name} {figure(self.statistic)} on {df} df, p = {self.p_value:.3g}"


def wald(uncertainty: Uncertainty, chi2: float, df: int) -> HypothesisTest:
    return HypothesisTest.of(
        "Wald" if uncertainty.df == np.inf else "Wald F", chi2, df, uncertainty.df
    )


def distance(uncertainty: Uncertainty, gradients: Array, values: Array) -> float:
    """v′V⁻¹v, for values with these independent gradients by the working coefficients."""
    if not uncertainty.df:
        raise Unsupported("The coefficients use up the design's degrees of freedom.")
    if not len(values):
        return 0.0
    # Orthogonal gradients, in units of errors, leave V singular only if the covariance is.
    errors = uncertainty.errors(lambda matrix: matrix.diagonal())
    sizes = np.where(errors > 0, errors, 1)
    axes, triangle = np.linalg.qr((gradients * sizes).T)
    gradients, values = axes.T / sizes, solve_triangular(triangle, values, trans="T")
    covariance = uncertainty.joint(gradients)
    if (covariance.diagonal() > 0).all():
        se = np.sqrt(covariance.diagonal())
        roots, vectors = np.linalg.eigh(covariance / se / se[:, None])
        if roots[0] > _SINGULAR and uncertainty.delta(vectors.T / se @ gradients).min() > 0:
            return float(((values / se @ vectors) ** 2 / roots).sum())
    raise Unsupported(
        f"The independent units do not show how {counted(len(values), 'value')} under test would "
        "vary: the covariance is singular, as when there are too few clusters, or an effect "
        "belongs to one cluster or one record."
    )


def test(model: Model, coef: Array, uncertainty: Uncertainty, hypothesis: Any) -> HypothesisTest:
    """Each row of `constraints` has a factor for every coefficient, and then a constant."""
    parts = list(hypothesis) if isinstance(hypothesis, list | tuple) else [hypothesis]
    if not parts or not all(isinstance(each, str) for each in parts):
        raise InvalidModel(
            f'A hypothesis is text, such as "a:b" or "x = 2 * z", or a list of such, not '
            f"{kind_of(hypothesis)}."
        )
    constraints = np.vstack([_constraints(model, text) for text in parts])
    if (np.count_nonzero(constraints, axis=0) > 1).any():
        constraints = _independent(constraints)
    gradients = model.change.score_to_working(constraints[:, :-1].T).T
    values = constraints @ np.append(coef, 1)
    return wald(uncertainty, distance(uncertainty, gradients, values), len(values))


def _constraints(model: Model, text: str) -> Array:
    if (columns := _columns_of_terms(model, text)) is None:
        return _equations(model, text)
    kept = np.flatnonzero(np.isin(model.kept, columns))
    places = np.flatnonzero(np.isin(model.coefficients.columns, kept))
    if not len(places):
        raise NotEstimable(f"{quote(text)} has no coefficient to test that is not aliased.")
    require_testable(len(places), model)
    return np.asarray(places[:, None] == np.arange(model.rank + 1), float)


def require_testable(constraints: int, model: Model) -> None:
    if constraints * model.rank > _MOST_CELLS:
        raise TooLarge(
            f"The test has {constraints:,} constraints on {model.rank:,} coefficients. The limit "
            f"for their product is {_MOST_CELLS:,}."
        )


def _columns_of_terms(model: Model, text: str) -> list[int] | None:
    """None unless the text is one term, with its factors in any order. g stands for C(g)."""
    encoding, asked = model.encoding, None
    if text.strip() in encoding.term_columns:
        return list(encoding.term_columns[text.strip()])
    with suppress(WeightKindsError):
        formula = parse(text, ())
        terms = [term for term in formula.terms if term]
        if len(terms) == 1 and not re.search("[-+*/~]", re.sub(r"\(.*\)|`.*`", "", text)):
            asked = {formula.factors[index].text for index in terms[0]}
    for term, span in zip(encoding.formula.terms, encoding.term_columns.values(), strict=True):
        factors = [encoding.factors[index] for index in term]
        if asked in (
            {f.expression.text for f in factors},
            {f.column or f.expression.text for f in factors},
        ):
            return list(span)
    return None


def _equations(model: Model, text: str) -> Array:
    """Names such as g[T.b] are no Python, so each gives way to one that is."""
    names = model.coefficients.names
    known = "|".join(map(re.escape, sorted(model.names, key=len, reverse=True)))
    places: dict[str, int] = {}

    def stand_in(match: re.Match[str]) -> str:
        if (name := match[1] or match[2]) not in names:
            raise NotEstimable(f"{quote(name)} is aliased, so it cannot be tested.")
        places[key := f"coefficient_{len(places)}_"] = names.index(name)
        return key

    def linear(node: ast.expr) -> Array:
        row = np.zeros(len(names) + 1)
        match node:
            case ast.Name(name) if name in places:
                row[places[name]] = 1
                return row
            case ast.Constant(int() | float() as number):
                row[-1] = number
                return row
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return -linear(operand) if isinstance(sign, ast.USub) else linear(operand)
            case ast.BinOp(left, operator, right):
                return _combined(linear(left), operator, linear(right))
        raise ValueError

    code = re.sub(rf"`({known})`|(?<![\w.])({known})(?![\w.])", stand_in, text)
    rows = []
    try:
        for equation in code.split(","):
            sides = [
                linear(ast.parse(s.strip(), mode="eval").body) for s in re.split("==?", equation)
            ]
            rows += [side - sides[-1] for side in sides[:-1]] or sides
        if not (np.isfinite(rows).all() and np.array(rows)[:, :-1].any(axis=1).all()):
            raise ValueError
    except WeightKindsError:
        raise
    except (ValueError, SyntaxError, OverflowError, RecursionError, MemoryError):
        hint = suggestion(text, [*model.encoding.term_columns, *names], "terms and coefficients")
        hint = 'Hint: write an equation as in "x = 2 * z + 1".' if places else hint
        raise InvalidModel(
            f"The hypothesis {quote(text)} is neither a term nor a linear equation in the "
            f"coefficients.\n{hint}"
        ) from None
    return np.array(rows)


def _combined(left: Array, operator: ast.operator, right: Array) -> Array:
    match operator:
        case ast.Add():
            return np.asarray(left + right)
        case ast.Sub():
            return np.asarray(left - right)
        case ast.Mult() if not left[:-1].any():
            return np.asarray(left[-1] * right)
        case ast.Mult() if not right[:-1].any():
            return np.asarray(left * right[-1])
        case ast.Div() if right[-1] and not right[:-1].any():
            return np.asarray(left / right[-1])
    raise ValueError


def _independent(constraints: Sequence[Array] | Array) -> Array:
    """Leave out each constraint that follows from earlier ones."""
    kept: list[Array] = []
    for row in constraints:
        trial = np.array([*kept, row / np.abs(row[:-1]).max()])
        if np.linalg.matrix_rank(trial[:, :-1]) > len(kept):
            kept = list(trial)
        elif np.linalg.matrix_rank(trial) > len(kept):
            raise InvalidModel("The constraints of the hypothesis contradict each other.")
    return np.array(kept)
