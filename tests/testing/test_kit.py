"""The conformance kit passes right plugins, and fails each wrong one for the right reason."""

from dataclasses import KW_ONLY, dataclass
from types import SimpleNamespace
from typing import Annotated

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.stats import nbinom
from tables import LAYOUTS, role_columns, table

import weightkinds as wk
from weightkinds.families.registry import weightkinds_families
from weightkinds.records import Events, Trials, or_ones

FIRTH = wk.fitters()["firth"].fitter


def estimator(solve, model=("poisson", "log"), **support):
    supports = wk.Support({model}, estimator="other", **support)
    return SimpleNamespace(name="other", supports=supports, solve=solve)


def failed(checks):
    """The names of the laws that fail."""
    names = set()
    for check in checks:
        try:
            check()
        except wk.FitterError:
            names.add(check.name.partition(": ")[2])
    return names


def firth_with(covariance):
    def solve(problem):
        right = FIRTH.solve(problem)
        return wk.Solution(right.coef, covariance=covariance(problem, right.covariance))

    return estimator(solve)


def negative_binomial(problem, lumped=False):
    exposure, copies = (problem.weight, 1) if lumped else (problem.record_weight, problem.copies)
    counts = np.rint(problem.y * exposure)

    def means(point):
        return exposure * np.exp(problem.X @ point[:-1] + problem.offset), np.exp(point[-1])

    def depth(point):
        mean, theta = means(point)
        return -np.sum(copies * nbinom.logpmf(counts, theta, theta / (theta + mean)))

    best = minimize(depth, np.append(problem.guess(), 3), jac="3-point", tol=1e-7)
    mean, theta = means(best.x)
    information = problem.X.T * (copies * mean / (1 + mean / theta)) @ problem.X
    covariance, parameters = np.linalg.inv(information), {"theta": theta}
    return wk.Solution(
        best.x[:-1], covariance=covariance, parameters=parameters, log_likelihood=-best.fun
    )


def test_a_negative_binomial_passes_if_it_keeps_copies_apart():
    wk.testing.check_fitter(estimator(negative_binomial))
    lumping = estimator(lambda problem: negative_binomial(problem, True))
    assert failed(wk.testing.fitter_checks(lumping)) == {
        "frequency equals repetition",
        "uneven sampling weights give the weighted fit",
    }


def test_an_estimator_for_counts_gets_amounts_only_if_it_asks():
    amounts = table(wk.Amount("y"), y=[0, 900.5, 30])
    with pytest.raises(wk.Unsupported, match="takes amounts"):
        wk.fit(amounts, family="poisson", fitter="firth")
    willing = estimator(FIRTH.solve, records={"amounts"})
    assert wk.fit(amounts, family="poisson", fitter=willing).predict()[0] == pytest.approx(931 / 3)


def test_a_fit_never_shows_the_deviance_of_another_model():
    fit = wk.fit(table(wk.Count("y"), y=[0, 1, 2, 9, 20]), fitter=estimator(negative_binomial))
    assert fit.aic == pytest.approx(4 - 2 * fit.log_likelihood)
    with pytest.raises(wk.Unsupported):
        _ = fit.deviance


@pytest.mark.parametrize(
    ("fitter", "laws"),
    [
        (
            estimator(lambda problem: wk.Solution(np.zeros(len(problem.terms))), offset=False),
            {
                "recovers a known truth",
                "uneven weights give the weighted fit",
                "uneven sampling weights give the weighted fit",
                "predictions are means",
            },
        ),
        (firth_with(lambda problem, right: 4 * right), {"recovers a known truth"}),
        (firth_with(lambda problem, right: right / 3), {"recovers a known truth"}),
        (
            firth_with(lambda problem, right: np.linalg.inv(problem.X.T @ problem.X)),
            {"recovers a known truth", "frequency equals repetition"},
        ),
        (
            firth_with(lambda problem, right: right * problem.copies.mean()),
            {"frequency equals repetition", "counts equal their aggregate"},
        ),
    ],
    ids=["zeros", "wide", "narrow", "unweighted", "without copies"],
)
def test_a_wrong_estimator_fails(fitter, laws):
    assert failed(wk.testing.fitter_checks(fitter)) == laws


