"""Everything that follows from the coefficients. It is the same whichever fitter found them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
from scipy.special import chdtrc

from weightkinds.blocks import Array
from weightkinds.caching import cached_property
from weightkinds.display import counted, listing, quote
from weightkinds.engines.batches import Batches, Total, Totals, add, greatest
from weightkinds.errors import NotEstimable, Unsupported
from weightkinds.glm.design.basis import Basis
from weightkinds.glm.design.structured import dense, leading
from weightkinds.glm.fitting.newton import ascent
from weightkinds.glm.fitting.solving import Answer, require_maximum
from weightkinds.glm.inference.cluster_leverage import unseen
from weightkinds.glm.inference.dispersion import at_best_dispersion
from weightkinds.glm.inference.goodness import GoodnessOfFit, SmallCounts
from weightkinds.glm.inference.replicates import replicated
from weightkinds.glm.inference.residuals import Residuals
from weightkinds.glm.inference.sandwich import BetweenClusters, BetweenRecords, Recipe, Spread
from weightkinds.glm.inference.surveys import WithinStrata
from weightkinds.glm.inference.uncertainty import Uncertainty
from weightkinds.glm.model.evaluation import Evaluation
from weightkinds.glm.model.model import Model

MODEL_BASED = "model-based"


@dataclass(frozen=True)
class Method:
    """How a fit was made. `estimated` names extra parameters; the last two are in words."""

    terms: str
    fitter: str
    estimator: str
    quasi: bool
    estimated: Sequence[str]
    groups: str | None
    dispersion: str
    errors: str


class Inference:
    """Whatever could refuse the fit is worked out at once, and all else when first asked for.

    A statistic that the fit does not define raises `Unsupported`.
    """

    def __init__(self, answer: Answer) -> None:
        self.answer, self.point, self.model = answer, answer.point, answer.point.model
        self.prepared = prepared = answer.prepared
        self.spec = spec = prepared.spec
        self.coef = answer.point.coef
        self.census = census = prepared.census
        self.n_obs, self.n_rows, self.n_dropped = census.n_obs, census.n_rows, census.n_dropped
        self.residuals = self._residuals_at(self.point)
        # A record with K outcomes holds K − 1 numbers.
        self._cells = self.n_obs * max(len(self.model.family.outcomes) - 1, 1)
        self.spread: Spread | None = None
        self._meat: Spread | None = None
        if not spec.maximises:
            self._totals = Totals(self.residuals, self._wanted(None))
            return
        if spec.estimates_dispersion:
            self._require_degrees_of_freedom("The dispersion")
        self._curved = self._for_errors()
        recipe = None if self._curved.singular else self._recipe()
        # Where the same residuals serve, the meat shares their pass.
        shares = self._curved is self.point
        self._totals = Totals(self.residuals, self._wanted(recipe if shares else None))
        require_maximum(spec.fitter, self.point, self._yardstick())
        if (survey := spec.layout.survey) and survey.replicates:
            self.spread = replicated(survey, answer)
        elif recipe:
            scores = self.residuals if shares else self._residuals_at(self._curved)
            total = self._totals["meat"] if shares else scores.fold(recipe.work, recipe.merge)
            self._meat = meat = recipe.finish(total, scores)
            self.spread = replace(meat, matrix=self._curved.factor.sandwich(meat.matrix))

    @property
    def df_resid(self) -> int:
        if self.spread and self.spread.design_df is not None:
            return max(self.spread.design_df + 1 - self.model.rank, 0)
        return self._cells - self.model.rank

    @property
    def parameters(self) -> dict[str, float]:
        return self.model.family.parameters | dict(self.answer.parameters)

    @property
    def n_parameters(self) -> int:
        """How many were estimated, as an information criterion counts them."""
        extra = len(set(self.method.estimated))
        return self.model.rank + extra + (self.spec.estimates_dispersion and self.spec.maximises)

    @cached_property
    def dispersion(self) -> float:
        self.require_family("The dispersion")
        if not isinstance(self.spec.dispersion, str):
            return self.spec.dispersion
        self.require_maximum("An estimated dispersion")
        self._require_residuals()
        return self._best[0] if self.spec.dispersion == "ml" else self._pearson_dispersion()

    @property
    def deviance(self) -> float:
        self.require_family("The deviance")
        return float(self._totals["deviance"] / self.census.mean_sampling_weight)

    @property
    def pearson_chi2(self) -> float:
        self.require_family("Pearson's chi-square")
        return float(self._totals["pearson"] / self.census.mean_sampling_weight)

    @property
    def log_kernel(self) -> float:
        self.require_family("The kernel")
        return self.point.log_kernel

    @cached_property
    def null_deviance(self) -> float:
        """The deviance with the offset and, if the model has one, the intercept."""
        self.require_family("The null deviance")
        deviance = self._totals["null deviance"] if self._null_is_level else self._refit_null()
        if not np.isfinite(deviance):
            raise Unsupported("The null model gives an impossible mean, so it has no deviance.")
        return float(deviance / self.census.mean_sampling_weight)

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
            return self._best[1]
        dispersion = self.dispersion
        return float(self._saturated(np.array([dispersion]))[0] - self.deviance / (2 * dispersion))

    @cached_property
    def uncertainty(self) -> Uncertainty:
        if not self.spec.maximises:
            if self.answer.covariance is None:
                raise Unsupported(
                    f"The fitter {quote(self.spec.fitter)} gives no covariance for its "
                    f"{self.spec.estimator} estimates, so there are no standard errors."
                )
            return Uncertainty(self.model.change.covariance_to_working(self.answer.covariance))
        df = self.df_resid if self.spec.sampled or self.spec.dispersion == "pearson" else np.inf
        own = partial(leading, size=self.model.rank)
        if self.spread is None:
            return Uncertainty(self.dispersion * own(self._bread), df)
        self._require_residuals()
        # One badly fitted row can make Pearson's sum vast, but not the deviance.
        misfit = min(self._totals["pearson"], abs(self._totals["deviance"]))
        dispersion = misfit / (self._cells - self.model.rank)
        factor, sampled = self._curved.factor, self.spread.sampled
        sizes = factor.uncancelled if sampled is None else factor.sandwich(sampled)
        floor = 1e-14 * dispersion * own(sizes)
        if self.spread.undetermined is not None:
            floor = dense(floor) + own(self.spread.undetermined)
        result = Uncertainty(own(self.spread.matrix), df, floor)
        if np.isnan(coefficient_errors(self.model, result)).all():
            terms = listing(self.model.coefficients.names)
            raise Unsupported(
                f"The robust error of {terms} would be 0: the independent units behind it are "
                "fitted exactly, as a single record or cluster is.\n"
                "Hint: merge that level, or use model-based errors."
            )
        if self._meat is None:
            return result
        missed = unseen(self._curved, self._meat, self._residuals_at(self._curved), dispersion)
        return replace(result, unseen=None if missed is None else own(missed))

    @property
    def goodness_of_fit(self) -> GoodnessOfFit:
        self.require_maximum("The deviance test")
        spec = self.spec
        obstacles = {
            "sampling weights leave no likelihood": spec.sampled,
            "every record is one trial, so the deviance does not follow χ². Aggregate the rows "
            "first": self.census.single_trials,
            "the dispersion was estimated from the same residuals": spec.estimates_dispersion,
            f"{listing(spec.family.free)} was estimated from the same residuals": spec.family.free,
            "the model has a coefficient for every record": self.df_resid == 0,
        }
        for reason, applies in obstacles.items():
            if applies:
                raise Unsupported(f"There is no deviance test: {reason}.")
        statistic = self.deviance / self.dispersion
        p_value = float(chdtrc(self.df_resid, statistic))
        warning = self._totals["small"].warning(self.n_obs) if spec.family.discrete else None
        return GoodnessOfFit(statistic, self.df_resid, p_value, warning)

    @cached_property
    def method(self) -> Method:
        spec = self.spec
        dispersion = {
            "pearson": f"estimated as Pearson's chi-square over {self.df_resid:,} df",
            "ml": "estimated by maximum likelihood",
        }.get(
            str(spec.dispersion), "fixed by the layout" if spec.implied_dispersion else "as given"
        )
        errors = MODEL_BASED if spec.maximises else "from the fitter"
        return Method(
            terms=spec.terms,
            fitter=spec.fitter,
            estimator=spec.estimator,
            quasi=spec.quasi,
            estimated=(*spec.family.free, *self.answer.parameters),
            groups=spec.groups,
            dispersion=dispersion,
            errors=self.spread.description if self.spread else errors,
        )

    def require_maximum(self, what: str) -> None:
        if not self.spec.maximises:
            raise Unsupported(
                f"{what} needs a maximum of the likelihood, and the fitter "
                f"{quote(self.spec.fitter)} gives {self.spec.estimator} estimates."
            )

    def require_family(self, what: str) -> None:
        """Refuse a statistic of the family, if the fitter had a model of its own."""
        if self.answer.parameters or self.answer.log_likelihood is not None:
            raise Unsupported(
                f"{what} would be that of the plain {self.model.family.name} family, and the "
                f"fitter {quote(self.spec.fitter)} fitted a model of its own."
            )

    @property
    def _bread(self) -> Any:
        return self._curved.factor.inverse

    def _for_errors(self) -> Evaluation:
        """The likelihood whose information gives the errors."""
        if not self.model.family.joint_errors:
            return self.point
        likelihood, tuned = self.prepared.likelihood, self.answer.tuned
        if tuned is None:
            return likelihood.evaluate(self.coef, observed=True)
        coef = np.append(self.coef, tuned.top[len(self.coef) :])
        return likelihood.under(tuned.joint).evaluate(coef, observed=True)

    def _residuals_at(self, point: Evaluation) -> Batches[Residuals]:
        return self.prepared.batches.map(partial(Residuals, point.model, point.working_coef))

    def _recipe(self) -> Recipe | None:
        """None if the errors are model-based, or come from replicates."""
        spec = self.spec
        if not (spec.sampled or spec.cluster or spec.cov != "model"):
            return None
        self._require_degrees_of_freedom("Robust errors")
        if survey := spec.layout.survey:
            return None if survey.replicates else WithinStrata(spec, self.census.drawn)
        if spec.cluster:
            return BetweenClusters(spec.cluster)
        inflation = self._cells / (self._cells - self.model.rank) if spec.cov == "HC1" else 1.0
        return BetweenRecords(spec.cov, spec.layout.record, self._bread, inflation)

    def _wanted(self, recipe: Recipe | None) -> dict[str, Total]:
        """The sums over the residuals that this fit can have a use for."""
        totals: dict[str, Total] = {
            "deviance": (Residuals.deviance, add),
            "pearson": (Residuals.pearson_chi2, add),
            "spread": (Residuals.spread, greatest),
        }
        if self.model.family.discrete and not (self.spec.quasi or self.spec.sampled):
            totals["log density"] = (Residuals.log_density, add)
        if self.model.family.discrete:
            totals["small"] = (SmallCounts.of, SmallCounts.merge)
        if self._null_is_level:
            totals["null deviance"] = (partial(_deviance_about, self.census.average), add)
        if recipe:
            totals["meat"] = (recipe.work, recipe.merge)
        return totals

    @property
    def _null_is_level(self) -> bool:
        """Whether the null model gives every row the overall mean."""
        has_intercept = self.model.encoding.intercept is not None
        return has_intercept and self.model.family.pools and self.spec.offset is None

    def _refit_null(self) -> float:
        intercept = self.model.intercept
        # Without an intercept, any one column will do, with a coefficient of 0.
        null = self.prepared.narrowed(np.array([intercept or 0]), Basis())
        model, coef = null.likelihood.model, np.zeros(null.likelihood.model.rank)
        if intercept is not None:
            try:
                coef = ascent(null.likelihood)[-1]
            except NotEstimable:
                return np.nan
        residuals = null.batches.map(partial(Residuals, model, model.change.to_working(coef)))
        return float(residuals.fold(Residuals.deviance, add))

    @cached_property
    def _best(self) -> tuple[float, float]:
        self._require_residuals()
        return at_best_dispersion(self._saturated, self.deviance, self.n_obs)

    def _saturated(self, dispersions: Array) -> Array:
        return np.asarray(self.residuals.fold(methodcaller("saturated", dispersions), add))

    def _pearson_dispersion(self) -> float:
        return self.pearson_chi2 / (self._cells - self.model.rank)

    def _yardstick(self) -> float:
        """The dispersion by which to judge how far an answer is from the maximum."""
        rule = self.spec.dispersion
        dispersion = self._pearson_dispersion() if isinstance(rule, str) else rule
        return dispersion * self.census.mean_sampling_weight

    def _require_degrees_of_freedom(self, what: str) -> None:
        if self._cells <= self.model.rank:
            raise Unsupported(
                f"{what} cannot be estimated: {counted(self.n_obs, 'record')} and "
                f"{counted(self.model.rank, 'coefficient')} leave no residual degrees of freedom.\n"
                "Hint: fit fewer terms, or use model-based errors with a known dispersion=."
            )

    def _require_residuals(self) -> None:
        residual, response = self._totals["spread"]
        if residual <= 1e-14 * response:
            raise Unsupported(
                "The model goes through every value, so nothing shows how much they vary.\n"
                "Hint: if the dispersion is known, pass it as dispersion=."
            )


def coefficient_errors(model: Model, uncertainty: Uncertainty) -> Array:
    return uncertainty.errors(lambda matrix: model.change.covariance_to_original(matrix).diagonal())


def _deviance_about(average: Array, residuals: Residuals) -> float:
    with np.errstate(all="ignore"):
        level = residuals.model.linked(average[None])
    return Residuals.at_level(residuals.model, level, residuals.batch).deviance()
