"""Multi-start Fisher scoring on a subsample, for a likelihood that can have several maxima.

Many starts iterate together on a dense design of bounded size. The few that end at a new and
promising point are then continued on all the rows. The starts are elemental fits, which go exactly
through a few random rows, as in robust regression (Rousseeuw and Leroy 1987).
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from weightkinds.blocks import Array, serial_blas
from weightkinds.errors import NotEstimable
from weightkinds.glm.fitting.newton import is_accepted, local_maximum, step_length
from weightkinds.glm.model.evaluation import Evaluation
from weightkinds.glm.model.likelihood import Likelihood

# These limits keep the search to a fraction of a second, whatever the size of the data.
_MAX_ROWS = 2000
_MAX_COLUMNS = 200
_MIN_STARTS = 4
_MAX_STARTS = 256
_MAX_CELLS = 400_000  # Starts times rows, for a narrow design.
_MAX_STEPS = 40
_MAX_CONTINUED = 3

_HIGHER_RTOL = 1e-11  # A maximum counts as higher only beyond ten times the rounding error.
_CONVERGED = 1e-4  # A change in η. It need only be small enough to tell maxima apart.
_SAME_MAXIMUM = 1e-2  # Ends whose η differ by less than this in every row are one maximum.
_UNDRAWN_WEIGHT = 1e-9  # It decides only the directions that the drawn rows leave open.
_RIDGE = 1e-12  # It keeps every system solvable, so that one singular start stops no other.
_TINY = 1e-300  # The least diagonal entry, so that scaling never divides by 0.


def higher_maximum(likelihood: Likelihood, known: Evaluation | None) -> Array | None:
    """The coefficients of the highest maximum found, or None if none is higher than `known`.

    Raises:
        NotEstimable: If the likelihood rises above every maximum as coefficients diverge.
    """
    candidates = islice(_candidates(likelihood, known), _MAX_CONTINUED)
    ends = [local_maximum(likelihood, start) for start in candidates]
    best = known
    for point, converged in ends:
        if point and converged and (best is None or _is_higher(point, best)):
            best = point
    if best and any(point and _diverges_above(point, best) for point, _ in ends):
        model = likelihood.model
        raise NotEstimable(
            f"Under the {model.link.name} link the {model.family.name} likelihood has a local "
            "maximum, but is highest where some means run to 0 or to infinity: a few rows outweigh "
            "the rest.\nHint: choose another link or family, or transform a skewed covariate."
        )
    return None if best is None or best is known else best.coef


def _diverges_above(point: Evaluation, maximum: Evaluation) -> bool:
    return _is_higher(point, maximum) and point.movement > 1


def _is_higher(point: Evaluation, other: Evaluation) -> bool:
    """Whether `point` is higher than `other`, and is not just nearer to the same maximum."""
    margin = _HIGHER_RTOL * abs(other.log_kernel)
    if not other.singular:
        # One more step from `other` would gain about half its squared decrement.
        margin += 4 * other.decrement**2
    return point.log_kernel > other.log_kernel + margin


def _candidates(likelihood: Likelihood, known: Evaluation | None) -> Iterator[Array]:
    """The distinct ends of the multi-start that may be higher than `known`, the highest first."""
    model = likelihood.model
    if model.family.predictors + model.family.constants > 1 or model.rank > _MAX_COLUMNS:
        yield likelihood.null_start()
        return
    if known is None:
        origin = model.coef_basis.to_working(likelihood.null_start())
    else:
        origin = known.working_coef
    with np.errstate(all="ignore"), serial_blas(_MAX_CELLS):
        search = _Multistart(likelihood)
        ends = search.run(origin)

    seen: list[Array] = []
    kernel_to_beat = -np.inf
    if known is not None:
        seen.append(search.X @ ends.coefs[0])
        kernel_to_beat = ends.kernels[0] + _HIGHER_RTOL * abs(ends.kernels[0])
    for index in np.argsort(-ends.kernels, kind="stable"):
        is_higher = ends.kernels[index] > kernel_to_beat
        # The lower of two maxima in a subsample may be the higher in all the rows.
        may_be_higher = ends.converged[index] and not search.has_all_rows
        if not (is_higher or may_be_higher):
            continue
        eta = search.X @ ends.coefs[index]
        if all(np.abs(eta - other).max() > _SAME_MAXIMUM * likelihood.unit for other in seen):
            seen.append(eta)
            yield model.coef_basis.to_original(ends.coefs[index])


class _Ends(NamedTuple):
    """Where each start ended. The first is the one that began at the origin."""

    coefs: Array
    kernels: Array
    converged: Array


class _Multistart:
    """Fisher scoring for many starts at once. Arrays have the starts on their first axis."""

    def __init__(self, likelihood: Likelihood) -> None:
        self._model = likelihood.model
        self._unit = likelihood.unit
        patterns = likelihood.sample_patterns or likelihood.batches.whole()
        self._patterns = patterns.thinned(_MAX_ROWS)
        self._offset = 0 if patterns.offset is None else self._patterns.offset
        self.has_all_rows = likelihood.sample_patterns is None and self._patterns is patterns
        self.X = self._patterns.working.matrix()

    def run(self, origin: Array) -> _Ends:
        """Iterate from every start. `origin` must give each row a possible mean."""
        starts = self._starts(origin)
        # The first step goes from the origin towards the start, as far as the means are possible.
        coefs = np.tile(origin, (len(starts), 1))
        steps = starts - origin
        kernels = np.full(len(starts), -np.inf)
        halvings = np.zeros(len(starts), int)
        active = np.arange(len(starts))
        for _ in range(_MAX_STEPS):
            trials = coefs[active] + step_length(halvings[active, None]) * steps[active]
            trial_kernels, scores, weights = self._evaluate(trials)
            accepted = is_accepted(trial_kernels, kernels[active])
            moved = active[accepted]
            coefs[moved] = trials[accepted]
            kernels[moved] = trial_kernels[accepted]
            steps[moved] = self._solve(weights[accepted], scores[accepted])
            # A rejected trial costs a whole iteration, so steps shorten fast and recover slowly.
            halvings[moved] = np.maximum(halvings[moved] - 1, 0)
            halvings[active[~accepted]] += 2

            movements = np.abs(steps[active] @ self.X.T).max(axis=1)
            active = active[(movements > _CONVERGED * self._unit) | np.isinf(kernels[active])]
            if not len(active):
                break
        return _Ends(coefs, kernels, converged=~np.isin(np.arange(len(starts)), active))

    def _starts(self, origin: Array) -> Array:
        """Least-squares fits of the linked response, each through a few random rows."""
        rows, columns = self.X.shape
        response = self._patterns.response
        affordable = _MAX_CELLS / rows / (1 + columns**2 / 30)
        count = int(np.clip(affordable, _MIN_STARTS, _MAX_STARTS))
        eta = self._model.initial_eta(response)

        # The rows with the largest Gumbel keys are a weighted sample without replacement. Two
        # starts in three favour heavy rows, because a maximum is often a close fit to those.
        log_weights = np.log(self._model.weights(eta, response))
        preference = np.outer(np.resize([0, 0.5, 1], count), log_weights)
        keys = preference + 2 * np.random.default_rng(0).gumbel(size=(count, rows))
        lowest_drawn = np.sort(keys, axis=1)[:, [-min(columns, rows)]]
        weights = np.where(keys >= lowest_drawn, 1, _UNDRAWN_WEIGHT)
        # Every fourth start uses all the rows, with very uneven weights.
        weights[3::4] = np.exp(keys - keys.max(axis=1, keepdims=True))[3::4]

        residuals = eta[0] - self._offset - self.X @ origin
        starts = origin + self._solve(weights, weights * residuals)
        starts[0] = origin
        return np.asarray(starts)

    def _evaluate(self, coefs: Array) -> tuple[Array, Array, Array]:
        """Each start's log-likelihood, and its score and information in each row."""
        eta = coefs @ self.X.T + self._offset
        response = self._patterns.response[np.tile(np.arange(len(self.X)), len(coefs))]
        local = self._model.local(eta.reshape(1, -1), response)
        kernel, score, weight = (response.counted(each).reshape(eta.shape) for each in local)
        possible = np.isfinite(score + weight).all(axis=1)
        return np.where(possible, kernel.sum(axis=1), np.nan), score, weight

    def _solve(self, weights: Array, values: Array) -> Array:
        """(X′WX)⁻¹ X′ values for each start, with X′WX scaled to a unit diagonal."""
        grams = (self.X.T * weights[:, None]) @ self.X
        diagonal = np.arange(self.X.shape[1])
        norms = np.sqrt(grams[:, diagonal, diagonal].clip(_TINY))[..., None]
        grams = grams / norms / norms.mT
        grams[:, diagonal, diagonal] = 1 + _RIDGE
        solved = np.linalg.solve(np.nan_to_num(grams), (values @ self.X)[..., None] / norms)
        return np.asarray(solved / norms)[..., 0]
