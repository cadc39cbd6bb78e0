"""Estimate a family's extra parameters, such as theta, by joint maximum likelihood.

The log-likelihood ℓ(β, θ) is maximised over the coefficients β and the parameters θ together
(Lawless 1987 does so for the negative binomial):

1. Fit β with θ at its first starting value.
2. With that β, search a grid of starting values for the best θ.
3. From there, take Newton steps in β and θ. `JointFamily` gives the derivatives.
4. Compare the result with the simpler family at each limit of θ, such as the Poisson at θ = ∞.

Large data do these steps on a subsample, and then only step 3 on all the rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice, product

import numpy as np

from weightkinds.blocks import Array
from weightkinds.display import figure, listing
from weightkinds.engines.batches import add
from weightkinds.errors import NotEstimable
from weightkinds.families import Family
from weightkinds.families.joint import JointFamily
from weightkinds.glm.fitting.newton import KERNEL_RTOL, maximise, newton_steps
from weightkinds.glm.model.batch import Patterns
from weightkinds.glm.model.evaluation import Evaluation
from weightkinds.glm.model.likelihood import Likelihood
from weightkinds.glm.model.model import Model

_MAX_STEPS = 60  # A run towards a limit gains about one unit per step, and stops well before this.
_NOISE = 1e-5  # Finite differences keep about ten digits, and a flat maximum loses more.
_LAST_MOVEMENT = 1e-6  # After so short a Newton step, the error is about its square.
_DIVERGED = 8.0  # A parameter this far beyond its starts, on the log or logit scale, is diverging.
_GRID_POINTS = 20  # For a search along the whole range of one parameter.
_CLEARLY_HIGHER = 10.0  # A gain in a subsample's log-likelihood that chance does not give.
_EXACT_RTOL = 1e-12  # A residual this small, beside its response, is rounding error.
_UNCONVERGED_PENALTY = 1000  # In rounding errors: enough to break a tie, and no more.


@dataclass(frozen=True)
class JointMaximum:
    """The result of maximising over the coefficients and the free parameters together.

    Attributes:
        joint: The family in which those parameters count as coefficients.
        point: The last iterate.
        converged: Whether that is a maximum.
    """

    joint: JointFamily
    point: Evaluation
    converged: bool

    @property
    def family(self) -> Family:
        """The family, at the estimates of its parameters."""
        family, _ = self.joint.member(self.joint_coef[len(self.coef) :])
        return family

    @property
    def joint_coef(self) -> Array:
        """The coefficients, followed by the parameters on their unbounded scale."""
        # The last step is too short to need a line search.
        return self.point.coef + self.point.step if self.converged else self.point.coef

    @property
    def coef(self) -> Array:
        """The coefficients alone."""
        return self.joint_coef[: len(self.point.coef) - self.joint.added]


def estimate_parameters(
    likelihood: Likelihood, family: Family, start: Array | None, if_slow: Callable[[], None]
) -> JointMaximum:
    """Estimate the family's free parameters, together with the coefficients.

    Args:
        likelihood: The rows and the columns. Its own family is ignored.
        family: The family, with some parameters still free.
        start: The coefficients to start from.
        if_slow: Called if the first fit converges slowly, as in `maximise`.

    Raises:
        NotEstimable: If the likelihood has no maximum in those parameters.
    """
    best = None
    if start is None and likelihood.sample is not None:
        best = _from_subsample(likelihood, likelihood.sample, family)
    if best is None:
        best = _highest_maximum(likelihood, family, start, if_slow)
    if best is not None and best.converged:
        return best
    problem = f"The likelihood of the {family.name} family has no maximum in {listing(family.free)}"
    if best is not None and best.family.parameters:
        values = [f"{name} = {figure(value)}" for name, value in best.family.parameters.items()]
        problem += f": it was still rising at {', '.join(values)}"
    raise NotEstimable(f"{problem}.\n{_hint(family)}")


def _hint(family: Family) -> str:
    given = f"wk.families.{type(family).__name__}({family.free[0]}=...)"
    return f"Hint: give a value, as in family={given}, or choose another family."


def _highest_maximum(
    likelihood: Likelihood,
    family: Family,
    start: Array | None,
    if_slow: Callable[[], None] | None = None,
) -> JointMaximum | None:
    """The four steps in the module's description."""
    joint = JointFamily(family)
    provisional = likelihood.with_family(family.provisional())
    coef = maximise(provisional, start, if_slow)[-1]

    dispersion = 1.0 if family.discrete else _pearson_dispersion(provisional, family, coef)
    grid = _starting_positions(joint, dispersion)
    best_on_grid = int(_search_grid(provisional, joint, coef, grid).argmax())

    # The family's main start is tried too, because the best on the grid may lie on a plateau.
    starts = [0] if best_on_grid == 0 else [best_on_grid, 0]
    results = [_joint_newton(likelihood, joint, np.append(coef, grid[k]), grid) for k in starts]
    best = max((each for each in results if each is not None), key=_log_likelihood, default=None)

    for limit in _limiting_families(family):
        if limit.positive and likelihood.batches.fold(_has_zeros, any):
            continue
        simpler = _highest_maximum(likelihood, limit, coef)
        if simpler is None:
            continue
        if best is None or _log_likelihood(simpler) >= _log_likelihood(best) - _rounding(best):
            best = simpler
    return best