def test_a_fitter_that_needs_each_value_must_say_so():
    def geometric(problem):
        root = np.sqrt(problem.weight)
        target = (np.log(problem.y) - problem.offset) * root
        return wk.Solution(np.linalg.lstsq(problem.X * root[:, None], target)[0])

    careless = estimator(geometric, ("gaussian", "log"), predicts="geometric mean")
    assert failed(wk.testing.fitter_checks(careless)) == {"a Summary equals its values"}
    wk.testing.check_fitter(
        careful := estimator(
            geometric, ("gaussian", "log"), summary=False, predicts="geometric mean"
        )
    )
    summary = table(wk.Summary("y", n="n", sd="sd"), y=[2, 3], n=4, sd=1)
    with pytest.raises(wk.Unsupported, match="needs each value"):
        wk.fit(summary, link="log", fitter=careful)


def test_a_law_is_waived_by_name_and_with_a_reason():
    fitter, law = firth_with(lambda problem, right: 9 * right), "recovers a known truth"
    wk.testing.check_fitter(fitter, waive={law: "Its errors are cautious."})
    wk.testing.check_fitter(fitter, waive={f"poisson/log: {law}": "Its errors are cautious."})
    for waive in ({law: " "}, [law], {"recovers the truth": "A reason."}):
        with pytest.raises(wk.InvalidModel):
            wk.testing.check_fitter(fitter, waive=waive)


def test_a_rough_optimiser_passes_at_its_own_tolerance():
    rough = estimator(lambda problem: wk.Solution(FIRTH.solve(problem).coef + problem.y[0] / 1e4))
    assert "row order does not matter" in failed(wk.testing.fitter_checks(rough))
    wk.testing.check_fitter(rough, rtol=1e-2)


def test_the_laws_run_on_an_authors_data(beetles):
    def solve(problem):
        seen.add((problem.family, problem.terms))
        return FIRTH.solve(problem)

    on_own_tables = [
        "recovers a known truth",
        "predictions are means",
        "uneven weights give the weighted fit",
        "uneven sampling weights give the weighted fit",
    ]
    seen, fitter = set(), SimpleNamespace(name="spy", supports=FIRTH.supports, solve=solve)
    wk.testing.check_fitter(fitter, data=beetles, waive=dict.fromkeys(on_own_tables, "Own table."))
    assert {terms for family, terms in seen if family == "binomial"} == {("Intercept", "dose")}
    with pytest.raises(wk.FitterError, match="None of the fitter's models"):
        wk.testing.check_fitter("meta", data=beetles)


@pytest.mark.parametrize("family", weightkinds_families(), ids=lambda family: family.name)
def test_the_built_in_families_conform(family):
    wk.testing.check_family(family)


@dataclass(frozen=True)
class Geometric(wk.families.Family):
    """With a switch for each common mistake."""

    name, links, bounds, discrete = "geometric", ("log",), (0, np.inf), True
    records = (Events,)

    mistake: str = ""

    @property
    def pools(self):
        return self.mistake == "pools"

    def local(self, link, eta, response, observed=False):
        count, mean = response.y * response.weight, np.exp(eta) * response.weight
        kernel = count * np.log(mean) - (count + 1) * np.log1p(mean)
        score, information = (count - mean) / (1 + mean), mean / (1 + mean)
        if (observed and self.mistake != "never observed") or self.mistake == "always observed":
            information = information * (1 + count) / (1 + mean)
        return wk.families.Local(kernel, score * (1 + (self.mistake == "score") / 9), information)

    def deviance(self, link, eta, response):
        best = self.local(link, np.log(response.y + 1e-300), response).kernel
        return 2 * (best * (self.mistake != "deviance") - self.local(link, eta, response).kernel)

    def log_density(self, link, eta, response, dispersion):
        return self.local(link, eta, response).kernel + (self.mistake == "constant")


