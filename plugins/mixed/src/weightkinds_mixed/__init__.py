"""A normal random intercept for each group of trials or counts."""

import weightkinds as wk


class MixedFitter:
    """A generalised linear mixed model. `sd` is the standard deviation of the intercepts.

    >>> frame = pd.DataFrame({"sick": [1, 2, 9, 7, 4, 5], "n": 10, "herd": list("aabbcc")})
    >>> data = wk.validate(frame, wk.Binomial("sick", trials="n"))
    >>> wk.fit(data, groups="herd", fitter="mixed").parameters.round(3).to_dict()
    {'sd': 1.187}
    """

    name = "mixed"
    supports = wk.Support(
        models={
            ("binomial", "logit"),
            ("binomial", "probit"),
            ("binomial", "cloglog"),
            ("poisson", "log"),
        },
        estimator="marginal likelihood",
        groups=True,
        predicts="conditional",
        aliased="drop",
    )

    def solve(self, problem: wk.Problem) -> wk.Solution:
        """Estimate the coefficients and `sd`.

        Args:
            problem: The data, with its groups.

        Returns:
            The estimates, with their covariance, degrees of freedom and log-likelihood.

        Raises:
            NotEstimable: The likelihood has no finite maximum.
        """
        from weightkinds_mixed.search import maximise

        return maximise(problem)


@wk.hookimpl
def weightkinds_fitters() -> list[wk.Fitter]:
    return [MixedFitter()]
