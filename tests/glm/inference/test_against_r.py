import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import weightkinds as wk

FOLDER = Path(__file__).parents[2] / "reference"
TABLE = pd.read_csv(FOLDER / "table.csv")
ANSWERS = json.loads((FOLDER / "answers.json").read_text())
GROUPS = wk.validate(TABLE, wk.Binomial("s", trials="m", frequency="f"))


def statistic(fit, name):
    if name.startswith("predicted"):
        table = fit.predict(
            TABLE.head(3), unit="count" if fit.family == "poisson" else None, level=0.9
        )
        return table["se" if name.endswith("se") else "estimate"]
    if name == "residuals":
        return fit.residuals().head(3)
    return fit.table()[name] if name == "p_value" else getattr(fit, name)


@pytest.mark.parametrize(
    "case",
    ANSWERS["fits"],
    ids=lambda case: f"{case['layout']['kind']} {case['terms']} {case['options']}",
)
def test_fits(case):
    data = wk.validate(TABLE, wk.Layout.from_dict(case["layout"]))
    # R's clustered answers are those of sandwich::vcovCL with type = "HC0".
    options = {"cov": "HC0"} if "cluster" in case["options"] and not data.layout.survey else {}
    fit = wk.fit(data, case["terms"], **options, **case["options"])
    for name, wanted in case["expect"].items():
        np.testing.assert_allclose(statistic(fit, name), wanted, rtol=1e-7, err_msg=name)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("likelihood_ratio", GROUPS),
        ("f_test", wk.validate(TABLE, wk.Measurement("v", precision="w", frequency="f"))),
    ],
)
def test_nested_models(name, data):
    table = wk.compare(*(wk.fit(data, terms) for terms in ("1", "x", "x * g")))
    np.testing.assert_allclose(table["p_value"][1:], ANSWERS[name], rtol=1e-7)


def test_effective_dose():
    dose = wk.fit(GROUPS, "x", link="probit").effective_dose(0.9)
    np.testing.assert_allclose([dose.estimate, dose.se], ANSWERS["ed90"], rtol=1e-7)