@pytest.mark.parametrize(
    ("mistake", "law"),
    [
        ("score", "the score is the kernel's slope"),
        ("never observed", "the observed information is the score's fall"),
        ("always observed", "the density is that of a distribution"),
        ("deviance", "the deviance is twice the kernel's shortfall"),
        ("constant", "the density is that of a distribution"),
        ("pools", "records pool as it says"),
    ],
)
def test_a_wrong_family_fails(mistake, law):
    assert law in failed(wk.testing.family_checks(Geometric(mistake)))


def test_a_right_family_passes():
    wk.testing.check_family(Geometric())


def test_a_density_that_ignores_the_dispersion_fails():
    class Rigid(wk.families.Gaussian):
        def saturated(self, response, dispersion):
            return super().saturated(response, 1.0)

    assert "the density is that of a distribution" in failed(wk.testing.family_checks(Rigid()))


def test_a_family_passes_on_an_authors_data_of_any_scale():
    y = [3e9, 1e9, 4e9, 9e9, 2e9, 8e9]
    data = table(wk.Count("y", exposure="t"), y=y, t=1e7, x=[1, 2, 3, 4, 5, 6])
    wk.testing.check_family("poisson", data=data)


def test_a_false_claim_of_concavity_fails():
    class Bold(wk.families.InverseGaussian):
        def concave(self, link):
            return True

    assert failed(wk.testing.family_checks(Bold())) == {"the kernel is concave as it says"}


@pytest.mark.parametrize("layout", [each for each in LAYOUTS if not each.frequency], ids=repr)
def test_the_built_in_layouts_conform(layout):
    columns = role_columns(np.random.default_rng(2), 24)
    wk.testing.check_layout(table(layout, **{name: columns[name] for name in layout.columns}))


@dataclass(frozen=True, repr=False)
class Spared(wk.TrialsLayout):
    """With a switch for each common mistake."""

    kind = "spared"

    spared: Annotated[str, wk.Role("Column that counts the failures.", "count")]
    _: KW_ONLY
    trials: Annotated[str, wk.Role("Column that counts all.", "count", is_size=True)]
    mistake: Annotated[str, wk.Setting("What to get wrong.")] = ""

    def to_records(self, spared, trials):
        if self.mistake == "neighbours":
            trials = np.full_like(trials, trials.max(initial=0))
        return Trials(successes=trials - spared, trials=trials)

    def to_columns(self, records):
        spared = records.successes if self.mistake == "inverse" else records.failures
        return {"spared": spared, "trials": or_ones(records.trials, len(records))}

    def row_rules(self):
        rule = wk.Rule("too-many", self.columns[:2], "at most all are spared", np.greater)
        return [] if self.mistake == "rule" else [rule]


@pytest.mark.parametrize(
    ("mistake", "law"),
    [
        ("inverse", "its columns give back its records"),
        ("neighbours", "each row stands alone"),
        ("rule", "its rules stop impossible records"),
    ],
)
def test_a_wrong_layout_fails(mistake, law):
    frame = pd.DataFrame({"s": [1, 4, 2], "n": [5, 9, 3]})
    wk.testing.check_layout(wk.validate(frame, Spared("s", trials="n")))
    wrong = wk.validate(frame, Spared("s", trials="n", mistake=mistake))
    assert law in failed(wk.testing.layout_checks(wrong))


def test_a_layout_that_loses_an_exposure_fails():
    @dataclass(frozen=True, repr=False)
    class Careless(wk.Count):
        kind = "careless"

        def to_columns(self, records):
            return {"count": records.count}

    data = table(Careless("y"), y=[1, 4])
    assert failed(wk.testing.layout_checks(data)) == {"refuses records that it cannot hold"}


def test_a_layout_without_a_kind_of_its_own_fails():
    @dataclass(frozen=True, repr=False)
    class Nameless(wk.Count):
        pass

    data = table(Nameless("y"), y=[1, 4])
    assert failed(wk.testing.layout_checks(data)) == {"is stored and read back"}
