"""The search for the highest maximum of a likelihood that can have several.

Scouts set out from many starts and climb together, on a dense design of a bounded size. The few
that end somewhere new are then followed on all the rows.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from weightkinds.blocks import Array, serial_blas
from weightkinds.errors import NotEstimable
from weightkinds.glm.fitting.newton import local_maximum
from weightkinds.glm.model.evaluation import Evaluation
from weightkinds.glm.model.likelihood import Likelihood

_MOST_ROWS, _MOST_COLUMNS = 2000, 200
_MOST_SCOUTS, _FEWEST_SCOUTS = 256, 4
_WORK = 400_000  # Scouts times rows, where the design is narrow.
_SCOUTS_STEPS = 40
_MOST_FOLLOWED = 3


def higher_maximum(likelihood: Likelihood, known: Evaluation | None) -> Array | None:
    """The best maximum that can be found, if it is higher than the one that is known."""
    best = known
    leads = islice(_leads(likelihood, known), _MOST_FOLLOWED)
    ends = [local_maximum(likelihood, start) for start in leads]
    for point, arrived in ends:
        if point and arrived and (best is None or _beats(point, best)):
            best = point
    if best and any(point and _runs_away(point, best) for point, _ in ends):
        model = likelihood.model
        raise NotEstimable(
            f"Under the {model.link.name} link the {model.family.name} likelihood has a lower top, "
            "but is highest where some means run to 0 or to infinity: a few rows outweigh the "
            "rest.\nHint: choose another link or family, or transform a skewed covariate."
        )
    return None if best is None or best is known else best.coef


def _runs_away(point: Evaluation, top: Evaluation) -> bool:
    return _beats(point, top) and point.movement > 1


def _beats(point: Evaluation, other: Evaluation) -> bool:
    """Higher, and not merely nearer to the same top."""
    noise = 1e-11 * abs(other.log_kernel) + (0 if other.singular else 4 * other.decrement**2)
    return point.log_kernel > other.log_kernel + noise


def _leads(likelihood: Likelihood, known: Evaluation | None) -> Iterator[Array]:
    """Where the scouts that promise most ended, the highest first."""
    model = likelihood.model
    if model.family.predictors + model.family.constants > 1 or model.rank > _MOST_COLUMNS:
        yield likelihood.null_start()
        return
    base = (
        model.coef_basis.to_working(likelihood.null_start())
        if known is None
        else known.working_coef
    )
    with np.errstate(all="ignore"), serial_blas(_WORK):
        scouts = _Scouts(likelihood)
        coefs, kernels, arrived = scouts.climb(base)
    tops = [] if known is None else [scouts.X @ coefs[0]]
    floor = -np.inf if known is None else kernels[0] + 1e-11 * abs(kernels[0])
    for scout in np.argsort(-kernels, kind="stable"):
        eta = scouts.X @ coefs[scout]
        # The lower of two maxima in a sample may be the higher in all the rows.
        promising = kernels[scout] > floor or (arrived[scout] and not scouts.see_all)
        if promising and all(np.abs(eta - top).max() > 1e-2 * likelihood.unit for top in tops):
            tops.append(eta)
            yield model.coef_basis.to_original(coefs[scout])


class _Scouts:
    def __init__(self, likelihood: Likelihood) -> None:
        self._model, self._unit = likelihood.model, likelihood.unit
        patterns = likelihood.sample_patterns or likelihood.batches.whole()
        self._patterns = patterns.thinned(_MOST_ROWS)
        self.see_all = likelihood.sample_patterns is None and self._patterns is patterns
        self.X = self._patterns.working.matrix()
        self._offset = 0 if patterns.offset is None else self._patterns.offset

    def climb(self, base: Array) -> tuple[Array, Array, Array]:
        """Each scout's coefficients and kernel, and whether it arrived. The first is at `base`."""
        starts = self._starts(base)
        # Each steps out from the base, as far towards its start as the means stay possible.
        coefs, steps = np.tile(base, (len(starts), 1)), starts - base
        kernels, lengths = np.full(len(starts), -np.inf), np.ones(len(starts))
        going = np.arange(len(starts))
        for _ in range(_SCOUTS_STEPS):
            trials = coefs[going] + lengths[going, None] * steps[going]
            found, scores, weights = self._at(trials)
            better = found >= np.maximum(kernels[going], -np.finfo(float).max)
            moved = going[better]
            coefs[moved], kernels[moved] = trials[better], found[better]
            steps[moved] = self._solve(weights[better], scores[better])
            lengths[going] *= np.where(better, 2, 0.25)
            lengths = lengths.clip(max=1)
            moves = np.abs(steps[going] @ self.X.T).max(axis=1)
            if not len(going := going[(moves > 1e-4 * self._unit) | np.isinf(kernels[going])]):
                break
        return coefs, kernels, ~np.isin(np.arange(len(starts)), going)

    def _starts(self, base: Array) -> Array:
        """Fits of the linked response through a few rows each, or with very uneven weights."""
        (rows, columns), response = self.X.shape, self._patterns.response
        count = int(np.clip(_WORK / rows / (1 + columns**2 / 30), _FEWEST_SCOUTS, _MOST_SCOUTS))
        eta = self._model.initial_eta(response)
        # Some scouts favour the rows that weigh most, for a maximum is often a close fit to those.
        favour = np.outer(np.resize([0, 0.5, 1], count), np.log(self._model.weights(eta, response)))
        lots = favour + 2 * np.random.default_rng(0).gumbel(size=(count, rows))
        drawn = lots >= np.sort(lots, axis=1)[:, [-min(columns, rows)]]
        weights = np.where(drawn, 1, 1e-9)
        weights[3::4] = np.exp(lots - lots.max(axis=1, keepdims=True))[3::4]
        starts = base + self._solve(weights, weights * (eta[0] - self._offset - self.X @ base))
        starts[0] = base
        return np.asarray(starts)

    def _at(self, coefs: Array) -> tuple[Array, Array, Array]:
        """Each scout's kernel, and each row's score and information there."""
        eta = coefs @ self.X.T + self._offset
        response = self._patterns.response[np.tile(np.arange(len(self.X)), len(coefs))]
        local = self._model.local(eta.reshape(1, -1), response)
        kernel, score, weight = (response.counted(each).reshape(eta.shape) for each in local)
        sound = np.isfinite(score + weight).all(axis=1)
        return np.where(sound, kernel.sum(axis=1), np.nan), score, weight

    def _solve(self, weights: Array, values: Array) -> Array:
        """(X'WX)⁻¹ X' values for each scout. The ridge holds what these rows do not determine."""
        grams = (self.X.T * weights[:, None]) @ self.X
        diagonal = np.arange(self.X.shape[1])
        sizes = np.sqrt(grams[:, diagonal, diagonal].clip(1e-300))[..., None]
        grams = grams / sizes / sizes.mT
        grams[:, diagonal, diagonal] = 1 + 1e-12
        solved = np.linalg.solve(np.nan_to_num(grams), (values @ self.X)[..., None] / sizes)
        return np.asarray(solved / sizes)[..., 0]
