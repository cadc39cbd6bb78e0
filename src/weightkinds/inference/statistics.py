"""Everything that follows from the coefficients. It is the same whichever fitter found them."""

from dataclasses import replace

import numpy as np
from scipy import special

from weightkinds.blocks import Array, serial_blas
from weightkinds.caching import cached_property
from weightkinds.design.basis import Basis
from weightkinds.design.matrix import Design, Part
from weightkinds.display import cell, listing, quote
from weightkinds.errors import InvalidModel, NotEstimable, Unsupported
from weightkinds.fitting.model import Model
from weightkinds.fitting.native import NativeFitter
from weightkinds.fitting.problem import Problem
from weightkinds.fitting.solving import Answer, require_maximum
from weightkinds.inference.residuals import Residuals
from weightkinds.inference.sandwich import Meat, meat, no_degrees_of_freedom
from weightkinds.records.base import or_ones
from weightkinds.records.sufficient import log_constant, over_records


class Inference:
    """Whatever could refuse the fit is worked out at once, and all else when first asked for."""

    def __init__(self, model: Model, answer: Answer) -> None:
        self.model, self.answer, self.spec = model, answer, model.spec
        self.point, self.surface = answer.point, answer.point._surface
        self.sampled = model.sampled
        self.estimated = isinstance(self.spec.dispersion, str)
        self.meat: Meat | None = None
        if self.spec.estimator != "ml":
            return
        if self.estimated and model.n_obs <= model.rank:
            raise no_degrees_of_freedom(model, "The dispersion")
        require_maximum(self.spec.fitter, self.point, self._yardstick())
        self.meat = meat(model, self.surface.working, self._bread, self.residuals)

    @cached_property
    def residuals(self) -> Residuals:
        return Residuals(self.model, self.point)

    @property
    def df_resid(self) -> int:
        if self.meat and self.meat.df:
            return self.meat.df
        return self.model.n_obs - self.model.rank

    @cached_property
    def dispersion(self) -> float:
        if not isinstance(self.spec.dispersion, str):
            return self.spec.dispersion
        self.require_maximum("An estimated dispersion")
        self._require_residuals()
        if self.spec.dispersion == "ml":
            return self._ml_dispersion
        return self._pearson_dispersion()

    @cached_property
    def working_covariance(self) -> Array:
        """The covariance in the working basis, where predictions lose no digits to it."""
        if self.spec.estimator != "ml":
            to_working = self.surface.basis.to_working
            return to_working(to_working(self.covariance).T)
        if self.meat is None:
            return self.dispersion * self._bread
        self._require_residuals()
        with serial_blas(self._bread.size):
            covariance: Array = self._bread @ self.meat.matrix @ self._bread
        original = self.surface.basis.covariance_to_original
        usual = original(self._bread).diagonal() * self._pearson_dispersion()
        usual *= self.residuals.mean_sampling_weight
        if (vanishing := original(covariance).diagonal() <= 1e-14 * usual).any():
            terms = listing(self.model.names[column] for column in self.model.kept[vanishing])
            raise Unsupported(
                f"The robust error of {terms} would be 0: the independent units behind it are "
                "fitted exactly, as a single record or cluster is.\n"
                "Hint: merge that level, or use model-based errors."
            )
        return covariance

    @cached_property
    def covariance(self) -> Array:
        if self.spec.estimator != "ml":
            if self.answer.covariance is None:
                raise Unsupported(
                    f"The fitter {quote(self.spec.fitter)} gives no covariance for its "
                    f"{self.spec.estimator} estimates, so there are no standard errors."
                )
            return self.answer.covariance
        covariance = self.surface.basis.covariance_to_original(self.working_covariance)
        return np.asarray((covariance + covariance.T) / 2)

    @property
    def se(self) -> Array:
        return np.sqrt(self.covariance.diagonal())

    @property
    def uses_t(self) -> bool:
        return self.spec.estimator == "ml" and (self.sampled or self.spec.dispersion == "pearson")

    def quantile(self, level: float) -> float:
        """How many standard errors an interval of this level reaches each way."""
        if not (isinstance(level, float) and 0 < level < 1):
            raise InvalidModel(f"level= must be between 0 and 1, as in 0.95, not {cell(level)}.")
        tail = (1 - level) / 2
        return -float(special.stdtrit(self.df_resid, tail) if self.uses_t else special.ndtri(tail))

    def p_value(self, statistic: Array) -> Array:
        below = -np.abs(statistic)
        return 2 * (special.stdtr(self.df_resid, below) if self.uses_t else special.ndtr(below))

    @cached_property
    def log_likelihood(self) -> float:
        self.require_maximum("The log-likelihood")
        if self.sampled or self.spec.quasi:
            cause = "sampling weights" if self.sampled else "quasi-likelihood"
            raise Unsupported(f"A fit with {cause} has no likelihood, and so no AIC or BIC.")
        records, family = self.model.rows.records, self.spec.family
        if family.discrete:
            return self.point.log_kernel + log_constant(records)
        dispersion = self._ml_dispersion if self.estimated else self.dispersion
        each = self.model.each_record
        saturated = over_records(records, family.saturated(each.y, each.weight / dispersion))
        return saturated - self.residuals.deviance / (2 * dispersion)

    @property
    def parameters(self) -> int:
        return self.model.rank + self.estimated

    @cached_property
    def null_deviance(self) -> float:
        """The deviance with the offset and, if the model has one, the intercept."""
        surface, rows = self.surface, self.surface.design.rows
        eta = np.zeros(rows) if surface.offset is None else surface.offset
        if self.model.encoder.intercept is not None:
            eta = eta + self._null_intercept()
        deviance = Residuals(self.model, eta).deviance
        if not np.isfinite(deviance):
            raise Unsupported("The null model gives an impossible mean, so it has no deviance.")
        return deviance

    def require_maximum(self, what: str) -> None:
        if self.spec.estimator != "ml":
            raise Unsupported(
                f"{what} needs a maximum of the likelihood, and the fitter "
                f"{quote(self.spec.fitter)} gives {self.spec.estimator} estimates."
            )

    def _null_intercept(self) -> float:
        surface = self.surface
        if surface.offset is None:
            with np.errstate(all="ignore"):
                return float(surface.link.of(np.float64(surface.response.average)))
        ones = Design(surface.design.rows, [Part()], np.eye(1))
        problem = Problem(replace(surface, design=ones, basis=Basis()), self.model.rows, ["1"], 0)
        try:
            return float(np.asarray(NativeFitter().solve(problem).coef)[0])
        except NotEstimable:
            return np.nan

    @property
    def _bread(self) -> Array:
        return self.point._inverse.inverse

    @cached_property
    def _ml_dispersion(self) -> float:
        self._require_residuals()
        records = self.model.rows.records
        copies = or_ones(records.copies, len(records))
        weight = self.model.each_record.weight
        return self.spec.family.ml_dispersion(self.residuals.deviance, weight, copies)

    def _pearson_dispersion(self) -> float:
        return self.residuals.pearson_chi2 / (self.model.n_obs - self.model.rank)

    def _yardstick(self) -> float:
        """The dispersion by which to judge how far an answer is from the maximum."""
        rule = self.spec.dispersion
        dispersion = self._pearson_dispersion() if isinstance(rule, str) else rule
        return dispersion * self.residuals.mean_sampling_weight

    def _require_residuals(self) -> None:
        if self.residuals.vanish:
            raise Unsupported(
                "The model goes through every value, so nothing shows how much they vary.\n"
                "Hint: if the dispersion is known, pass it as dispersion=."
            )
