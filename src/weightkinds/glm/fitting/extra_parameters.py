"""The extra parameters of a family, by maximum likelihood."""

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
from weightkinds.glm.fitting.newton import maximise, newton_steps
from weightkinds.glm.model.batch import Patterns
from weightkinds.glm.model.evaluation import Evaluation
from weightkinds.glm.model.likelihood import Likelihood
from weightkinds.glm.model.model import Model

_MOST_STEPS = 60
_NOISE = 1e-5  # Derivatives by differences keep about ten digits, and a flat top loses more.
_LAST_STEP = 1e-6  # After so short a step of Newton's, about its square is left.
_BEYOND_THE_STARTS = 8.0  # On the unbounded scale. A climb that goes further is running away.
_POSITIONS_SCANNED = 20
_CLEARLY_HIGHER = 10.0  # In log-likelihood.


@dataclass(frozen=True)
class JointMaximum:
    """A top of the joint likelihood; or, unless it `arrived`, where a climb left off."""

    joint: JointFamily
    point: Evaluation
    arrived: bool

    @property
    def family(self) -> Family:
        return self.joint.member(self.joint_coef[len(self.coef) :])[0]

    @property
    def joint_coef(self) -> Array:
        """The coefficients and the added constants. The last step is too short to need a check."""
        return np.asarray(self.point.coef + self.arrived * self.point.step)

    @property
    def coef(self) -> Array:
        return self.joint_coef[: len(self.joint_coef) - self.joint.added]

    top = property(lambda self: self.joint_coef)  # ALIAS


def estimate_parameters(
    likelihood: Likelihood, family: Family, start: Array | None, if_slow: Callable[[], None]
) -> JointMaximum:
    """The family's free parameters, and the coefficients that go with them."""
    best = None
    if start is None and likelihood.sample is not None:
        best = _from_sample(likelihood, likelihood.sample, family)
    best = best or _best(likelihood, family, start, if_slow)
    if best is None or not best.arrived:
        near = best.family.parameters if best else {}
        where = ", ".join(f"{name} = {figure(value)}" for name, value in near.items())
        raise NotEstimable(
            f"The likelihood of the {family.name} family has no maximum in {listing(family.free)}"
            f"{f': it was still rising at {where}' if where else ''}.\n" + _hint(family)
        )
    return best


def _hint(family: Family) -> str:
    given = f"wk.families.{type(family).__name__}({family.free[0]}=...)"
    return f"Hint: give a value, as in family={given}, or choose another family."


def _from_sample(likelihood: Likelihood, sample: Likelihood, family: Family) -> JointMaximum | None:
    """Where a sample has its top, that of all the rows is near."""
    try:
        rough = _best(sample, family, None)
        if rough is None or not rough.arrived:
            return None
        # A climb towards a limit takes dozens of passes, and a look from the limit only a few.
        if family.discrete and len(family.free) == 1:
            for member in _at_limits(family):
                simpler = _best(sample, member, rough.coef)
                if simpler and _height(rough) - _height(simpler) < _CLEARLY_HIGHER:
                    return _from_limit(likelihood, family, _best(likelihood, member, simpler.coef))
    except NotEstimable:
        return None
    if rough.joint.family != family:
        return None
    found = _climb(likelihood, rough.joint, rough.point.coef)
    return found if found and found.arrived else None


def _from_limit(
    likelihood: Likelihood, family: Family, simpler: JointMaximum | None
) -> JointMaximum | None:
    """The `simpler` model, unless its coefficients do better at some value of the parameter."""
    if simpler is None or not simpler.arrived:
        return None
    joint, model = JointFamily(family), likelihood.model
    starts = _starting_positions(joint, 1.0)
    ends = starts.min() - _BEYOND_THE_STARTS, starts.max() + _BEYOND_THE_STARTS
    positions = np.linspace(*ends, _POSITIONS_SCANNED)[:, None]
    scan = partial(_densities, model, model.coef_basis.to_working(simpler.coef), joint, positions)
    heights = np.nan_to_num(likelihood.batches.fold(scan, add), nan=-np.inf)
    if heights.max() <= _height(simpler) + _rounding(simpler):
        return simpler
    found = _climb(likelihood, joint, np.append(simpler.coef, positions[heights.argmax()]))
    return found if found and found.arrived else None