def _from_subsample(
    likelihood: Likelihood, sample: Likelihood, family: Family
) -> JointMaximum | None:
    """Start from the subsample's maximum. None if that fails, and the full search is needed."""
    try:
        rough = _highest_maximum(sample, family, None)
        if rough is None or not rough.converged:
            return None
        # Newton steps towards a limit take dozens of passes. Starting at the limit takes a few.
        if family.discrete and len(family.free) == 1:
            for limit in _limiting_families(family):
                simpler = _highest_maximum(sample, limit, rough.coef)
                if simpler and _log_likelihood(rough) - _log_likelihood(simpler) < _CLEARLY_HIGHER:
                    on_all_rows = _highest_maximum(likelihood, limit, simpler.coef)
                    return _from_limit(likelihood, family, on_all_rows)
    except NotEstimable:
        return None
    if rough.joint.family != family:
        return None
    found = _joint_newton(likelihood, rough.joint, rough.point.coef)
    return found if found and found.converged else None


def _from_limit(
    likelihood: Likelihood, family: Family, simpler: JointMaximum | None
) -> JointMaximum | None:
    """The `simpler` fit, unless its coefficients do better at some value of the parameter."""
    if simpler is None or not simpler.converged:
        return None
    joint = JointFamily(family)
    starts = _starting_positions(joint, dispersion=1.0)
    grid = np.linspace(starts.min() - _DIVERGED, starts.max() + _DIVERGED, _GRID_POINTS)[:, None]
    values = _search_grid(likelihood, joint, simpler.coef, grid)
    if values.max() <= _log_likelihood(simpler) + _rounding(simpler):
        return simpler
    found = _joint_newton(likelihood, joint, np.append(simpler.coef, grid[values.argmax()]))
    return found if found and found.converged else None


def _joint_newton(
    likelihood: Likelihood, joint: JointFamily, start: Array, grid: Array | None = None
) -> JointMaximum | None:
    """Take Newton steps until they converge, or a parameter diverges from the grid or the start.

    Returns None if the likelihood is 0 at the start.
    """
    first, free = len(start) - joint.added, len(joint.family.free)
    parameters = slice(first, first + free)
    usual = start[None, parameters] if grid is None else grid[:, :free]
    result = None
    steps = newton_steps(
        likelihood.with_family(joint), start, observed=True, rounding_movement=_NOISE
    )
    for point, converged in islice(steps, _MAX_STEPS):
        result = JointMaximum(joint, point, converged or point.movement < _LAST_MOVEMENT)
        position = point.coef[parameters]
        beyond = np.maximum(usual.min(axis=0) - position, position - usual.max(axis=0))
        if result.converged or (beyond > _DIVERGED).any():
            break
    return result


def _starting_positions(joint: JointFamily, dispersion: float) -> Array:
    """Every combination of the free parameters' starting values, one per row."""
    starts = [joint.family.extra[name].starts for name in joint.family.free]
    with np.errstate(all="ignore"):
        return np.array([joint.position(values, dispersion) for values in product(*starts)])


def _limiting_families(family: Family) -> list[Family]:
    """The simpler families that it becomes at the limit of one free parameter."""
    limits = {name: family.extra[name].limit for name in family.free}
    return [family.at(**{name: limit}) for name, limit in limits.items() if limit is not None]


def _log_likelihood(result: JointMaximum) -> float:
    """The value to compare. Of two runs that reach one maximum, that which converged wins."""
    penalty = 0 if result.converged else _UNCONVERGED_PENALTY * _rounding(result)
    return result.point.log_kernel - penalty


def _rounding(result: JointMaximum) -> float:
    return KERNEL_RTOL * abs(result.point.log_kernel)


def _has_zeros(patterns: Patterns) -> bool:
    return bool((patterns.response.y <= 0).any())


def _pearson_dispersion(likelihood: Likelihood, family: Family, coef: Array) -> float:
    """A starting value for the dispersion."""
    model = likelihood.model
    work = partial(_pearson_sums, model, model.coef_basis.to_working(coef))
    pearson, records, inexact_rows = likelihood.batches.fold(work, add)
    if not inexact_rows:
        raise NotEstimable(
            f"The model goes through every value, so nothing shows {listing(family.free)}.\n"
            + _hint(family)
        )
    return float(pearson / records)


def _pearson_sums(model: Model, working_coef: Array, patterns: Patterns) -> tuple[float, ...]:
    """Pearson's statistic, the number of records, and the number of rows not fitted exactly."""
    response = patterns.response
    eta = model.eta(patterns.working, patterns.offset, working_coef)
    squares = model.apply(model.family.pearson, eta, response)
    exact = np.isclose(model.mean(eta), response.y, rtol=_EXACT_RTOL, atol=0)
    records = response.counted(np.ones(len(response))).sum()
    return response.counted(squares).sum(), records, int(np.count_nonzero(~exact))


def _search_grid(likelihood: Likelihood, joint: JointFamily, coef: Array, grid: Array) -> Array:
    """The log-likelihood at each position of the grid, for fixed coefficients, in one pass."""
    model = likelihood.model
    work = partial(_grid_sums, model, model.coef_basis.to_working(coef), joint, grid)
    return np.asarray(np.nan_to_num(likelihood.batches.fold(work, add), nan=-np.inf))


def _grid_sums(
    model: Model, working_coef: Array, joint: JointFamily, grid: Array, patterns: Patterns
) -> Array:
    response = patterns.response
    eta = model.eta(patterns.working, patterns.offset, working_coef)
    sums = []
    with np.errstate(all="ignore"):
        for position in grid:
            family, dispersion = joint.member(position)
            densities = model.apply(family.log_density, eta, response, dispersion)
            sums.append(response.counted(densities).sum())
    return np.array(sums)
