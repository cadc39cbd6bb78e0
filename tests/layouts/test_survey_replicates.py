"""The rules on replicate weights refuse wrong declarations, and no true design."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import hadamard

import weightkinds as wk
from weightkinds.validation.dataset import trusted

CLUSTER = np.repeat(np.arange(30), 8)


def multipliers(kind, random):
    """A matrix of 30 clusters by replicates, and the arguments that truly describe it."""
    signs = np.repeat(hadamard(16)[1:], 2, axis=0) * np.tile([1, -1], 15)[:, None]
    if kind == "jk1":
        return (1 - np.eye(30)) * 30 / 29, {"method": "jk1"}
    if kind.startswith("jkn"):
        strata = np.arange(30) // int(kind[3:])
        size = np.bincount(strata)[strata]
        raised = np.where(strata[:, None] == strata, size / (size - 1), 1)
        return raised * (1 - np.eye(30)), {"scale": (size - 1) / size}
    if kind.startswith("fay"):
        rho = float(kind[3:])
        return 1 + (1 - rho) * signs, {"method": "brr", "scale": 1 / (16 * (1 - rho) ** 2)}
    if kind == "brr":
        return 1.0 + signs, {"method": "brr"}
    if kind == "sdr":
        return 1 + (hadamard(32)[1:31] - hadamard(32)[2:]) / 8**0.5, {"method": "sdr"}
    return random.multinomial(29, [1 / 30] * 30, 20).T * 30 / 29, {"method": "bootstrap"}


def sample(kind, size=300, calibrated=False, certain=0, complete=True):
    random = np.random.default_rng(0)
    factors, arguments = multipliers(kind, random)
    factors[:certain] = 1
    weight = size * random.lognormal(0, 0.6, len(CLUSTER))
    replicates = factors[CLUSTER] * weight[:, None]
    if calibrated:
        cell = random.integers(0, 3, len(CLUSTER))
        for rows in (cell == 0, cell == 1, cell == 2):
            replicates[rows] *= weight[rows].sum() / replicates[rows].sum(axis=0)
    if not complete:
        replicates /= weight[:, None]
    frame = pd.DataFrame(replicates.round(3)).add_prefix("r")
    arguments["replicates"] = list(frame)
    return frame.assign(w=weight.round(3), y=random.normal(size=len(weight))), arguments


def broken(frame, **arguments):
    report = wk.check(frame, wk.Measurement("y", sampling=wk.Survey("w", **arguments)))
    return [each.rule for each in report.violations]


KINDS = ["jk1", "jkn2", "jkn5", "brr", "fay0.5", "sdr", "bootstrap"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize("size", [1, 3, 300])
def test_no_part_of_a_true_design_is_refused(kind, calibrated, size):
    frame, arguments = sample(kind, size, calibrated, certain=4)
    assert not broken(frame, **arguments)
    survey = wk.Survey("w", **arguments)
    columns = frame[list(survey.weights)].to_numpy().T
    # Votes add up, so a subpopulation passes if each of its rows does.
    assert max(survey.votes(columns[:, [row]]).max() for row in range(0, len(frame), 3)) <= 0


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize("size", [1, 300])
def test_multipliers_are_refused(kind, calibrated, size):
    frame, arguments = sample(kind, size, calibrated, certain=4, complete=False)
    assert "replicates-are-weights" in broken(frame, **arguments)


@pytest.mark.parametrize(
    ("kind", "method", "calibrated"),
    [
        *((kind, "brr", True) for kind in ("fay0.3", "fay0.5", "sdr")),
        *((kind, "brr", False) for kind in ("fay0.5", "fay0.9")),
        *((kind, "jk1", True) for kind in ("jkn2", "jkn3", "jkn5", "brr", "bootstrap")),
        *((kind, "jk1", False) for kind in ("jkn2", "jkn15", "jkn22")),
        *((kind, "jk1", True) for kind in ("fay0.3", "fay0.5", "sdr")),
        *((kind, "sdr", True) for kind in ("jk1", "jkn2", "jkn5", "brr", "bootstrap")),
        *((kind, method, True) for kind in ("jk1", "jkn2") for method in ("brr", "bootstrap")),
    ],
)
def test_another_method_is_refused(kind, method, calibrated):
    frame, arguments = sample(kind, calibrated=calibrated, certain=4)
    found = broken(frame, replicates=arguments["replicates"], method=method)
    assert found == ["replicates-match-method"]


def test_the_votes_of_blocks_add_up_to_the_tables():
    frame, arguments = sample("jkn22")
    survey = wk.Survey("w", replicates=arguments["replicates"], method="jk1")
    columns = frame[list(survey.weights)].to_numpy().T
    blocks = [survey.votes(block) for block in np.split(columns, 8, axis=1)]
    assert sum(blocks).tolist() == survey.votes(columns).tolist()


def test_wrong_weights_that_were_stored_open_but_give_no_standard_errors(tmp_path):
    frame, arguments = sample("fay0.5")
    survey = wk.Survey("w", replicates=arguments["replicates"], method="brr")
    old = trusted(frame.assign(a=CLUSTER % 2, b=CLUSTER % 3), wk.Measurement("y", sampling=survey))
    wk.write(old, tmp_path / "old.parquet")
    data = wk.read(tmp_path / "old.parquet")
    pd.testing.assert_frame_equal(data.frame, old.frame)
    calls = [
        (wk.fit,),
        (wk.describe,),
        (wk.totals, "y"),
        (wk.quantiles, "y"),
        (wk.crosstab, "a", "b"),
    ]
    for function, *given in calls:
        with pytest.raises(wk.InvalidLayout, match="Fay's method"):
            function(data, *given)


@pytest.mark.parametrize(
    ("family", "link"), [("gaussian", "identity"), ("poisson", "log"), ("inverse_gaussian", "log")]
)
def test_negative_replicate_weights_in_a_fit_and_a_mean(family, link):
    """In the first replicate, the weights of the rows with y = 2 and y = 3 cancel."""
    frame = pd.DataFrame({"y": [2, 3, 4, 5, 4, 6], "w": 10, "a": [-3, 3, 15, 15, 15, 15]})
    frame = frame.assign(b=[15, 15, 15, 5, -1, 5])
    survey = wk.Survey("w", replicates=["a", "b"], scale=[1, 0.5])
    data = wk.validate(
        frame, (wk.Count if family == "poisson" else wk.Measurement)("y", sampling=survey)
    )
    means = np.array([frame.y @ frame[name] / frame[name].sum() for name in "wab"])

    def error(values):
        return np.sqrt((values[1:] - values[0]) ** 2 @ [1, 0.5])

    assert wk.describe(data).se.item() == pytest.approx(error(means))
    wanted = error(np.log(means) if link == "log" else means)
    assert wk.fit(data, family=family, link=link).se.item() == pytest.approx(wanted)


def test_the_degrees_of_freedom_are_the_rank_of_the_replicates_in_use():
    frame, arguments = sample("jkn5")
    data = wk.validate(frame, wk.Measurement("y", sampling=wk.Survey("w", **arguments)))
    assert wk.fit(data).df_resid == 30 - 6
    assert wk.fit(data.filter(CLUSTER < 10)).df_resid == 10 - 2


def test_the_new_arguments_survive_toml_and_conversion_keeps_them():
    for options in (
        {"replicates": ["a", "b"], "scale": np.array([0.5, 0]), "df": 7},
        {"lonely": "adjust"},
    ):
        layout = wk.Count("y", sampling=wk.Survey("w", **options))
        assert wk.Layout.from_toml(layout.to_toml()) == layout
    with pytest.raises(wk.InexactConversion, match="design"):
        layout.carried(wk.Count("y", sampling="w"))


def fresh_design(method, random):
    """A true design of a random shape, calibration and rounding: weights, then replicates."""
    count = int(random.choice([4, 8, 16, 32, 64]))
    signs = hadamard(count)
    if method == "jk1":
        count = int(random.integers(4, 80))
        factors = (1 - np.eye(count)) * random.choice([1, count / (count - 1)])
    elif method == "brr":
        factors = 1.0 + np.vstack([signs[1:], -signs[1:]])
    elif method == "sdr":
        factors = 1 + (signs - np.roll(signs, 1, axis=0)) / 8**0.5
    else:
        sizes = random.integers(2, 12, random.integers(2, 10))
        draws = [random.multinomial(n - 1, [1 / n] * n, count).T * n / (n - 1) for n in sizes]
        # The finite population correction of Rao and Wu shrinks the changes.
        factors = 1 + (np.vstack(draws) - 1) * random.choice([1, 1, 0.9, 0.5])
    factors = np.vstack([factors, np.ones((random.integers(3), count))])  # Drawn with certainty.
    cluster = np.repeat(np.arange(len(factors)), random.integers(4, 12, len(factors)))
    weight = random.choice([3, 40, 2000]) * random.lognormal(0, 0.4, len(cluster))
    replicates = factors[cluster] * weight[:, None]
    cell = random.integers(0, 2, len(cluster))
    if random.random() < 0.5:
        for rows in (cell == 0, cell == 1):
            replicates[rows] *= weight[rows].sum() / replicates[rows].sum(axis=0).clip(1e-9)
    return np.vstack([weight, replicates.T]).round(random.choice([0, 2, 8])), cluster


@pytest.mark.parametrize("method", ["jk1", "brr", "sdr", "bootstrap"])
def test_random_true_designs_pass_whole_and_by_cluster(method):
    random = np.random.default_rng(7)
    for _ in range(25):
        columns, cluster = fresh_design(method, random)
        survey = wk.Survey("w", replicates=[f"r{r}" for r in range(1, len(columns))], method=method)
        assert survey.votes(columns).max() <= 0
        for chosen in (0, 1, cluster.max()):
            assert survey.votes(columns[:, cluster == chosen]).max() <= 0


@pytest.mark.parametrize("named", [5, 15, 29])
def test_a_jackknife_with_some_of_its_columns_is_refused(named):
    frame, arguments = sample("jk1")
    found = broken(frame, replicates=arguments["replicates"][:named], method="jk1")
    assert found == ["replicates-match-method"]


@pytest.mark.parametrize(("method", "hint"), [("fay", r"\(1 - rho\)"), ("JKn", r"\(n - 1\) / n")])
def test_a_method_with_no_fixed_scale_gets_its_formula(method, hint):
    with pytest.raises(wk.InvalidOption, match=hint):
        wk.Survey("w", replicates=["a", "b"], method=method)
