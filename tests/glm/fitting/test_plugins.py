import json
import subprocess
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from tables import table

import weightkinds as wk


@dataclass
class Newton:
    """A Poisson fitter, with a switch for each common mistake."""

    mistake: str = ""
    name = "newton"
    supports = wk.Support(models={("poisson", "log")})

    def solve(self, problem):
        X, y = problem.X, problem.y
        weight = problem.weight ** {"ignores": 0, "squares": 2}.get(self.mistake, 1)
        offset = problem.offset * (self.mistake != "drops")
        penalty = (self.mistake == "penalty") * np.eye(X.shape[1])
        if self.mistake == "forces":
            X.flags.writeable = True
        if self.mistake in ("writes", "forces"):
            X[0, 0] += 1e-9
        coef = problem.guess()
        for _ in range(0 if self.mistake == "early" else 25):
            mean = np.exp(X @ coef + offset)
            information = X.T @ (X * (weight * mean)[:, None]) + penalty
            coef = coef + np.linalg.solve(information, X.T @ (weight * (y - mean)) - penalty @ coef)
        return wk.Solution(coef)


def answering(solve, **support):
    supports = wk.Support(models={("binomial", "logit")}, **support)
    return SimpleNamespace(name="stub", supports=supports, solve=solve)


@pytest.mark.parametrize("check", wk.testing.fitter_checks("native"), ids=str)
def test_the_native_fitter_conforms(check):
    check()


def test_a_right_fitter_passes_the_kit():
    assert wk.testing.check_fitter(Newton()) is None


@pytest.mark.parametrize(
    ("mistake", "diagnosis"),
    [
        ("ignores", "ignores problem.weight"),
        ("squares", "squares problem.weight"),
        ("drops", "drops problem.offset"),
        ("penalty", "leaves a penalty on"),
        ("early", "stops early. Tighten"),
        ("writes", "writes to its input"),
        ("forces", "writes to its input"),
    ],
)
def test_the_kit_names_each_mistake(mistake, diagnosis):
    with pytest.raises(wk.FitterError, match=diagnosis):
        wk.testing.check_fitter(Newton(mistake))


@pytest.mark.parametrize(
    "solve",
    [
        lambda problem: wk.Solution([-60.7, 34.27]),
        lambda problem: wk.Solution([0.0]),
        lambda problem: wk.Solution([np.nan, 0]),
        lambda problem: wk.Solution([1e6, 1e6]),
        lambda problem: wk.Solution("ab"),
        lambda problem: [1, 2],
        lambda problem: 1 / 0,
        lambda problem: sys.exit(),
    ],
)
def test_the_guard_names_the_fitter(beetles, solve):
    with pytest.raises(wk.FitterError, match='"stub"'):
        wk.fit(beetles, "dose", fitter=answering(solve))


def test_an_answer_must_be_within_a_thousandth_of_a_standard_error(beetles):
    best = wk.fit(beetles, "dose")
    direction = np.linalg.cholesky(best.covariance)[:, 1]

    def off_by(errors):
        fitter = answering(lambda problem: wk.Solution(best.coef + errors * direction))
        return wk.fit(beetles, "dose", fitter=fitter)

    np.testing.assert_allclose(off_by(0.0005).coef, best.coef, rtol=1e-5)
    with pytest.raises(wk.FitterError, match=r"0\.002 standard errors"):
        off_by(0.002)


def test_another_estimator_gets_its_own_rows_and_no_borrowed_inference(beetles):
    seen = []
    fitter = answering(
        lambda problem: seen.append(problem) or wk.Solution([-9, 5]), estimator="guess"
    )
    fit = wk.fit(wk.expand(beetles), "dose", fitter=fitter)
    assert (seen[0].X.shape, fit.coef.tolist(), len(fit.predict())) == ((481, 2), [-9, 5], 481)
    for name in ("se", "aic", "log_likelihood", "trace"):
        with pytest.raises(wk.Unsupported):
            getattr(fit, name)
    assert "not maximum likelihood" in fit.summary()
    for options in ({"cov": "HC0"}, {"cluster": "dose"}, {"dispersion": "pearson"}):
        with pytest.raises(wk.Unsupported):
            wk.fit(beetles, "dose", fitter=fitter, **options)


