import re
import subprocess
import sys

PROGRAM = """
from typing import assert_type
import pandas as pd
import pandera.pandas
import pandera.polars
import pandera.typing
import weightkinds as wk

frame = wk.datasets.beetles()
groups = wk.validate(frame, wk.Binomial("killed", trials="n"))
values = wk.validate(frame, wk.Measurement("dose"))
assert_type(wk.expand(groups), wk.Dataset[wk.Bernoulli])
assert_type(wk.expand(values), wk.Dataset[wk.Measurement])
assert_type(wk.aggregate(wk.expand(groups)), wk.Dataset[wk.Binomial])
assert_type(wk.aggregate(values), wk.Dataset[wk.Summary])
assert_type(wk.compress(groups), wk.Dataset[wk.Binomial])
assert_type(wk.convert(groups, wk.Proportion("p", trials="n")), wk.Dataset[wk.Proportion])
assert_type(wk.read("t.csv", wk.Count("y")), wk.Dataset[wk.Count])
assert_type(groups.filter("dose > 1").filter(frame["n"] > 1), wk.Dataset[wk.Binomial])
assert_type(groups.select("dose").assign(x=1).join(frame, "n"), wk.Dataset[wk.Binomial])
assert_type(wk.concat([groups, groups]), wk.Dataset[wk.Binomial])
assert_type(wk.split(groups, seed=1)[0], wk.Dataset[wk.Binomial])
assert_type(wk.folds(groups, 2, seed=1)[0][1], wk.Dataset[wk.Binomial])
assert_type(wk.aggregate(wk.validate(frame, wk.Amount("dose"))), wk.Dataset[wk.Amount])
marks = wk.validate(frame, wk.Categorical("n", levels=[1, 2]))
assert_type(wk.aggregate(marks), wk.Dataset[wk.Multinomial])
assert_type(wk.expand(wk.aggregate(marks)), wk.Dataset[wk.Categorical])
assert_type(wk.validate(frame, groups.layout, missing="drop"), wk.Dataset[wk.Binomial])

class Doses(pandera.pandas.DataFrameModel):
    dose: float

wk.check(frame, groups.layout, columns=Doses)
wk.check(frame, groups.layout, columns=groups.layout.schema("polars"))
wk.check(frame, groups.layout, columns={"dose": pandera.pandas.Column(float)})
assert_type(groups.layout.schema(), pandera.pandas.DataFrameSchema)

@wk.with_layout(wk.Binomial("sold", trials="offers"))
class Offers(pandera.pandas.DataFrameModel):
    price: float = pandera.pandas.Field(gt=0)

@wk.with_layout(wk.Rows(frequency="n"))
class People(pandera.polars.DataFrameModel):
    age: int

@pandera.pandas.check_types
def total(offers: pandera.typing.DataFrame[Offers]) -> float:
    return float(offers[Offers.price].sum())

total(Offers.validate(frame))
assert_type(wk.validate(frame, Offers), wk.Dataset[wk.Layout])
assert_type(wk.validate(frame, People).response(wk.Count("y")), wk.Dataset[wk.Count])
assert_type(wk.check(frame, People).rejects(frame), pd.DataFrame)
assert_type(wk.Binomial.from_toml(""), wk.Binomial)
assert_type(wk.InvalidData(wk.check(frame, People)).report, wk.Report)

assert_type(wk.fit(groups, "dose"), wk.Fit[wk.Binomial])
assert_type(wk.fit(groups, "dose").predict(frame), "pd.Series[float]")
assert_type(wk.fit(groups, "dose").predict(frame, level=0.9), pd.DataFrame)
assert_type(wk.fit(marks, "dose").predict(frame), pd.DataFrame)
assert_type(wk.fit(groups, "dose").residuals(), "pd.Series[float]")
assert_type(wk.fit(marks, "dose").residuals("response"), pd.DataFrame)

def takes_any(fit: wk.Fit) -> float:
    return fit.aic

takes_any(wk.fit(groups, cov="HC3", dispersion=2.0))

def needs_groups(data: wk.Dataset[wk.Binomial]) -> None: ...

needs_groups(wk.expand(groups))  # misuse
wk.expand(groups).layout.trials  # misuse
wk.fit(frame, "dose")  # misuse
wk.fit(groups, "dose", weights="n")  # misuse
wk.Proportion("p")  # misuse
wk.Binomial("killed", trials="n", sampling="w")  # misuse
wk.Binomial("killed", "n")  # misuse
needs_groups(values.filter("dose > 1"))  # misuse
groups.join(frame, "n", unmatched="left")  # misuse
wk.validate(frame, groups.layout, missing="omit")  # misuse
wk.check(frame, groups.layout, columns=["dose"])  # misuse
groups.layout.schema("spark")  # misuse
wk.fit(groups, cov="HC9")  # misuse
wk.fit(groups, missing="omit")  # misuse
wk.fit(groups, separated="keep")  # misuse
wk.fit(groups).residuals("working")  # misuse
wk.Binomail  # misuse
"""


def test_misuse_and_only_misuse_fails_the_type_check(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "program.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    failing = {int(line) for line in re.findall(r"program.py:(\d+): error", output)}
    wanted = {n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# misuse")}
    assert failing == wanted, output