def _starting_positions(joint: JointFamily, dispersion: float) -> Array:
    values = product(*(joint.family.extra[name].starts for name in joint.family.free))
    with np.errstate(all="ignore"):
        return np.array([joint.position(each, dispersion) for each in values])


def _at_limits(family: Family) -> list[Family]:
    """The simpler families that it becomes at a limit of one free parameter."""
    limits = {name: family.extra[name].limit for name in family.free}
    return [family.at(**{name: limit}) for name, limit in limits.items() if limit is not None]


def _best(
    likelihood: Likelihood,
    family: Family,
    start: Array | None,
    if_slow: Callable[[], None] | None = None,
) -> JointMaximum | None:
    """The highest of the tops inside the bounds, and of those at each parameter's limit."""
    joint, first = JointFamily(family), likelihood.with_family(family.provisional())
    coef = maximise(first, start, if_slow)[-1]
    working, dispersion = first.model.coef_basis.to_working(coef), 1.0
    if not family.discrete:
        pearson, records, missed = first.batches.fold(partial(_misfit, first.model, working), add)
        if not missed:
            raise NotEstimable(
                f"The model goes through every value, so nothing shows {listing(family.free)}.\n"
                + _hint(family)
            )
        dispersion = pearson / records
    positions = _starting_positions(joint, dispersion)
    scan = partial(_densities, first.model, working, joint, positions)
    heights = np.nan_to_num(first.batches.fold(scan, add), nan=-np.inf)
    chosen = dict.fromkeys([int(heights.argmax()), 0])
    found = [_climb(likelihood, joint, np.append(coef, positions[k]), positions) for k in chosen]
    best = max(filter(None, found), key=_height, default=None)
    for member in _at_limits(family):
        if member.positive and first.batches.fold(_has_zeros, any):
            continue
        simpler = _best(likelihood, member, coef)
        if simpler and (best is None or _height(simpler) >= _height(best) - _rounding(best)):
            best = simpler
    return best


def _height(tuned: JointMaximum) -> float:
    """A climb that arrived counts for a little more than one that left off at the same top."""
    return tuned.point.log_kernel - (0 if tuned.arrived else 1000 * _rounding(tuned))


def _rounding(tuned: JointMaximum) -> float:
    return 1e-12 * abs(tuned.point.log_kernel)


def _climb(
    likelihood: Likelihood, joint: JointFamily, start: Array, starts: Array | None = None
) -> JointMaximum | None:
    """None if the likelihood is 0 at the start."""
    free, tuned = len(joint.family.free), None
    first = len(start) - joint.added
    known = (start[None, first:] if starts is None else starts)[:, :free]
    steps = newton_steps(likelihood.with_family(joint), start, observed=True, noise=_NOISE)
    for point, arrived in islice(steps, _MOST_STEPS):
        position = point.coef[first : first + free]
        beyond = np.maximum(known.min(axis=0) - position, position - known.max(axis=0))
        tuned = JointMaximum(joint, point, arrived or point.movement < _LAST_STEP)
        if tuned.arrived or (beyond > _BEYOND_THE_STARTS).any():
            break
    return tuned


def _has_zeros(patterns: Patterns) -> bool:
    return bool((patterns.response.y <= 0).any())


def _misfit(model: Model, working: Array, patterns: Patterns) -> tuple[float, float, int]:
    """Pearson's sum, the records, and the rows that the model does not go through."""
    eta, response = model.eta(patterns.working, patterns.offset, working), patterns.response
    squares = model.apply(model.family.pearson, eta, response)
    exact = np.isclose(model.mean(eta), response.y, rtol=1e-12, atol=0)
    records = response.counted(np.ones(len(response))).sum()
    return response.counted(squares).sum(), records, int(np.count_nonzero(~exact))


def _densities(
    model: Model, working: Array, joint: JointFamily, positions: Array, patterns: Patterns
) -> Array:
    eta, response = model.eta(patterns.working, patterns.offset, working), patterns.response
    members = map(joint.member, positions)
    with np.errstate(all="ignore"):
        each = (model.apply(f.log_density, eta, response, dispersion) for f, dispersion in members)
        return np.array([response.counted(values).sum() for values in each])


Tuned = JointMaximum  # ALIAS
tune = estimate_parameters  # ALIAS
