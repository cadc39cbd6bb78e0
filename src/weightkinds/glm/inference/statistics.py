"""The statistics of a fit: its dispersion, deviance, likelihood and covariance.

They are computed from the rows and the fitter's solution, in the same way for every fitter.

Reference: McCullagh and Nelder (1989), Generalized Linear Models, 2nd edition.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import methodcaller

import numpy as np
from scipy.special import chdtrc

from weightkinds.blocks import Array
from weightkinds.caching import cached_property
from weightkinds.display import counted, listing, quote
from weightkinds.engines.batches import Batches, Total, Totals, add, greatest
from weightkinds.errors import NotEstimable, Unsupported
from weightkinds.glm.design.basis import Basis
from weightkinds.glm.fitting.answer import Answer
from weightkinds.glm.fitting.newton import maximise
from weightkinds.glm.fitting.solving import require_maximum
from weightkinds.glm.inference.covariance import CovarianceEstimator, fitter_uncertainty
from weightkinds.glm.inference.dispersion import maximise_dispersion
from weightkinds.glm.inference.equal_variances import WithinRowVariances
from weightkinds.glm.inference.goodness import GoodnessOfFit, SmallCounts
from weightkinds.glm.inference.residuals import Residuals
from weightkinds.glm.inference.sandwich import RobustVariance
from weightkinds.glm.inference.uncertainty import Uncertainty
from weightkinds.glm.model.evaluation import Evaluation

MODEL_BASED = "model-based"
_EXACT_FIT = 1e-14  # Residuals below this share of the responses are rounding error.


@dataclass(frozen=True)
class Method:
    """How a fit was made.

    Attributes:
        terms: The formula.
        fitter: The fitter's name.
        estimator: What it computes: "ml", or its own name for that.
        quasi: Whether the fit is by quasi-likelihood.
        estimated: The extra parameters that were estimated.
        groups: The column of `groups=`.
        dispersion: How the dispersion was found, in words.
        errors: How the standard errors were found, in words.
        notes: Warnings about the standard errors.
    """

    terms: str
    fitter: str
    estimator: str
    quasi: bool
    estimated: Sequence[str]
    groups: str | None
    dispersion: str
    errors: str
    notes: Sequence[str] = ()


class Inference:
    """The statistics of one fit.

    Whatever could refuse the fit is computed at once, and all else when it is first asked for.
    A statistic that the fit does not define raises `Unsupported`.

    Attributes:
        robust: The covariance, if it is robust, clustered or design-based.
    """

    def __init__(self, answer: Answer) -> None:
        self.answer, self.model, self.prepared = answer, answer.model, answer.prepared
        self.spec = spec = answer.prepared.spec
        self.data_summary = summary = answer.prepared.data_summary
        self.n_obs, self.n_rows, self.n_dropped = summary.n_obs, summary.n_rows, summary.n_dropped
        # A record with K outcomes holds K − 1 numbers.
        self._numbers = self.n_obs * max(len(self.model.family.outcomes) - 1, 1)
        self.robust: RobustVariance | None = None
        if not spec.maximises:
            return
        if spec.estimates_dispersion:
            self._require_degrees_of_freedom("The dispersion")
        covariance = CovarianceEstimator(answer, self.residuals, self._numbers)
        self.covariance = covariance
        if covariance.is_robust:
            self._require_degrees_of_freedom("Robust errors")
        self._totals = Totals(self.residuals, self._wanted_totals() | covariance.shared_totals())
        require_maximum(spec.fitter, self.point, self._dispersion_for_convergence())
        self.robust = covariance.estimate(self._totals)

    @property
    def point(self) -> Evaluation:
        """The likelihood at the estimate."""
        return self.answer.point

    @property
    def coef(self) -> Array:
        return self.point.coef

    @cached_property
    def residuals(self) -> Batches[Residuals]:
        return self.prepared.batches.map(partial(Residuals, self.model, self.point.working_coef))

    @property
    def df_resid(self) -> int:
        if self.robust and self.robust.design_df is not None:
            return max(self.robust.design_df + 1 - self.model.rank, 0)
        return max(self._numbers - self.model.rank, 0)

    @property
    def parameters(self) -> dict[str, float]:
        """The family's extra parameters, the fitter's own, and any figures that it derived."""
        return {**self.model.family.parameters, **self.answer.parameters, **self.answer.statistics}

    @property
    def n_parameters(self) -> int:
        """How many were estimated, as an information criterion counts them."""
        count = self.model.rank + len({*self.spec.family.free, *self.answer.parameters})
        if self.spec.maximises and self.spec.estimates_dispersion:
            return count + 1
        return count

    @cached_property
    def dispersion(self) -> float:
        self.require_family("The dispersion")
        if not isinstance(self.spec.dispersion, str):
            return self.spec.dispersion
        self.require_maximum("An estimated dispersion")
        self._require_residuals()
        if self.spec.dispersion == "ml":
            return self._ml_dispersion[0]
        return self._pearson_dispersion()

    @property
    def deviance(self) -> float:
        self.require_family("The deviance")
        return float(self._totals["deviance"] / self.data_summary.mean_sampling_weight)

    @property
    def pearson_chi2(self) -> float:
        self.require_family("Pearson's chi-square")
        return float(self._totals["pearson"] / self.data_summary.mean_sampling_weight)

    @property
    def log_kernel(self) -> float:
        self.require_family("The kernel")
        return self.point.log_kernel

    @cached_property
    def null_deviance(self) -> float:
        """The deviance with the offset and, if the model has one, the intercept."""
        self.require_family("The null deviance")
        deviance = self._totals["null deviance"] if self._null_is_constant else self._refit_null()
        if not np.isfinite(deviance):
            raise Unsupported("The null model gives an impossible mean, so it has no deviance.")
        return float(deviance / self.data_summary.mean_sampling_weight)

    @cached_property
    def log_likelihood(self) -> float:
        if self.answer.log_likelihood is not None:
            return self.answer.log_likelihood
        self.require_maximum("The log-likelihood")
        if self.spec.sampled or self.spec.quasi:
            cause = "sampling weights" if self.spec.sampled else "quasi-likelihood"
            raise Unsupported(f"A fit with {cause} has no likelihood, and so no AIC or BIC.")
        if self.model.family.discrete:
            return float(self._totals["log density"])
        if self.spec.estimates_dispersion:
            return self._ml_dispersion[1]
        dispersion = self.dispersion
        return float(self.saturated(np.array([dispersion]))[0] - self.deviance / (2 * dispersion))

    @cached_property
    def uncertainty(self) -> Uncertainty:
        """The covariance of the coefficients, with its degrees of freedom."""
        if not self.spec.maximises:
            return fitter_uncertainty(self.answer)
        df = self.df_resid if self.spec.sampled or self.spec.dispersion == "pearson" else np.inf
        if self.robust is None:
            return self.covariance.model_based(self.dispersion, df)
        self._require_residuals()
        # One badly fitted row can make Pearson's sum huge, but not the deviance.
        misfit = min(self._totals["pearson"], abs(self._totals["deviance"]))
        return self.covariance.robust(self.robust, misfit / (self._numbers - self.model.rank), df)

    @property
    def goodness_of_fit(self) -> GoodnessOfFit:
        self.require_maximum("The deviance test")
        spec = self.spec
        obstacles = {
            "sampling weights leave no likelihood": spec.sampled,
            "every record is one trial, so the deviance does not follow χ². Aggregate the rows "
            "first": self.data_summary.single_trials,
            "the dispersion was estimated from the same residuals": spec.estimates_dispersion,
            f"{listing(spec.family.free)} was estimated from the same residuals": spec.family.free,
            "the model has a coefficient for every record": self.df_resid == 0,
        }
        for reason, applies in obstacles.items():
            if applies:
                raise Unsupported(f"There is no deviance test: {reason}.")
        statistic = self.deviance / self.dispersion
        p_value = float(chdtrc(self.df_resid, statistic))
        warning = self._totals["small counts"].warning(self.n_obs) if spec.family.discrete else None
        return GoodnessOfFit(statistic, self.df_resid, p_value, warning)

    @cached_property
    def method(self) -> Method:
        spec = self.spec
        if spec.dispersion == "pearson":
            dispersion = f"estimated as Pearson's chi-square over {self.df_resid:,} df"
        elif spec.dispersion == "ml":
            dispersion = "estimated by maximum likelihood"
        else:
            dispersion = "fixed by the layout" if spec.implied_dispersion else "as given"
        errors = MODEL_BASED if spec.maximises else "from the fitter"
        note = self._totals["row variances"].note() if self._pools_variances else None
        return Method(
            terms=spec.terms,
            fitter=spec.fitter,
            estimator=spec.estimator,
            quasi=spec.quasi,
            estimated=(*spec.family.free, *self.answer.parameters),
            groups=spec.groups,
            dispersion=dispersion,
            errors=self.robust.description if self.robust else errors,
            notes=[note] if note else [],
        )

    def require_maximum(self, what: str) -> None:
        """Refuse a statistic that holds only at a maximum of the likelihood."""
        if not self.spec.maximises:
            raise Unsupported(
                f"{what} needs a maximum of the likelihood, and the fitter "
                f"{quote(self.spec.fitter)} gives {self.spec.estimator} estimates."
            )

    def require_family(self, what: str) -> None:
        """Refuse a statistic of the family, if the fitter had a model of its own."""
        answer = self.answer
        has_own_model = answer.parameters or answer.log_likelihood is not None
        if has_own_model or answer.predictor or answer.predicts != "mean":
            raise Unsupported(
                f"{what} would be that of the plain {self.model.family.name} family, and the "
                f"fitter {quote(self.spec.fitter)} fitted a model of its own."
            )

    @cached_property
    def _totals(self) -> Totals:
        """A maximum-likelihood fit replaces these with totals that include those of its meat."""
        return Totals(self.residuals, self._wanted_totals())

    def _wanted_totals(self) -> dict[str, Total]:
        """The sums over the residuals that this fit can have a use for."""
        totals: dict[str, Total] = {
            "deviance": (Residuals.deviance, add),
            "pearson": (Residuals.pearson_chi2, add),
            "extremes": (Residuals.extremes, greatest),
        }
        if self.model.family.discrete and not (self.spec.quasi or self.spec.sampled):
            totals["log density"] = (Residuals.log_density, add)
        if self.model.family.discrete:
            totals["small counts"] = (SmallCounts.of, SmallCounts.merge)
        if self._null_is_constant:
            totals["null deviance"] = (partial(_deviance_about, self.data_summary.average), add)
        if self._pools_variances:
            totals["row variances"] = (WithinRowVariances.of, WithinRowVariances.merge)
        return totals

    @property
    def _pools_variances(self) -> bool:
        """Whether the standard errors take all values to have one variance."""
        spec = self.spec
        is_model_based = spec.maximises and not self.covariance.is_robust
        return is_model_based and spec.estimates_dispersion and spec.family.name == "gaussian"

    @property
    def _null_is_constant(self) -> bool:
        """Whether the null model gives every row the overall mean."""
        has_intercept = self.model.encoding.intercept is not None
        return has_intercept and self.model.family.pools and self.spec.offset is None

    def _refit_null(self) -> float:
        intercept = self.model.intercept
        # Without an intercept, any one column will do, with a coefficient of 0.
        null = self.prepared.with_columns(np.array([intercept or 0]), Basis())
        model, coef = null.likelihood.model, np.zeros(null.likelihood.model.rank)
        if intercept is not None:
            try:
                coef = maximise(null.likelihood)[-1]
            except NotEstimable:
                return np.nan
        residuals = null.batches.map(partial(Residuals, model, model.coef_basis.to_working(coef)))
        return float(residuals.fold(Residuals.deviance, add))

    @cached_property
    def _ml_dispersion(self) -> tuple[float, float]:
        """The maximum-likelihood dispersion, and the log-likelihood there."""
        self._require_residuals()
        return maximise_dispersion(self.saturated, self.deviance, self.n_obs)

    def saturated(self, dispersions: Array) -> Array:
        """The log-likelihood at each dispersion, if every mean were its response."""
        return np.asarray(self.residuals.fold(methodcaller("saturated", dispersions), add))

    def _pearson_dispersion(self) -> float:
        return self.pearson_chi2 / (self._numbers - self.model.rank)

    def _dispersion_for_convergence(self) -> float:
        """The dispersion by which to judge how far an answer is from the maximum."""
        rule = self.spec.dispersion
        dispersion = self._pearson_dispersion() if isinstance(rule, str) else rule
        return dispersion * self.data_summary.mean_sampling_weight

    def _require_degrees_of_freedom(self, what: str) -> None:
        if self._numbers <= self.model.rank:
            raise Unsupported(
                f"{what} cannot be estimated: {counted(self.n_obs, 'record')} and "
                f"{counted(self.model.rank, 'coefficient')} leave no residual degrees of freedom.\n"
                "Hint: fit fewer terms, or use model-based errors with a known dispersion=."
            )

    def _require_residuals(self) -> None:
        residual, response = self._totals["extremes"]
        if residual <= _EXACT_FIT * response:
            raise Unsupported(
                "The model goes through every value, so nothing shows how much they vary.\n"
                "Hint: if the dispersion is known, pass it as dispersion=."
            )


def _deviance_about(average: Array, residuals: Residuals) -> float:
    with np.errstate(all="ignore"):
        level = residuals.model.linked(average[None])
    return Residuals.about_constant(residuals.model, level, residuals.batch).deviance()
