"""The main jobs, for weightkinds and for each peer. A tool maps data to the call that is timed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

import weightkinds as wk

GROUPS, TRIALS = wk.Binomial("y", trials="n"), wk.Bernoulli("y")
KEYS = ["a", "b", "c", "d"]


@dataclass
class Job:
    data: Callable
    answer: Callable
    tools: dict


def factor(random, levels, rows):
    names = [f"level {level:03}" for level in range(levels)]
    return pd.Categorical.from_codes(random.integers(levels, size=rows), names)


def groups(rows, scale, bad=0.0):
    random, rows = np.random.default_rng(1), int(rows * scale)
    n = random.integers(1, 20, rows)
    y = np.where(random.random(rows) < bad, n + 1, random.binomial(n, 0.4))
    return pd.DataFrame(
        {"x": random.normal(size=rows), "g": factor(random, 9, rows), "n": n, "y": y}
    )


def events(scale, text=False):
    random, rows = np.random.default_rng(2), int(10_000_000 * scale)
    levels = zip(KEYS, (10, 10, 20, 50), strict=True)
    frame = pd.DataFrame({name: factor(random, count, rows) for name, count in levels})
    frame = frame.astype("str") if text else frame
    return frame.assign(y=random.integers(2, size=rows))


def patients(scale):
    random, rows = np.random.default_rng(3), int(2_000_000 * scale)
    frame = pd.DataFrame(
        {name: factor(random, k, rows) for name, k in (("a", 2), ("b", 5), ("c", 8))}
    )
    frame["age"] = random.integers(18, 90, rows)
    eta = 0.03 * frame.age - 2 + sum(0.1 * frame[name].cat.codes for name in "abc")
    return frame.assign(y=random.binomial(1, 1 / (1 + np.exp(-eta))))


def continuous(scale):
    random, rows = np.random.default_rng(4), int(1_000_000 * scale)
    frame = pd.DataFrame({f"x{column:02}": random.normal(size=rows) for column in range(20)})
    eta = frame.to_numpy() @ random.normal(0, 0.25, 20) - 0.5
    return frame.assign(y=random.binomial(1, 1 / (1 + np.exp(-eta))))


def claims(scale):
    random, rows = np.random.default_rng(5), int(500_000 * scale)
    frame = pd.DataFrame(
        {n: factor(random, k, rows) for n, k in (("a", 200), ("b", 50), ("c", 10))}
    )
    eta = sum(random.normal(0, 0.2, 200)[frame[name].cat.codes] for name in "abc")
    for column in range(5):
        frame[f"x{column}"] = random.normal(size=rows)
        eta += 0.1 * frame[f"x{column}"]
    return frame.assign(y=random.poisson(np.exp(eta - 0.5)))


def polars_frame(frame):
    import polars as pl

    types = {name: pl.Enum(frame[name].cat.categories) for name in frame.select_dtypes("category")}
    return pl.from_pandas(frame).cast(types)


def pandera_on(library, frame):
    if library == "pandas":
        import pandera.pandas as pa

        order = pa.Check(lambda table: table["y"] <= table["n"])
    else:
        import pandera.polars as pa
        import polars as pl

        frame = polars_frame(frame)
        order = pa.Check(lambda data: data.lazyframe.select(pl.col("y") <= pl.col("n")))
    schema = pa.DataFrameSchema(
        {name: pa.Column(int, pa.Check.ge(0)) for name in "yn"}, checks=order
    )

    def bad_rows():
        try:
            schema.validate(frame, lazy=True)
        except pa.errors.SchemaErrors as error:
            return error.failure_cases["index"].nunique()
        return 0

    return bad_rows


def our_check(frame):
    return lambda: sum(each.count for each in wk.check(frame, GROUPS).violations)


def our_validate(frame):
    return lambda: len(frame) - len(wk.validate(frame, GROUPS))


def our_expand(frame):
    data = wk.validate(frame, GROUPS)
    return lambda: wk.expand(data).frame


def polars_expand(frame):
    import polars as pl

    table = polars_frame(frame)
    trials = table.lazy().with_columns(trial=pl.int_ranges("n")).explode("trial")
    return trials.select("x", "g", y=(pl.col("trial") < pl.col("y")).cast(pl.Int64)).collect


def pandas_expand(frame):
    def expand():
        rows = frame.take(np.repeat(np.arange(len(frame)), frame.n))
        place = np.arange(len(rows)) - np.repeat((frame.n.cumsum() - frame.n).to_numpy(), frame.n)
        return rows[["x", "g"]].assign(y=(place < rows.y).astype(int))

    return expand


def our_aggregate(frame):
    data = wk.validate(frame, TRIALS)
    return lambda: wk.aggregate(data).frame


def duckdb_aggregate(frame):
    import duckdb

    connection = duckdb.connect()
    connection.register("source", frame)
    connection.execute("create table events as select * from source")
    query = "select a, b, c, d, sum(y) as y, count(*) as trials from events group by all"
    return lambda: connection.sql(query).df()


def polars_aggregate(frame):
    import polars as pl

    table = polars_frame(frame)
    return lambda: table.group_by(KEYS).agg(pl.col("y").sum(), trials=pl.len())


def pandas_aggregate(frame):
    return lambda: frame.groupby(KEYS, sort=False).agg(y=("y", "sum"), trials=("y", "size"))


def terms(frame):
    return " + ".join(name for name in frame if name not in ("y", "n"))


def our_fit(layout, frame):
    def fit():
        result = wk.fit(wk.validate(frame, layout), terms(frame))
        return result.coef, result.se

    return fit


def glum_fit(family, frame):
    from glum import GeneralizedLinearRegressor

    X, y = frame.drop(columns="y"), frame["y"].to_numpy(float)

    def fit():
        model = GeneralizedLinearRegressor(
            family=family, alpha=0, drop_first=True, gradient_tol=1e-6
        )
        model.fit(X, y)
        errors = model.std_errors(X, y, robust=False, expected_information=True, dispersion=1)
        return np.append(model.intercept_, model.coef_), errors

    return fit


def rustystats_fit(family, frame, **options):
    import polars as pl
    import rustystats

    factors = list(frame.select_dtypes("category"))
    table = pl.from_pandas(frame.astype(dict.fromkeys(factors, "str")))
    kinds = {n: {"type": "categorical" if n in factors else "linear"} for n in frame if n != "y"}

    def fit():
        result = rustystats.glm_dict("y", kinds, table, family=family, **options).fit()
        return result.params, result.bse()

    return fit


def duckreg_fit(frame):
    import duckdb
    import ibis
    from duckreg import DuckLogisticRegression

    # duckreg has no factors, so its table holds their indicators already.
    wide = pd.get_dummies(frame, drop_first=True, dtype="int8")
    wide.columns = wide.columns.str.replace(" ", "_")
    connection = duckdb.connect()
    connection.register("source", wide)
    connection.execute("create table patients as select * from source")
    backend = ibis.duckdb.from_connection(connection)

    def fit():
        formula = f"y ~ {terms(wide)}"
        model = DuckLogisticRegression(
            None, "patients", formula, 1, method="irls", connection=backend
        )
        # Its own route, through Ibis, is slower and does not work with DuckDB 2.
        model.conn = connection
        model.fit()
        return model.point_estimate, np.sqrt(model.fit_vcov().diagonal())

    return fit


def statsmodels_fit(frame):
    import statsmodels.api as sm
    import statsmodels.formula.api as smf

    formula = f"{'y + I(n - y)' if 'n' in frame else 'y'} ~ {terms(frame)}"

    def fit():
        result = smf.glm(formula, frame, family=sm.families.Binomial()).fit()
        return result.params, result.bse

    return fit


def estimates(result):
    return np.concatenate([np.sort(np.ravel(each)) for each in result])


def expansion(frame):
    x, y = frame["x"].to_numpy(), frame["y"].to_numpy()
    return [len(y), y.sum(), x @ y]


def pooled(frame):
    return np.concatenate([np.sort(frame[name].to_numpy()) for name in ("y", "trials")])


ON_PANDAS = {"pandera on pandas": partial(pandera_on, "pandas")}
AGGREGATORS = {
    "weightkinds": our_aggregate,
    "DuckDB": duckdb_aggregate,
    "Polars": polars_aggregate,
    "pandas": pandas_aggregate,
}
JOBS = {
    "`check`, 10M valid rows": Job(
        partial(groups, 10_000_000),
        float,
        {"weightkinds": our_check, "pandera on Polars": partial(pandera_on, "polars"), **ON_PANDAS},
    ),
    "`validate`, the same": Job(
        partial(groups, 10_000_000), float, {"weightkinds": our_validate, **ON_PANDAS}
    ),
    "`check`, 1M rows, a tenth bad": Job(
        partial(groups, 1_000_000, bad=0.1), float, {"weightkinds": our_check, **ON_PANDAS}
    ),
    "`expand`, 1M groups to 10M rows": Job(
        partial(groups, 1_000_000),
        expansion,
        {"weightkinds": our_expand, "Polars": polars_expand, "pandas": pandas_expand},
    ),
    "`aggregate`, 10M rows, 4 category keys": Job(events, pooled, AGGREGATORS),
    "`aggregate`, 10M rows, 4 text keys": Job(partial(events, text=True), pooled, AGGREGATORS),
    "logistic, 2M rows, 3 factors and an age": Job(
        patients,
        estimates,
        {
            "weightkinds": partial(our_fit, TRIALS),
            "duckreg": duckreg_fit,
            "glum": partial(glum_fit, "binomial"),
            "statsmodels": statsmodels_fit,
        },
    ),
    "logistic, 1M rows, 20 continuous": Job(
        continuous,
        estimates,
        {
            "weightkinds": partial(our_fit, TRIALS),
            "rustystats": partial(rustystats_fit, "binomial"),
            "glum": partial(glum_fit, "binomial"),
        },
    ),
    "Poisson, 500,000 rows, 260 levels, 5 continuous": Job(
        claims,
        estimates,
        {
            "weightkinds": partial(our_fit, wk.Count("y")),
            "glum": partial(glum_fit, "poisson"),
            "rustystats": partial(rustystats_fit, "poisson"),
        },
    ),
    "the beetle fit": Job(
        lambda scale: wk.datasets.beetles().rename(columns={"killed": "y"}),
        estimates,
        {"weightkinds": partial(our_fit, GROUPS), "statsmodels": statsmodels_fit},
    ),
}
