"""Name the likely mistake behind a wrong answer, by making each common one on purpose."""

from collections.abc import Iterator

import numpy as np

from weightkinds.blocks import Array
from weightkinds.families import Family, Response
from weightkinds.glm.fitting import Problem

DROPS_OFFSET = "It probably drops problem.offset. Use it, or declare Support(offset=False)."
# Two vectors count as parallel above this cosine. Chance seldom gives it in three dimensions.
_PARALLEL_COSINE = 0.999
# As a share of the largest η. A fitter that converged on other weights leaves a smaller step.
_NEGLIGIBLE_STEP = 1e-4


def likely_mistake(problem: Problem, family: Family, coef: Array) -> str:
    """What a maximum-likelihood fitter probably did, if it answered `problem` with `coef`."""
    if problem.y.ndim == 1:
        for mistake, weight, copies, offset in _mistakes(problem, family.pools):
            if _is_maximum(problem, family, problem.times(coef) + offset, weight, copies):
                return mistake
    point = problem.evaluate(coef)
    slopes = np.arange(len(coef)) != problem.intercept
    # At a penalised maximum, the score is parallel to the gradient of the penalty. These are the
    # gradients of ridge and the lasso, with and without the intercept.
    for gradient in (coef, coef * slopes, np.sign(coef), np.sign(coef) * slopes):
        lengths = np.linalg.norm(gradient) * np.linalg.norm(point.score)
        if len(coef) > 2 and gradient @ point.score > _PARALLEL_COSINE * lengths > 0:
            return "It probably leaves a penalty on. Switch it off, or declare its estimator."
    if not point.singular and point.movement < 1:
        return "It probably stops early. Tighten its tolerance, or allow it more steps."
    return (
        "It probably stops early, fits another family or link, or returns the coefficients in "
        "another order than problem.terms."
    )


def _mistakes(problem: Problem, pools: bool) -> Iterator[tuple[str, Array, Array, Array]]:
    """Each common mistake, with the record weights, copies and offset that it would lead to."""
    weight, each, ones = problem.weight, problem.record_weight, np.ones(len(problem.y))
    misread = {
        "ignores problem.weight.": ones,
        "squares problem.weight. It multiplies the score, not the rows of X.": weight**2,
        "takes the square root of problem.weight.": np.sqrt(weight),
        "takes problem.weight for a variance, and divides by it.": 1 / weight,
    }
    if np.ptp(weight):
        for what, wrong in misread.items():
            yield f"It probably {what}", wrong, ones, problem.offset
    if np.ptp(problem.copies):
        yield "It probably ignores problem.copies.", each, ones, problem.offset
    if not pools:
        advice = (
            "It probably uses problem.weight, but in this family copies do not add up to one "
            "larger record. Use problem.record_weight and problem.copies."
        )
        yield advice, weight, ones, problem.offset
        yield advice, ones, weight, problem.offset
    if problem.offset.any():
        yield DROPS_OFFSET, each, problem.copies, np.zeros_like(ones)


def _is_maximum(problem: Problem, family: Family, eta: Array, weight: Array, copies: Array) -> bool:
    """Whether a scoring step under these weights would leave η where it is."""
    response = Response(problem.y, weight, 1 - problem.y)
    with np.errstate(all="ignore"):
        _, score, information = family.local(family.link(problem.link), eta, response)
        root, working = np.sqrt(copies * information), score / information
    if not np.isfinite(root * working).all():
        return False
    step = np.linalg.lstsq(problem.X * root[:, None], root * working)[0]
    return bool(np.abs(problem.times(step)).max() < _NEGLIGIBLE_STEP * np.abs(eta).max())
