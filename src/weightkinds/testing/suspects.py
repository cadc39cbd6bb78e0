"""Name the likely mistake behind a wrong answer, by making each common one on purpose."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from weightkinds.batches import Held
from weightkinds.blocks import Array
from weightkinds.fitting import Likelihood, Problem
from weightkinds.model.batch import Patterns


def likely_mistake(problem: Problem, coef: Array) -> str:
    """What a maximum-likelihood fitter probably did, if it answered `problem` with `coef`."""
    for mistake, patterns in _mistaken_likelihoods(problem.batches.whole()):
        point = Likelihood(problem.model, Held(patterns)).evaluate(coef)
        if not point.singular and point.movement < 1e-4:
            return mistake
    point = problem.evaluate(coef)
    slopes = np.arange(len(coef)) != problem.intercept
    for pull in (coef, coef * slopes, np.sign(coef), np.sign(coef) * slopes):
        # At a penalised maximum, the score is what the penalty pulls against.
        lengths = np.linalg.norm(pull) * np.linalg.norm(point.score)
        if len(coef) > 2 and pull @ point.score > 0.999 * lengths > 0:
            return "It probably leaves a penalty on. Switch it off, or declare its estimator."
    if not point.singular and point.movement < 1:
        return "It probably stops early. Tighten its tolerance, or allow it more steps."
    return (
        "It probably stops early, fits another family or link, or returns the coefficients in "
        "another order than problem.terms."
    )


def _mistaken_likelihoods(patterns: Patterns) -> Iterator[tuple[str, Patterns]]:
    response = patterns.response
    for what, weight in (
        ("ignores problem.weight.", np.ones(len(response.y))),
        ("squares problem.weight. It multiplies the score, not the rows of X.", response.weight**2),
        ("takes the square root of problem.weight.", np.sqrt(response.weight)),
        ("takes problem.weight for a variance, and divides by it.", 1 / response.weight),
    ):
        if np.ptp(response.weight):
            yield (
                f"It probably {what}",
                replace(patterns, response=replace(response, weight=weight)),
            )
    if patterns.offset is not None:
        advice = "It probably drops problem.offset. Use it, or declare Support(offset=False)."
        yield advice, replace(patterns, offset=None)