@pytest.mark.parametrize("fitter", ["glum", "statsmodels"])
@pytest.mark.parametrize(
    ("layout", "family", "y"),
    [
        (wk.Count, "negative_binomial", [0, 9, 1, 30, 2, 4, 55, 3]),
        (wk.Count, "negative_binomial", [2, 4, 2, 7, 3, 6, 3, 9]),
        (wk.Amount, "tweedie", [0, 90.5, 0, 300, 20, 0, 55, 3]),
        (wk.Amount, "poisson", [0, 90.5, 0, 300, 20, 0, 55, 3]),
        (wk.Amount, "gamma", [7, 90.5, 11, 300, 20, 64, 55, 30]),
    ],
    ids=["theta", "theta at its limit", "power", "quasi-Poisson", "gamma"],
)
def test_a_backend_agrees_on_counts_and_amounts(fitter, layout, family, y):
    columns = {"y": y, "x": range(8), "t": [1, 2, 1, 3] * 2, "f": [1, 3] * 4}
    data = table(layout("y", exposure="t", frequency="f"), **columns)
    ours, native = (wk.fit(data, "x", family=family, fitter=name) for name in (fitter, "native"))
    for name in ("coef", "se", "parameters", "deviance"):
        np.testing.assert_allclose(getattr(ours, name), getattr(native, name), rtol=1e-6)


def test_the_problem_describes_pooled_rows():
    seen, native = [], wk.fitters()["native"].fitter
    data = table(wk.Binomial("y", trials="n"), y=[1, 0, 2, 1], n=[2, 0, 3, 4], x=[5, 6, 7, 5])
    wk.fit(
        data, "x", fitter=answering(lambda problem: seen.append(problem) or native.solve(problem))
    )
    (problem,) = seen
    assert "X" not in vars(problem)
    assert (problem.X.tolist(), problem.intercept) == ([[1, 5], [1, 7]], 0)
    assert (problem.rows.tolist(), len(problem.data)) == ([0, 1, 0], 3)
    assert (problem.weight.tolist(), problem.y.tolist()) == ([6, 3], [1 / 3, 2 / 3])
    point = problem.evaluate([0, 0])
    np.testing.assert_allclose(point.score, problem.X.T @ (problem.weight * (problem.y - 0.5)))
    np.testing.assert_allclose(point.information, problem.X.T * problem.weight / 4 @ problem.X)


PROVIDES = """
import weightkinds as wk
class Fitter:
    name, supports = "{name}", wk.Support(models={{("poisson", "log")}})
    def solve(self, problem): ...
@wk.hookimpl
def {hook}():
    return [Fitter()]
"""


def test_the_registry_survives_strangers(tmp_path, monkeypatch, beetles, cli):
    plugins = {
        "crashes": "raise ImportError('no backend')",
        "misspelt": PROVIDES.format(name="misspelt", hook="weightkinds_fiters"),
        "only_families": PROVIDES.format(name="", hook="weightkinds_families"),
        "thief": PROVIDES.format(name="native", hook="weightkinds_fitters"),
        "twin_a": PROVIDES.format(name="twin", hook="weightkinds_fitters"),
        "twin_b": PROVIDES.format(name="twin", hook="weightkinds_fitters"),
        "works": PROVIDES.format(name="works", hook="weightkinds_fitters"),
    }
    for name, code in plugins.items():
        (tmp_path / f"{name}.py").write_text(code)
        (info := tmp_path / f"{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(
            f"[weightkinds]\n{name.partition('_')[0]} = {name}\n"
        )
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        listed = json.loads(cli("fitters --json").stdout)
        assert "no backend" in listed["crashes"]["error"]
        assert "weightkinds_fiters" in listed["misspelt"]["error"]
        assert listed["works"]["supports"]["models"] == [["poisson", "log"]]
        assert "only" not in listed
        assert "a built-in fitter has this name" in listed["native (thief)"]["error"]
        assert "no backend" in cli("fitters").stdout
        assert wk.fit(beetles, "dose").n_obs == 8
        with pytest.raises(wk.FitterError, match="twin_a and twin_b"):
            wk.fit(beetles, fitter="twin")
        with pytest.raises(wk.InvalidModel, match='"works"'):
            wk.fit(beetles, fitter="absent")
        with pytest.raises(wk.Unsupported, match='these can: "native"'):
            wk.fit(beetles, fitter="works")
    assert "works" not in wk.fitters()


def test_a_built_in_name_loads_no_plugin_and_the_marker_no_fitter():
    code = (
        "import sys, weightkinds as wk\n"
        "assert wk.hookimpl and 'numpy' not in sys.modules\n"
        "wk.fit(wk.validate(wk.datasets.beetles(), wk.Count('n')), family='poisson')\n"
        "assert not [name for name in sys.modules if name.startswith('weightkinds_')]"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_no_backend_is_imported_until_it_is_used():
    code = (
        "import sys, weightkinds as wk\n"
        "print(*wk.fitters(), *{'glum', 'lightgbm', 'sklearn', 'statsmodels'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    plugins = ["firth", "glum", "lightgbm", "meta", "mixed", "sklearn", "statsmodels"]
    assert output.split() == ["native", *plugins]
